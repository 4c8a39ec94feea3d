"""The calls and bytes that a script saves in the triage of `make demo`, and the size of the tool list."""

import asyncio
from importlib.resources import files

from benchmarks.environment import start_server
from benchmarks.timing import measure_calls, print_header, print_row
from swarmlet.surfaces import demo
from swarmlet.surfaces.demo.fixtures import add_agents, add_sample_tasks

_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
_TRIAGE = (files(demo) / "triage.ts").read_text()


def triage_with_tools(call_tool):
    call_tool("get-swarm")
    for task in call_tool("get-tasks", status="failed", limit=1000)["tasks"]:
        call_tool("get-task-details", taskId=task["id"])


def triage_with_script(call_tool):
    call_tool("script-run", source=_TRIAGE)


def measure_response_sizes(agent, run_triage):
    """Return the size in bytes of each tool result that a model would read."""
    sizes = []

    def call_tool(tool, **arguments):
        result = agent.call_tool_raw(tool, **arguments)
        assert not result["isError"], result
        sizes.append(len(result["content"][0]["text"].encode()))
        return result["structuredContent"]

    run_triage(call_tool)
    return sizes


async def load_demo_data(server):
    async def send_request(route, **body):
        return server.operator.request_json(*route.split(), body)

    await add_sample_tasks(send_request, list((await add_agents(send_request)).values()))


def run_benchmark():
    with start_server() as server:
        asyncio.run(load_demo_data(server))
        agent = server.add_agent(isLead=True)
        print_header("A triage by", "Calls", "Bytes returned", "Milliseconds")
        for name, run_triage in (("Tool calls", triage_with_tools), ("One script", triage_with_script)):
            sizes = measure_response_sizes(agent, run_triage)
            print_row(
                name,
                len(sizes),
                f"{sum(sizes):,}",
                measure_calls(lambda _, run_triage=run_triage: measure_response_sizes(agent, run_triage), 50),
            )
        print_header("`tools/list` at", "Tools", "Bytes")
        list_request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        for path in ("/mcp", "/mcp?tools=core", "/mcp?tools=scripts"):
            tools = agent.request_json("POST", path, list_request, headers=_HEADERS)["result"]["tools"]
            print_row(f"`{path}`", len(tools), f"{len(agent.request_bytes('POST', path, list_request, _HEADERS)):,}")
