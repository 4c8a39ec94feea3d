"""The credential placeholder that each request of a connection carries, and the egress policy that fills it."""

from dataclasses import dataclass
from urllib.parse import unquote_plus, urlencode

from swarmlet.connections.clients import repository
from swarmlet.connections.clients.models import Connection
from swarmlet.connections.credentials.service import get_egress_policy
from swarmlet.connections.egress.models import Headers
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.core.services import Services


@dataclass(frozen=True)
class ConnectionAuth:
    headers: Headers
    query: Headers
    policy: EgressPolicy

    @classmethod
    async def from_connection(cls, services: Services, connection: Connection, agent_id: str | None) -> ConnectionAuth:
        binding = await repository.get_connection_binding(services, connection)
        return cls(binding.headers, binding.query, await get_egress_policy(services, agent_id, binding.id))

    def add_query_credential(self, url: str) -> str:
        """Return `url` with the credential's query parameter, which replaces any parameter of that name."""
        if not self.query:
            return url
        path, _, query = url.partition("#")[0].partition("?")
        credential_params = dict(self.query)
        other_pairs = [
            pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in credential_params
        ]
        return f"{path}?{'&'.join([*other_pairs, urlencode(credential_params)])}"
