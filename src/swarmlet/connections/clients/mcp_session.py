"""One session with an MCP server, through the egress. Every failure is an `EgressError`."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any

import httpx2
import mcp
from mcp.client import MCPMessage, SendNext
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from swarmlet.connections.clients.authentication import ConnectionAuth
from swarmlet.connections.clients.mcp_large_results import LargeResults
from swarmlet.connections.egress.models import (
    DEFAULT_TIMEOUT_SECONDS,
    MAX_RESPONSE_BYTES,
    EgressError,
    NetworkError,
    SessionLostError,
)
from swarmlet.connections.egress.service import Egress
from swarmlet.connections.specs.document import get_dict, get_list, get_string
from swarmlet.connections.specs.models import ToolListing

MAX_PAGES = 200
_RAW_TOOLS_KEY = "swarmlet/rawTools"


async def preserve_raw_tools(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Client middleware that moves the tool definitions of a `tools/list` result into its `_meta`.

    The SDK rejects a page if any tool on it is malformed. It gets only what it needs for `x-mcp-header`.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
        return result
    reduced_tools = [_reduce_tool(tool) for tool in tools if get_string(get_dict(tool).get("name"))]
    return result | {"tools": reduced_tools, "_meta": get_dict(result.get("_meta")) | {_RAW_TOOLS_KEY: tools}}


def _reduce_tool(tool: dict[str, Any]) -> dict[str, Any]:
    properties = get_dict(get_dict(tool.get("inputSchema")).get("properties"))
    schema = {"type": "object", "properties": {name: get_dict(field) for name, field in properties.items()}}
    return {"name": tool["name"], "inputSchema": schema}


async def list_tools(client: mcp.Client) -> ToolListing:
    """Return the tools on all pages, with a warning for each malformed tool or cursor.

    `client` must have the `preserve_raw_tools` middleware.
    """
    listing: ToolListing = {"tools": [], "warnings": []}
    cursor, seen_cursors = None, set()
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        accepted_names = {tool.name for tool in page.tools}
        for tool in get_list(get_dict(page.meta).get(_RAW_TOOLS_KEY)):
            if not (name := get_string(get_dict(tool).get("name"))):
                listing["warnings"].append("A tool was skipped because it has no `name`.")
            elif name not in accepted_names:
                listing["warnings"].append(f"The tool `{name}` was skipped because its `x-mcp-header` is invalid.")
            else:
                listing["tools"].append(tool)
        if not (cursor := page.next_cursor):
            return listing
        if cursor in seen_cursors:
            listing["warnings"].insert(0, "The MCP server repeated a `nextCursor`, so tools may be missing.")
            return listing
        seen_cursors.add(cursor)
    listing["warnings"].insert(0, f"The listing stopped at the limit of {MAX_PAGES} pages, so tools may be missing.")
    return listing


IDLE_TIMEOUT_SECONDS = 300
_MAX_CALL_SECONDS = 300
# The protocol specifies 404 for an unknown session, but many servers return 400 with such a message.
_LOST_SESSION_PATTERN = re.compile("session|not initialized", re.IGNORECASE)


class McpSession:
    """Runs the MCP client in its own task, because it must be opened and closed in the same task."""

    def __init__(self, egress: Egress, url: str, auth: ConnectionAuth) -> None:
        self.url, self.auth = url, auth
        self.is_expired = False
        """Whether new calls need another session."""
        self._large_results = LargeResults()
        self._transport = _SessionTransport(
            egress.create_transport(auth.policy, _MAX_CALL_SECONDS), self._large_results
        )
        self._client: mcp.Client | EgressError = NetworkError("The MCP session was closed.")
        self._opened, self._call_finished, self._active_call_count = asyncio.Event(), asyncio.Event(), 0
        # The task outlives the call that creates it, so it must not inherit that call's logging or tracing context.
        self.task = asyncio.create_task(self._run_client(), context=Context())

    async def list_tools(self) -> ToolListing:
        async with self._acquire_client() as client:
            return await list_tools(client)

    async def call_tool(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        async with self._acquire_client() as client:
            result = await client.call_tool(tool, arguments)
            payload = self._large_results.pop_payload(result.meta)
        fields = {"content", "structured_content", "is_error"}
        return result.model_dump(mode="json", by_alias=True, exclude_unset=True, include=fields) | payload

    @asynccontextmanager
    async def _acquire_client(self) -> AsyncIterator[mcp.Client]:
        self._active_call_count += 1
        try:
            await self._opened.wait()
            if isinstance(self._client, EgressError):
                raise self._client
            yield self._client
        except Exception as error:
            failure = _to_egress_error(error)
            self.is_expired |= isinstance(failure, SessionLostError)
            raise failure from None
        finally:
            self._active_call_count -= 1
            if not self._active_call_count:
                self._large_results.clear()
            self._call_finished.set()

    async def _run_client(self) -> None:
        try:
            async with (
                asyncio.timeout(DEFAULT_TIMEOUT_SECONDS) as open_timeout,
                httpx2.AsyncClient(
                    transport=self._transport, headers=list(self.auth.headers), trust_env=False, timeout=None
                ) as http_client,
                mcp.Client(
                    streamable_http_client(
                        self.url,
                        http_client=http_client,
                        max_sse_event_size=MAX_RESPONSE_BYTES,
                        keep_open_on_network_error=True,
                    ),
                    validate_tool_results=False,
                    cache=None,
                    middleware=[preserve_raw_tools],
                ) as self._client,
            ):
                open_timeout.reschedule(None)
                self._opened.set()
                await self._wait_until_idle()
        except Exception as error:
            self._client = _to_egress_error(error)
        finally:
            self.is_expired = True
            self._opened.set()

    async def _wait_until_idle(self) -> None:
        while self._active_call_count or not self.is_expired:
            self._call_finished.clear()
            try:
                await asyncio.wait_for(self._call_finished.wait(), IDLE_TIMEOUT_SECONDS)
            except TimeoutError:
                self.is_expired |= not self._active_call_count


class _SessionTransport(httpx2.AsyncBaseTransport):
    """Raises transport errors, which the MCP client treats as the failure of one request and not of the session."""

    def __init__(self, egress: httpx2.AsyncBaseTransport, large_results: LargeResults) -> None:
        self._egress, self._large_results = egress, large_results

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            # Server notifications are not used, so no stream is opened for them.
            return httpx2.Response(405)
        try:
            response = await self._egress.handle_async_request(request)
            if request.method == "POST" and response.is_error:
                await _raise_for_status(request, response)
        except EgressError as error:
            raise httpx2.TransportError(error.message) from error
        is_tool_call = response.is_success and b'"tools/call"' in await request.aread()
        return self._large_results.wrap_response(response) if is_tool_call else response


async def _raise_for_status(request: httpx2.Request, response: httpx2.Response) -> None:
    """Other error responses are left to the MCP client, which uses them to negotiate the protocol version."""
    status, body_text = response.status_code, (await response.aread())[:500].decode(errors="replace")
    message = f"The MCP server returned {status} {response.reason_phrase}: {body_text or '(no body)'}"
    if MCP_SESSION_ID in request.headers and (
        status == 404 or (status == 400 and _LOST_SESSION_PATTERN.search(body_text))
    ):
        raise SessionLostError(message)
    if status == 401 and "resource_metadata" in response.headers.get("www-authenticate", ""):
        message += " It uses OAuth: pass its URL to the `oauth-app-upsert` action of credential-bindings as `resource`."
    if status in (401, 403, 429, 502, 503, 504):
        raise EgressError(message)


def _to_egress_error(error: BaseException) -> EgressError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    cause: BaseException | None = error
    while cause and not isinstance(cause, EgressError):
        cause = cause.__cause__
    if isinstance(cause, EgressError):
        return cause
    if isinstance(error, ConnectionClosedError | TimeoutError):
        return NetworkError("The MCP server stopped responding.")
    return EgressError(f"The MCP request failed: {str(error)[:1000].rstrip('.')}.")
