"""MCP over streamable HTTP. It is stateless, so a client keeps working after a server restart."""

import asyncio
import re
from typing import TYPE_CHECKING, Any

import orjson
from starlette.types import ASGIApp, Message

from swarmlet.core import json_codec
from swarmlet.core.errors import ForbiddenError, InvalidError
from swarmlet.core.features import Registry
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.surfaces.http.mcp_core_tools import CORE
from swarmlet.surfaces.http.mcp_tools import ToolResultSender, call_tool, parse_requested_topics

if TYPE_CHECKING:
    from swarmlet.surfaces.http.mcp_server import McpServer

FAST_PATH_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
"""The protocol versions in which `tools/call` bypasses the `mcp` package."""
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_PARSE_ERROR = -32700
_RPC_ENVELOPE_DEPTH = 2
"""The nesting levels around a tool's arguments: the message and its `params`."""


class McpEndpoint:
    """Authenticates and parses each request within the input limits, then passes it to the `mcp` package."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._server_requested = asyncio.Event()
        self._server_app: asyncio.Future[ASGIApp] = asyncio.Future()

    async def run_protocol_server(self) -> None:
        await self._server_requested.wait()
        session_manager = (await asyncio.to_thread(self._create_server)).session_manager
        async with session_manager.run():
            self._server_app.set_result(session_manager.handle_request)
            try:
                await asyncio.Future()
            finally:
                self._server_app = asyncio.Future()

    def _create_server(self) -> McpServer:
        # Imported on first use: it would take a third of the server's start-up time.
        from swarmlet.surfaces.http.mcp_server import McpServer

        return McpServer(self._registry)

    async def handle_request(self, http: HttpContext, _: dict[str, str]) -> None:
        _require_same_origin(http)
        call = await http.authenticate("mcp")
        try:
            message = await json_codec.parse_request(await http.read_body(), framing=_RPC_ENVELOPE_DEPTH)
            params = _get_tool_call_params(message)
            if params and isinstance(params.get("arguments"), str):
                params["arguments"] = await json_codec.parse_request(params["arguments"].encode())
        except InvalidError as error:
            rpc_error = {"code": _PARSE_ERROR, "message": error.message}
            return await http.send_json(400, {"jsonrpc": "2.0", "id": None, "error": rpc_error})
        sender = ToolResultSender(http.send, is_core=CORE in parse_requested_topics(http.scope))
        http.send = sender.send
        if params and self._can_use_fast_path(http, message, params):
            # For these versions the package creates a session for each request, which takes as long as
            # several script runs. A well-formed call needs no session.
            result = await sender.build_result(await call_tool(call, params["name"], params.get("arguments")), call)
            return await http.send_json(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})

        if not params and http.services.settings.warm_up and call.caller.agent_id:
            http.services.sandbox.expect_identity(call.caller.id)

        # The package would copy and validate the arguments several times, so they are passed in the ASGI scope.
        arguments = params.pop("arguments") if params and isinstance(params.get("arguments"), dict) else None
        scope = {**http.scope, "call": call, "tool_arguments": arguments, "result_sender": sender}
        pending_messages: list[Message] = [{"type": "http.request", "body": orjson.dumps(message), "more_body": False}]

        async def receive() -> Message:
            return pending_messages.pop() if pending_messages else await http.receive()

        self._server_requested.set()
        server_app = await asyncio.shield(self._server_app)
        return await server_app(scope, receive, http.send)

    def _can_use_fast_path(self, http: HttpContext, message: dict[str, Any], params: dict[str, Any]) -> bool:
        return (
            http.get_header(b"mcp-protocol-version") in FAST_PATH_VERSIONS
            and message.get("jsonrpc") == "2.0"
            and type(message.get("id")) in (int, str)
            and isinstance(params.get("name"), str)
            and params["name"] in self._registry.tools
        )


def _get_tool_call_params(message: Any) -> dict[str, Any] | None:
    if isinstance(message, dict) and message.get("method") == "tools/call":
        params = message.get("params")
        return params if isinstance(params, dict) else None
    return None


def _require_same_origin(http: HttpContext) -> None:
    """Reject a request from a page of another origin, including by DNS rebinding, as the protocol requires."""
    origin = http.get_header(b"origin")
    if not origin or f"{http.services.public_url}/".startswith(f"{origin}/"):
        return
    host = origin.partition("://")[2]
    if host != http.get_header(b"host") or not _LOOPBACK.fullmatch(host):
        raise ForbiddenError(
            "a page of another origin may not call this server. SWARMLET_PUBLIC_URL sets the allowed one."
        )
