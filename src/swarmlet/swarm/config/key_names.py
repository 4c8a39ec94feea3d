"""Classifies config keys by name: whether they are secrets, and where their values may be exposed."""

import re

from pydantic.alias_generators import to_snake

_SECRET_SUFFIX = re.compile(
    r"(.*_)?(API_?KEY|TOKEN|SECRET|PASSWORD|AUTHORIZATION|CREDENTIALS|DSN|(PRIVATE|ACCESS|SECRET)_KEY)|.*_PASS"
)
_PAGINATION_TOKEN = re.compile(r"(.*_)?(PAGE|NEXT|CONTINUATION|CURSOR|SYNC)_TOKEN")
_CREDENTIAL_WORD = re.compile(
    r"KEYS?|[A-Z]*(API|ACCESS|PRIVATE|SECRET|SIGNING|LICENSE|AUTH|MASTER|ENCRYPTION|DEPLOY|SSH|GPG)KEY"
    r"|[A-Z]*(TOKEN|SECRETS?|PASSWORDS?|PASSWD)|(DB|SMTP|SSH|ADMIN|USER)(PASS|PWD)"
    r"|PASS|PASSPHRASE|PASSCODE|PWD?|PSK|PAT|PIN|CREDS?|CREDENTIALS?|AUTH|AUTHORIZATION|BEARER|COOKIE|DSN|JWT|HMAC"
    r"|SALT|PEPPER|MNEMONIC|TOTP"
)
_NON_CREDENTIAL_TERM = re.compile(
    r"(?<![A-Z])((PUBLIC|PUBLISHABLE|SORT|PARTITION|PRIMARY|FOREIGN|CACHE|IDEMPOTENCY|PROJECT|ISSUE)_KEYS?"
    r"|(PAGE|NEXT|CONTINUATION|CURSOR|SYNC)_TOKEN)(?![A-Z])"
)
_URL_WITH_PASSWORD = re.compile(r"://[^\s/:@]*:[^\s/@]+@")
_SERVER_ONLY = re.compile(
    r"SLACK_(APP_TOKEN|SIGNING_SECRET)|GITHUB_APP_PRIVATE_KEY|(.*_)?(WEBHOOK|CLIENT|SIGNING)_SECRET"
)
_RESERVED = re.compile(r"API_KEY|SECRETS_ENCRYPTION_KEY|AGENT_SWARM_API_KEY|AGENT_ID|MCP_BASE_URL|SWARMLET_.*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_AGENT_CREDENTIALS = {
    "AGENT_FS_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "GEMINI_API_KEY",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GITLAB_TOKEN",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
}


def has_secret_suffix(key: str) -> bool:
    """Return whether `key` ends in a term that only names credentials. See also `is_credential_name`."""
    return bool(
        _SECRET_SUFFIX.fullmatch(to_constant_case(key)) and not _PAGINATION_TOKEN.fullmatch(to_constant_case(key))
    )


def is_credential_name(key: str) -> bool:
    """Return whether any word of `key` suggests a credential. Terms such as `SORT_KEY` do not."""
    words = re.findall("[A-Z]+", _NON_CREDENTIAL_TERM.sub("", to_constant_case(key)))
    return any(map(_CREDENTIAL_WORD.fullmatch, words))


def has_password(value: str) -> bool:
    """Return whether `value` contains a URL with a password."""
    return bool(_URL_WITH_PASSWORD.search(value))


def is_server_only(key: str) -> bool:
    """Return whether the value of `key` must never be exported or enter a sandbox."""
    return bool(_SERVER_ONLY.fullmatch(to_constant_case(key)))


def is_reserved(key: str) -> bool:
    """Return whether `key` names a server key, a server setting or a worker's identity."""
    return bool(_RESERVED.fullmatch(key.upper()))


def is_variable_name(key: str) -> bool:
    return bool(_VARIABLE.fullmatch(key))


def is_agent_credential(key: str) -> bool:
    """Return whether a harness, git or agent-fs reads `key` from its environment."""
    return key in _AGENT_CREDENTIALS


def to_constant_case(key: str) -> str:
    return re.sub(r"[\W_]+", "_", to_snake(key)).upper()


def validate_entry_key(key: str, scope: str, scope_id: str | None) -> None:
    """Raise ValueError unless the arguments identify an entry that may be stored."""
    if (scope == "global") != (scope_id is None):
        raise ValueError("`scopeId` is required with the scope `agent` or `repo`, and not allowed with `global`")
    if is_reserved(key):
        raise ValueError(f"`{key}` is reserved for the server's own settings and cannot be stored as config")
