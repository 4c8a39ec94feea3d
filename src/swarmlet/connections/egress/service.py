"""The interface of the egress for the rest of the server."""

from dataclasses import replace
from typing import TYPE_CHECKING

from swarmlet.connections.egress.hosts import AllowList, Host
from swarmlet.connections.egress.models import (
    DEFAULT_TIMEOUT_SECONDS,
    MAX_RESPONSE_BYTES,
    EgressRequest,
    EgressResponse,
)
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings

if TYPE_CHECKING:
    from swarmlet.connections.egress.transport import ConnectionPools, EgressTransport


class Egress:
    """Every failure is an `EgressError`, whose message contains no secret."""

    def __init__(self, settings: Settings, own_url: str) -> None:
        try:
            allow_list = AllowList.parse(settings.egress_allow)
        except ValueError as error:
            raise StartupError(f"SWARMLET_EGRESS_ALLOW: {error}.") from None
        self._allow_list = replace(allow_list, hosts=(*allow_list.hosts, Host.from_url(own_url)))
        self._pools: ConnectionPools | None = None

    async def send_request(self, request: EgressRequest, policy: EgressPolicy) -> EgressResponse:
        """Inject secrets, follow redirects and retry. Returns a response of any status."""
        from swarmlet.connections.egress.client import send_request

        return await send_request(
            self._build_transport(policy, request.timeout_seconds, request.max_response_bytes, allow_streaming=False),
            request,
        )

    def create_transport(
        self, policy: EgressPolicy, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> EgressTransport:
        """Return a transport for an `httpx2.AsyncClient`, which must set `trust_env=False` and not follow redirects.

        Secret injection, the address guard, the size limit and redaction apply to each request. Retries do not.
        """
        return self._build_transport(policy, timeout_seconds, MAX_RESPONSE_BYTES, allow_streaming=True)

    async def check_url(self, url: str, policy: EgressPolicy) -> Host:
        """Return the host of `url`. Raise if `send_request` would reject the URL or could not resolve its name."""
        from swarmlet.connections.egress.transport import parse_url_host

        await self._get_pools().check_host(host := parse_url_host(url), policy)
        return host

    async def aclose(self) -> None:
        if self._pools:
            await self._pools.aclose()

    def _build_transport(
        self, policy: EgressPolicy, timeout_seconds: float, max_bytes: int, *, allow_streaming: bool
    ) -> EgressTransport:
        from swarmlet.connections.egress.transport import EgressTransport

        return EgressTransport(self._get_pools(), policy, timeout_seconds, max_bytes, allow_streaming=allow_streaming)

    def _get_pools(self) -> ConnectionPools:
        from swarmlet.connections.egress.transport import ConnectionPools

        self._pools = self._pools or ConnectionPools(self._allow_list)
        return self._pools
