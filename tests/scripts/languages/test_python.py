"""Behaviour specific to Python: imports, argument schemas, exceptions and stubs."""

import os
import re
import subprocess
import sys

import pytest

from swarmlet.server import registry
from tests.errors import assert_names
from tests.harness import create_unique_name
from tests.scripts.languages.support import build_python_script

pytestmark = pytest.mark.slow

ORDER = """
from dataclasses import dataclass, field
from typing import Literal

@dataclass
class Line:
    item: str
    count: int = 1

@dataclass
class Order:
    lines: list[Line]
    speed: Literal["slow", "fast"] = "slow"
    note: str | None = None
    tags: dict[str, float] = field(default_factory=dict)

async def main(args: Order, ctx) -> Order:
    "Gives the order back."
    return args
"""


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


def run_source(agent, source, args=None):
    return agent.request_json("POST", "/api/scripts/run", {"source": source, "language": "python", "args": args})


def save_source(agent, source, name="script"):
    return agent.request("POST", "/api/scripts/upsert", {"name": name, "source": source, "language": "python"}).json()


def test_the_standard_library_and_bundled_packages_can_be_imported_and_saved(agent):
    source = build_python_script(
        "return True", "import enum, io, sqlite3, uuid, zoneinfo, pydantic, swarm_sdk, tzdata, yaml\n"
    )
    assert run_source(agent, source).get("result") is True
    assert "version" in save_source(agent, source)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("x = 1", ["TypeError", "async def main(args, ctx)"]),
        ("async def main(args, ctx:\n", ["SyntaxError"]),
        (build_python_script('return open("notes.txt").read()'), ["FileNotFoundError: [Errno 2]"]),
        (build_python_script("return 1", "import requests\n"), ["SWARMLET_PYTHON_PACKAGES"]),
        (build_python_script('return ctx.swarm.kv_getOrNull(key="a")["value"]'), ["TypeError", "`await`"]),
        (build_python_script('return await ctx.swarm.kv_get({"key": "a"})'), ["TypeError", "**arguments"]),
        (build_python_script("return await ctx.api.absent.list()"), ["AttributeError", "script-connections"]),
        (build_python_script("return args.name"), ["AttributeError", '["name"]']),
        (
            build_python_script('return (await ctx.swarm.kv_set(key="a", value=1))["data"]'),
            ["KeyError", "RuntimeError"],
        ),
        (build_python_script('await ctx.swarm.kv_get(key="absent")'), ["RuntimeError: not_found: "]),
        (build_python_script("return {1, 2}"), ["set", "JSON"]),
        (build_python_script("return await main(args, ctx)"), ["RecursionError"]),
    ],
)
def test_an_error_message_names_the_cause_or_the_fix(agent, source, names):
    assert_names(run_source(agent, source)["message"], *names)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_line_ends_change_nothing(agent, line_end):
    assert (
        run_source(agent, f"\ufeff# A comment.\n{build_python_script('return 1')}".replace("\n", line_end))["result"]
        == 1
    )


def test_a_dataclass_validates_args_and_is_published_as_json_schema(agent):
    expected_order = {"lines": [{"item": "nut", "count": 1}], "speed": "slow", "note": None, "tags": {}}
    assert run_source(agent, ORDER, {"lines": [{"item": "nut"}]})["result"] == expected_order
    problems = run_source(agent, ORDER, {"lines": [{"item": "nut", "count": True}], "speed": "warp"})["message"]
    assert re.search(r"^lines\.0\.count: .*integer", problems, re.MULTILINE)
    assert re.search(r'^speed: .*"slow".*"fast"', problems, re.MULTILINE)
    save_source(agent, ORDER, name := create_unique_name("order"))
    types = agent.call_tool("script-query-types", name=name)["data"]
    assert types["signature"] == {"argsType": "Order", "resultType": "Order", "description": "Gives the order back."}
    assert types["argsJsonSchema"]["properties"]["lines"]["items"]["required"] == ["item"]


def test_the_stubs_contain_all_methods_or_only_the_requested_ones(agent):
    def list_methods(**filters):
        stubs = agent.call_tool("script-query-types", language="python", **filters)["data"]["sdkTypes"]
        return re.findall(r"\n    async def (\w+)", stubs.partition("class ScriptSwarm")[2].partition("\nclass ")[0])

    assert set(list_methods()) == set(registry.methods)
    assert list_methods(methods=["kv_get"]) == ["kv_get"]


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        ('await ctx.swarm.kv_gett(key="a")', "kv_gett"),
        ("await ctx.swarm.kv_get()", "key"),
        ('return (await ctx.swarm.task_send(task="a"))["task"]["staus"]', "staus"),
        ('await ctx.step.sleep("nap", ms="long")', "invalid-argument-type"),
        ("return (1,", "error invalid-syntax"),
    ],
)
def test_the_type_check_reports_wrong_arguments_and_result_keys(agent, body, expected_text):
    assert expected_text in save_source(agent, build_python_script(body))["diagnostics"][0]


def test_a_script_that_passes_the_type_check_runs(agent):
    body = """
        sent = await ctx.swarm.task_send(task="Agree with the stubs", agentId=None, tags=["a"])
        task = await ctx.swarm.task_get(taskId=sent["task"]["id"])
        child = await ctx.swarm.script_run(source="export default () => 7")
        rows = await ctx.swarm.kv_list(prefix=args.get("prefix"))
        return [task["status"], child["result"], len(rows["entries"]) >= 0]"""
    assert "version" in (
        saved := save_source(agent, build_python_script(body), name := create_unique_name("script"))
    ), saved
    assert agent.call_tool("script-run", name=name)["data"]["result"] == ["unassigned", 7, True]


def test_a_new_script_needs_no_server_and_satisfies_mypy(tmp_path):
    def run_module(*arguments):
        environment = {"PATH": os.environ["PATH"], "SWARMLET_DATA": str(tmp_path)}
        return subprocess.run([sys.executable, "-m", *arguments], cwd=tmp_path, env=environment, capture_output=True)

    created = run_module("swarmlet", "script", "new", "hello.py")
    assert (created.returncode, b"--token" in created.stderr) == (0, True), created.stderr
    checked = run_module("mypy", "--strict", "hello.py")
    assert checked.returncode == 0, checked.stdout.decode()


def test_every_ctx_member_is_available_in_any_access_order(server):
    expected_results = {
        "return [hasattr(ctx, name) for name in args]": [True] * 4,
        "return 1": 1,
        "return await ctx.fs.exists('/nothing')": False,
        "return ctx.stdlib.table([{'a': 1}])": "a\n-\n1",
        "return type(ctx.mcp).__name__": "Connections",
    }
    for order in (expected_results, reversed(expected_results)):
        agent = server.add_agent()
        for body in order:
            assert (
                run_source(agent, build_python_script(body), ["fs", "stdlib", "api", "mcp"]).get("result")
                == expected_results[body]
            )
