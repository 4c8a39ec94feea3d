"""The specification's own examples, unchanged, through a real MCP client."""

import re
from pathlib import Path

import pytest

from tests.harness import connect_mcp_client

SPECIFICATION = Path(__file__).parents[3] / "shared" / "spec" / "scripts.txt"

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not SPECIFICATION.exists(), reason="the specification is not beside this checkout"),
]


def extract_example(after, start):
    """The code from the first line that begins with `start` under a heading, to its closing brace."""
    section = SPECIFICATION.read_text().split(f"\n{after}\n")[1]
    return re.search(rf"^{re.escape(start)}.*?^}}$", section, re.DOTALL | re.MULTILINE)[0]


async def run_inline_and_saved(agent, source, args=None):
    async with connect_mcp_client(agent) as client:
        results = [
            await client.call_tool("script-run", {"source": source, "args": args}),
            await client.call_tool("script-upsert", {"name": "example", "source": source}),
            await client.call_tool("script-run", {"name": "example", "args": args}),
        ]
    assert not any(result.is_error for result in results), [result.content for result in results]
    inline, _, saved = (result.structured_content["data"].get("result") for result in results)
    assert inline == saved
    return inline


async def test_authoring_contract_example_returns_the_task_title(worker):
    task = worker.call_tool("send-task", task="work", title="A title")["task"]
    source = extract_example("Authoring contract", "import type")
    assert await run_inline_and_saved(worker, source, {"taskId": task["id"]}) == {"title": "A title"}


async def test_inline_example_replaces_a_split_surrogate_pair(worker):
    task = worker.call_tool("task-action", action="create", task="x" * 119 + "😀")["task"]
    worker.call_tool("task-action", action="to_backlog", taskId=task["id"])
    source = extract_example("Inline script pattern", "import type")

    assert await run_inline_and_saved(worker, source, {"status": "backlog", "limit": 1}) == {
        "total": 1,
        "tasks": [{"id": task["id"], "status": "backlog", "title": "x" * 119 + "\ufffd"}],
    }
    assert (await run_inline_and_saved(worker, source))["total"] >= 1


async def test_sql_example_counts_tasks_by_status(worker):
    worker.call_tool("send-task", task="work")
    query = re.search(r"^const res = await ctx.swarm.db_query.*", SPECIFICATION.read_text(), re.MULTILINE)[0]
    source = f"""{extract_example("db_query for aggregation", "function rowsToObjects")}
        export default async function (args: unknown, ctx: ScriptContext) {{ {query} return rowsToObjects(res); }}"""

    pooled = worker.call_tool("get-tasks", unassigned=True, includeHeartbeat=True)["total"]
    assert {"status": "unassigned", "cnt": pooled} in await run_inline_and_saved(worker, source)


async def test_progress_example_stores_the_progress(worker, operator):
    task = operator.request_json("POST", "/api/tasks", {"task": "work", "agentId": worker.id})
    source = extract_example("Progress from a script", "export default")

    assert await run_inline_and_saved(worker, source, {"taskId": task["id"], "items": ["a", "b"]}) == {"processed": 2}
    assert worker.request_json("GET", f"/api/tasks/{task['id']}")["progress"] == "Processing 2 items"


async def test_files_example_reads_and_writes_the_drive(worker):
    lines = SPECIFICATION.read_text().split("\nFiles and shell\n\n")[1].split("\n\n")[0]
    worker.evaluate_script("await ctx.fs.writeFile('notes/plan.md', 'TODO: ship')")
    source = f"""export default async function (args: unknown, ctx: ScriptContext) {{\n{lines}
        return [stdout, exitCode, await ctx.fs.readFile("reports/today.md")]; }}"""

    assert await run_inline_and_saved(worker, source) == [
        "/afs/notes/plan.md:1:TODO: ship\n",
        0,
        "# Today\n- shipped\n",
    ]
