"""A restartable MCP server on loopback, built with the `mcp` package."""

import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel

from tests.harness import wait_until


class Sum(BaseModel):
    total: int


class MockMcpServer:
    def __init__(self):
        self.port, self.notes = 0, []

    def _build_server(self):
        tools = MCPServer("notes", log_level="CRITICAL")

        @tools.tool(name="add-up", annotations=ToolAnnotations(read_only_hint=True))
        def add_up(a: int, b: int = 0) -> Sum:
            return Sum(total=a + b)

        @tools.tool()
        def take_note(text: str, context: Context) -> str:
            self.notes.append((text, sent := context.request_context.request.headers.get("x-key", "")))
            return sent

        return tools

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._server = uvicorn.Server(uvicorn.Config(self._build_server().streamable_http_app(), log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def restart(self):
        self.__exit__()
        self.__enter__()
