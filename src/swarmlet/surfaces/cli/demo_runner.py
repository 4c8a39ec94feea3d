"""Runs the demo: triages failed tasks over MCP, once by a script and once by tool calls, and compares the costs."""

import shutil
import time
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import TextContent

from swarmlet.core.keys import load_operator_key
from swarmlet.core.sign_in_links import format_sign_in_message
from swarmlet.surfaces.cli.console import print_table
from swarmlet.surfaces.cli.server_runner import wait_for_shutdown_signal
from swarmlet.surfaces.demo import fixtures
from swarmlet.surfaces.demo.changes import add_changes
from swarmlet.surfaces.demo.timestamps import backdate_fixtures
from swarmlet.surfaces.mcp_client_config import CORE_TOOLS_PATH, format_setup_instructions
from swarmlet.surfaces.server import HttpServer


@dataclass
class _MeteredClient:
    """Measures the number of calls, the bytes of text that a model would read, and the elapsed time."""

    client: Client
    call_count: int = 0
    response_bytes: int = 0
    elapsed_seconds: float = 0

    async def call_tool(self, tool: str, **arguments: Any) -> Any:
        start_time = time.perf_counter()
        result = await self.client.call_tool(tool, arguments)
        self.elapsed_seconds += time.perf_counter() - start_time
        text = "".join(part.text for part in result.content if isinstance(part, TextContent))
        if result.is_error:
            raise RuntimeError(text)
        self.call_count += 1
        self.response_bytes += len(text.encode())
        return result.structured_content

    def format_totals(self) -> tuple[object, ...]:
        return self.call_count, f"{self.response_bytes:,}", f"{self.elapsed_seconds * 1000:.0f} ms"


async def run_demo(server: HttpServer, *, stay: bool) -> None:
    operator_token = load_operator_key(server.settings)
    async with _create_http_client(operator_token) as operator:
        send = fixtures.create_request_sender(operator, server.url)
        agents = await fixtures.add_agents(send)
        await fixtures.add_sample_tasks(send, list(agents.values()))
        token = (await send("POST /api/agents", name="you", isLead=True))["token"]
        await _compare_script_with_tools(server, token)
        if not stay:
            return
        print("\nAdding scripts, runs, changes, schedules and an extension for the dashboard…", flush=True)
        await fixtures.add_history(send, agents)
        await server.database.write(backdate_fixtures)
        if shutil.which("git"):
            await add_changes(send, agents, server.url, server.settings.data / "demo")
        await fixtures.add_current_activity(send, agents)
    instructions = format_setup_instructions(server.url + CORE_TOOLS_PATH, token)
    print(f"\nStill serving, until Ctrl-C. To connect an agent:\n\n{instructions}")
    print(f"\n{format_sign_in_message(server.url, operator_token)}", flush=True)
    await wait_for_shutdown_signal()


async def _compare_script_with_tools(server: HttpServer, token: str) -> None:
    print(f"Loaded {fixtures.TASK_COUNT} sample tasks into a server on {server.url}. Why did some fail?\n")

    endpoint = f"{server.url}/mcp"
    async with _create_http_client(token) as http, Client(streamable_http_client(endpoint, http_client=http)) as client:
        await client.list_tools()
        script_client, tool_client = _MeteredClient(client), _MeteredClient(client)
        run = await script_client.call_tool(
            "script-run", source=(files("swarmlet.surfaces.demo") / "triage.ts").read_text()
        )
        await tool_client.call_tool("get-swarm")
        for task in (await tool_client.call_tool("get-tasks", status="failed", limit=1000))["tasks"]:
            await tool_client.call_tool("get-task-details", taskId=task["id"])

    causes = (cause.values() for cause in run["data"]["result"])
    print_table(("Cause", "Tasks", "Retries", "Mostly"), map(list, causes), empty_message="No task failed.")
    print()
    comparison = [("Tool calls", *tool_client.format_totals()), ("One script", *script_client.format_totals())]
    print_table(("The same reads by", "Calls", "Bytes returned", "Time"), comparison, empty_message="")
    saved_calls = tool_client.call_count - script_client.call_count
    saved_bytes = tool_client.response_bytes - script_client.response_bytes
    print(f"\nThe script saved {saved_calls} calls and {saved_bytes:,} bytes.")


def _create_http_client(token: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)
