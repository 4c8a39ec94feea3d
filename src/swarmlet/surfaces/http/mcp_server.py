"""Configures the `mcp` package's server to list and call the tools."""

from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError
from swarmlet.core.features import Registry
from swarmlet.surfaces.http.context import MAX_BODY_BYTES
from swarmlet.surfaces.http.mcp_core_tools import CORE, CORE_ARGUMENTS, build_core_schema
from swarmlet.surfaces.http.mcp_tools import call_tool, describe_tool, parse_requested_topics

_INSTRUCTIONS = (
    "Swarmlet holds this team's tasks and shared data. Where you would call its tools many times, or read "
    "more than you need, send one TypeScript script to script-run instead: only what it returns reaches you. "
    "script-query-types gives the SDK's types, and script-search finds saved scripts. "
    "A script can also call the tools that are not listed: pass a tool's name in `methods` of script-query-types."
)


class McpServer:
    def __init__(self, registry: Registry) -> None:
        self._operations = registry.tools
        self._tools = {
            name: types.Tool.model_validate(describe_tool(operation)) for name, operation in registry.tools.items()
        }
        self._core_tools = {
            name: self._tools[name].model_copy(update={"input_schema": build_core_schema(registry.tools[name])})
            for name in CORE_ARGUMENTS
        }
        server: Server[Any] = Server(
            "swarmlet",
            version=version("swarmlet"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            # No tool reads an argument from a header, so the package does not need the schemas here.
            get_tool_input_schema=lambda name: None,
        )
        self.session_manager = StreamableHTTPSessionManager(
            server, stateless=True, json_response=True, max_request_body_size=MAX_BODY_BYTES
        )

    async def _list_tools(self, context: ServerRequestContext[Any, Any], _: object) -> types.ListToolsResult:
        assert context.request is not None
        topics = {operation.topic for operation in self._operations.values()}
        requested_topics = parse_requested_topics(context.request.scope) or topics
        if requested_topics - topics - {CORE}:
            raise MCPError(
                types.INVALID_PARAMS,
                f"`tools` in the URL accepts `{CORE}` and these topics: {', '.join(sorted(topics))}.",
            )
        tools = (self._core_tools if CORE in requested_topics else {}) | {
            name: tool for name, tool in self._tools.items() if self._operations[name].topic in requested_topics
        }
        role = context.request.scope["call"].caller.role
        return types.ListToolsResult(
            tools=[tool for name, tool in tools.items() if self._operations[name].role <= role]
        )

    async def _call_tool(
        self, context: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        assert context.request is not None
        call: CallContext = context.request.scope["call"]
        try:
            response = await call_tool(call, params.name, context.request.scope["tool_arguments"])
        except NotFoundError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None
        result = await context.request.scope["result_sender"].build_result(response, call)
        return types.CallToolResult.model_validate(result)
