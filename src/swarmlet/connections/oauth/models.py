"""An OAuth app is a client registration with one provider. An authorization holds one account's tokens for an app."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from swarmlet.connections.egress.hosts import HttpUrl
from swarmlet.connections.oauth.presets import PresetId
from swarmlet.core.errors import ArgumentsError
from swarmlet.core.models import Arguments, Pattern, Result

AuthStyle = Literal["body", "basic", "none"]
BodyFormat = Literal["form", "json"]
AppName = Annotated[str, Pattern(r"^[A-Za-z0-9_-]{1,255}$", "1 to 255 ASCII letters, digits, `_` and `-`")]
TrimmedText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]

AUTH_METHODS: dict[AuthStyle, str] = {"body": "client_secret_post", "basic": "client_secret_basic", "none": "none"}
"""The `token_endpoint_auth_method` of each style."""

_RESERVED_PARAMS = {"response_type", "client_id", "redirect_uri", "state", "code_challenge", "code_challenge_method"}


class OAuthAppArguments(Arguments):
    provider: AppName | None = None
    """The OAuth app's name."""
    preset_id: PresetId | None = None
    """Supplies defaults for the name, URLs and scopes. With a custom `tokenUrl`, it supplies no userinfo or
    revocation URL.
    """
    resource: HttpUrl | None = None
    """The URL of the MCP server that the tokens are for. Without a `tokenUrl` or preset, the endpoints are discovered
    from it, and without a `clientId` a client is registered."""
    client_id: TrimmedText | None = None
    client_secret: TrimmedText | None = None
    authorize_url: HttpUrl | None = None
    token_url: HttpUrl | None = None
    userinfo_url: HttpUrl | None = None
    revocation_url: HttpUrl | None = None
    scopes: list[TrimmedText] | None = Field(None, max_length=200)
    scope_separator: Literal[" ", ","] | None = None
    extra_params: dict[TrimmedText, TrimmedText] | None = None
    """Query parameters to add to the authorization URL."""
    token_auth_style: AuthStyle | None = None
    """How the client secret is sent to the token endpoint. Defaults to `body`. `none` is for a public client."""
    token_body_format: BodyFormat | None = None
    """Defaults to `form`."""

    @field_validator("extra_params")
    @classmethod
    def _reject_reserved_params(cls, params: dict[str, str] | None) -> dict[str, str] | None:
        if reserved := _RESERVED_PARAMS.intersection(params or ()):
            raise ValueError(f"must not contain `{min(reserved)}`, which the server sets")
        return params

    def get_app_name(self) -> str:
        if name := self.provider or self.preset_id:
            return name
        raise ArgumentsError("`provider` (the app's name) or `presetId` is required.")

    def get_provider_settings(self) -> dict[str, Any]:
        """Return the fields of `ProviderSettings` that are set in these arguments."""
        return self.model_dump(
            include={model_field.name for model_field in fields(ProviderSettings)}, exclude_none=True
        )

    def needs_discovery(self) -> bool:
        return bool(self.resource and not (self.preset_id or self.token_url))


@dataclass(frozen=True, kw_only=True)
class ProviderSettings:
    authorize_url: str
    token_url: str
    userinfo_url: str | None = None
    revocation_url: str | None = None
    scopes: Sequence[str] = ()
    scope_separator: str = " "
    extra_params: Mapping[str, str] = field(default_factory=dict)
    token_auth_style: AuthStyle = "body"
    token_body_format: BodyFormat = "form"
    resource: str | None = None
    is_discovered: bool = False
    """Whether the URLs come from the metadata of `resource`, and not from a lead."""
    registered_redirect_uri: str | None = None
    """Set if the server registered the client itself."""

    def get_resource_params(self) -> dict[str, str]:
        """Return the RFC 8707 parameter for the authorization URL and for each token request."""
        resource = self.resource or self.extra_params.get("resource")
        return {"resource": resource} if resource else {}


@dataclass(frozen=True, kw_only=True)
class OAuthAppConfig(ProviderSettings):
    client_id: str
    client_secret: str | None = field(repr=False)


TokenStatus = Literal["ok", "expiring", "refresh-failed", "revoked", "missing"]


@dataclass(frozen=True)
class TokenGrant:
    """The response of a token endpoint."""

    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    lifetime_ms: int | None
    scope: str | None


class OAuthAuthorization(Result):
    id: str
    label: str
    account_email: str | None
    status: Literal["active", "refresh-failed", "revoked"]
    expires_at: str | None
    scope: str | None
    last_error: str | None = None
