"""The endpoints and settings of well-known OAuth providers."""

from typing import Any, Literal

PresetId = Literal["github", "google", "jira", "linear", "notion", "slack"]

PRESETS: dict[PresetId, dict[str, Any]] = {
    "github": {
        "authorize_url": "https://github.com/login/oauth/authorize",
        "token_url": "https://github.com/login/oauth/access_token",
        "userinfo_url": "https://api.github.com/user",
        "scopes": ["repo", "read:org", "read:user"],
    },
    "google": {
        "authorize_url": "https://accounts.google.com/o/oauth2/v2/auth",
        "token_url": "https://oauth2.googleapis.com/token",
        "userinfo_url": "https://openidconnect.googleapis.com/v1/userinfo",
        "revocation_url": "https://oauth2.googleapis.com/revoke",
        "scopes": ["openid", "email", "profile"],
        # Google issues a refresh token only if both parameters are set.
        "extra_params": {"access_type": "offline", "prompt": "consent"},
    },
    "jira": {
        "authorize_url": "https://auth.atlassian.com/authorize",
        "token_url": "https://auth.atlassian.com/oauth/token",
        "scopes": ["read:jira-work", "write:jira-work", "read:jira-user", "offline_access"],
        "extra_params": {"audience": "api.atlassian.com", "prompt": "consent"},
    },
    "linear": {
        "authorize_url": "https://linear.app/oauth/authorize",
        "token_url": "https://api.linear.app/oauth/token",
        "revocation_url": "https://api.linear.app/oauth/revoke",
        "scopes": ["read", "write"],
        "scope_separator": ",",
        "extra_params": {"actor": "app"},
    },
    "notion": {
        "authorize_url": "https://api.notion.com/v1/oauth/authorize",
        "token_url": "https://api.notion.com/v1/oauth/token",
        "token_auth_style": "basic",
        "token_body_format": "json",
        "extra_params": {"owner": "user"},
    },
    "slack": {
        "authorize_url": "https://slack.com/oauth/v2/authorize",
        "token_url": "https://slack.com/api/oauth.v2.access",
        "revocation_url": "https://slack.com/api/auth.revoke",
        "scopes": ["channels:history", "channels:read", "chat:write"],
        "scope_separator": ",",
    },
}
