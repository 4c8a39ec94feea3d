"""A credential binding, and the `auth` argument of a connection."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from swarmlet.connections.egress.hosts import HostName
from swarmlet.core.models import Arguments, Id
from swarmlet.storage.statements import Row
from swarmlet.swarm.config.models import ConfigKey, Scope

Template = Annotated[str, Field(max_length=1000)]
BindingSource = Literal["default", "user", "first-use", "connection"]

CONNECTION_KEY_PREFIX = "connection."
"""The config key prefix of a connection's own secret. Scripts cannot read such a key, even without a binding."""


@dataclass(frozen=True, kw_only=True)
class Binding:
    id: str
    source: BindingSource
    scope: Scope = "global"
    scope_id: str | None = None
    active: bool = True
    config_key: str | None = None
    oauth_authorization_id: str | None = None
    """If set, the secret is this authorization's access token instead of a config value."""
    header_template: str | None = None
    query_template: str | None = None
    allowed_hosts: Sequence[str] = ()
    vouched_hosts: Sequence[str] = ()

    @classmethod
    def from_row(cls, row: Row) -> Binding:
        return cls(**{field.name: row[field.name] for field in fields(cls)})

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The headers to add to a request. The egress replaces their placeholders."""
        return _parse_template(self.header_template, ":")

    @property
    def query(self) -> list[tuple[str, str]]:
        """The query parameters to add to a request, not yet percent-encoded."""
        return _parse_template(self.query_template, "=")


def _parse_template(template: str | None, separator: str) -> list[tuple[str, str]]:
    name, _, value = (template or "").partition(separator)
    return [(name, value.strip())] if template else []


class Auth(Arguments):
    type: Literal["none", "bearer", "header", "query", "oauth"]
    secret: str | None = Field(None, min_length=1, max_length=32_000)
    """For `bearer`, `header` and `query`: the value, which is stored as `connection.<slug>.secret`."""
    config_key: ConfigKey | None = None
    """Instead of `secret`: the config key that contains it."""
    header_name: str | None = Field(None, max_length=200)
    param_name: str | None = Field(None, max_length=200)
    authorization_id: Id | None = None
    """For `oauth`: an authorization id from credential-bindings."""
    template: Template | None = None
    """The complete header or parameter, such as `Authorization: Token [REDACTED:KEY]`."""
    hosts: list[HostName] | None = Field(None, min_length=1, max_length=100)
    """The hosts that may receive the secret. Defaults to the connection's allowed hosts."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.type in ("bearer", "header", "query") and (self.secret is None) == (self.config_key is None):
            raise ValueError(f"the type `{self.type}` takes exactly one of `secret` and `configKey`")
        if self.type in ("none", "oauth") and self.secret:
            raise ValueError(f"the type `{self.type}` takes no `secret`")
        if self.secret and "\0" in self.secret:
            raise ValueError("`secret` must not contain a NUL character")
        for auth_type, name, value in (
            ("header", "headerName", self.header_name or self.template),
            ("query", "paramName", self.param_name or self.template),
            ("oauth", "authorizationId", self.authorization_id),
        ):
            if self.type == auth_type and not value:
                raise ValueError(f"the type `{auth_type}` requires `{name}`")
        return self
