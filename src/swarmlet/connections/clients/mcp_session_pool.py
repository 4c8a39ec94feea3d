"""The open MCP sessions. Each agent has its own, because an MCP server may keep state per session."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from swarmlet.connections.clients.authentication import ConnectionAuth
from swarmlet.connections.clients.models import Connection
from swarmlet.connections.egress.models import DEFAULT_TIMEOUT_SECONDS, NetworkError, SessionLostError
from swarmlet.connections.specs.models import ToolListing
from swarmlet.core.services import Services

if TYPE_CHECKING:
    from swarmlet.connections.clients.mcp_session import McpSession


class McpSessionPool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._sessions: dict[tuple[str, str | None], McpSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def list_tools(self, connection: Connection, agent_id: str | None) -> ToolListing:
        return await self._run_in_session(
            connection, agent_id, lambda session: session.list_tools(), True, DEFAULT_TIMEOUT_SECONDS
        )

    async def call_tool(
        self,
        connection: Connection,
        agent_id: str | None,
        tool: str,
        arguments: Any,
        *,
        is_read_only: bool,
        timeout_seconds: float,
    ) -> dict[str, Any]:
        return await self._run_in_session(
            connection, agent_id, lambda session: session.call_tool(tool, arguments), is_read_only, timeout_seconds
        )

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run_in_session[T](
        self,
        connection: Connection,
        agent_id: str | None,
        function: Callable[[McpSession], Awaitable[T]],
        is_retryable: bool,
        timeout_seconds: float,
    ) -> T:
        if not self._tasks:
            # Importing the MCP package would block the event loop.
            await asyncio.to_thread(importlib.import_module, "swarmlet.connections.clients.mcp_session")
        try:
            async with asyncio.timeout(timeout_seconds):
                try:
                    return await function(await self._get_session(connection, agent_id))
                except (SessionLostError, NetworkError) as error:
                    if not (is_retryable or isinstance(error, SessionLostError)):
                        raise
                return await function(await self._get_session(connection, agent_id))
        except TimeoutError:
            raise NetworkError(
                f"The MCP server did not respond within {timeout_seconds:g} s.", code="timeout"
            ) from None

    async def _get_session(self, connection: Connection, agent_id: str | None) -> McpSession:
        from swarmlet.connections.clients.mcp_session import McpSession

        key = (connection.id, agent_id)
        auth = await ConnectionAuth.from_connection(self._services, connection, agent_id)
        url, session = auth.add_query_credential(connection.url or ""), self._sessions.get(key)
        if session is None or session.is_expired or (session.url, session.auth) != (url, auth):
            self._sessions = {
                session_key: open_session
                for session_key, open_session in self._sessions.items()
                if not open_session.is_expired
            }
            session = self._sessions[key] = McpSession(self._services.egress, url, auth)
            self._tasks.add(session.task)
            session.task.add_done_callback(self._tasks.discard)
        return session
