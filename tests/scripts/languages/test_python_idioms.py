"""The type check accepts everyday Python that runs correctly, and still reports the errors beside it."""

import pytest

from tests.harness import create_unique_name

IDIOMS = """
import asyncio, re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

Row = dict[str, Any]
Column = Literal["score"]
Totals = TypedDict("Totals", {"count": int})
DEFAULTS = {"task": "Review the release", "priority": 10}

@dataclass
class Args:
    status: str = "unassigned"
    note: str = None

def get_status(task: dict, fallback: str = None) -> str:
    return task.get("status", fallback)

def count_rows(rows: list[Row]) -> Totals:
    return {"count": len(rows)}

async def main(args: Args, ctx) -> list[Any]:
    sent = await ctx.swarm.task_send(**DEFAULTS)
    tasks = (await ctx.swarm.task_list(status=args.status))["tasks"]
    count_rows(tasks)
    sent["task"]["score"] = 2
    sent["task"].update({"weight": 1}, rank=1)
    sent["task"].setdefault("notes", []).append(sent["task"]["weight"])
    sent["task"].pop("task")
    latest = None
    for task in tasks:
        latest = task
    print(latest["id"], {key: tasks[0][key] for key in "id status".split()})
    table = [["a", 1], ["b", 2]]
    print(sum(row[1] for row in table))
    rows = []
    rows.append({"name": "é", "count": sent["task"]["score"]})
    counts = {row["name"].upper(): len(row) for row in rows}
    results = await asyncio.gather(ctx.swarm.task_get(taskId=sent["task"]["id"]), return_exceptions=True)
    await ctx.fs.writeFile(Path("/tmp/note"), "build 41")
    return [
        get_status(sent["task"]),
        sum(row["count"] for row in rows),
        max(counts, key=counts.get),
        [result["priority"] for result in results if not isinstance(result, Exception)],
        re.search(r"\\d+", await ctx.fs.readFile("/tmp/note")).group(),
    ]
"""


def save_source(agent, source, name):
    return agent.request("POST", "/api/scripts/upsert", {"name": name, "source": source, "language": "python"}).json()


def test_everyday_idioms_are_saved_and_run(worker):
    assert "version" in (response := save_source(worker, IDIOMS, name := create_unique_name("script"))), response
    assert worker.call_tool("script-run", name=name)["data"]["result"] == ["unassigned", 2, "É", [10], "41"]


@pytest.mark.parametrize(
    ("expression", "marker"),
    [
        ('{"é": {"a": 1}, "b": entry["valeu"]}', '"valeu"'),
        ('[{}, await ctx.swarm.task_list(status="finished")]', "status="),
        ("[{}, (await ctx.swarm.kv_getOrNull(key='a')).value]", "(await"),
    ],
)
def test_an_error_after_an_idiom_is_reported_at_its_own_column(worker, expression, marker):
    line = f"    return {expression}"
    source = f"async def main(args, ctx):\n    entry = await ctx.swarm.kv_get(key='a')\n{line}\n"
    errors = save_source(worker, source, create_unique_name("script"))["structured"]
    assert [(error["line"], error["column"]) for error in errors] == [(3, line.index(marker) + 1)]
