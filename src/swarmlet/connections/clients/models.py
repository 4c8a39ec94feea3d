"""A connection. Its fields are the columns of `script_connections`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from swarmlet.connections.egress.hosts import Host
from swarmlet.core import clock
from swarmlet.swarm.config.models import Scope

ConnectionKind = Literal["openapi", "graphql", "mcp"]


@dataclass(frozen=True, kw_only=True)
class Connection:
    id: str
    slug: str
    kind: ConnectionKind
    display_name: str | None = None
    scope: Scope = "global"
    scope_id: str | None = None
    enabled: bool = True
    version: int = 0
    given_url: str | None = None
    given_hosts: Sequence[str] = ()
    spec_url: str | None = None
    spec_server: str | None = None
    auth: Mapping[str, Any] = field(default_factory=lambda: {"type": "none"})
    shared_binding_id: str | None = None
    """A standalone binding to use instead of `auth`."""
    catalog_id: str | None = None
    """Changes with each import."""
    operation_count: int = 0
    generated_at: str | None = None
    generation_error: str | None = None
    created_at: str = field(default_factory=clock.now)
    updated_at: str = ""

    @property
    def url(self) -> str | None:
        return self.given_url or self.spec_server

    @property
    def registry(self) -> str:
        """The member of `ctx` that contains the client."""
        return "mcp" if self.kind == "mcp" else "api"

    @property
    def hosts(self) -> list[str]:
        """The hosts that may receive the secret."""
        return list(self.given_hosts) or ([str(Host.from_url(self.url))] if self.url else [])

    @property
    def vouched_hosts(self) -> list[str]:
        """The hosts that a lead configured, which may be private. A downloaded spec can add only its own host."""
        host = Host.from_url(self.url) if self.url else None
        is_untrusted = host and not self.given_url and self.spec_url and Host.from_url(self.spec_url).name != host.name
        return [*self.given_hosts, *([str(host)] if host and not is_untrusted else [])]

    @property
    def binding_id(self) -> str:
        return self.shared_binding_id or self.id
