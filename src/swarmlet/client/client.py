"""The public Python client."""

from typing import Any, Self

import httpx2

from swarmlet.client.methods import Methods
from swarmlet.client.requests import RESPONSE_TIMEOUT_SECONDS, build_headers, build_request, parse_response


class Client(Methods):
    """Has one method for each operation, which takes keyword arguments and returns the REST body."""

    def __init__(self, url: str, token: str, *, agent_id: str | None = None) -> None:
        """With the operator key as `token`, `agent_id` names an agent to act as."""
        self.agent_id = agent_id
        headers = build_headers(token, agent_id)
        self._http = httpx2.Client(base_url=url, headers=headers, timeout=RESPONSE_TIMEOUT_SECONDS, trust_env=False)

    def close(self) -> None:
        """Close the HTTP connections. This sends no request; `mark_offline` tells the server that the agent left."""
        self._http.close()

    disconnect = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call_operation(self, method_name: str, arguments: dict[str, Any]) -> Any:
        request = build_request(method_name, arguments)
        response = self._http.request(request.method, request.target, content=request.content)
        content_type = response.headers.get("content-type")
        return parse_response(str(self._http.base_url), response.status_code, content_type, response.content)
