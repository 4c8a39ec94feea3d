"""Extensions written in Python."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.extensions.support import InstalledExtension, build_python_bundle, build_python_source, post_task
from tests.harness import wait_until

pytestmark = [pytest.mark.one_database, pytest.mark.slow]

CONFIG = "from pydantic import BaseModel\nclass Config(BaseModel):\n    limit: int\n    label: str = 'default'\n"


def get_diagnostics(operator, source, **settings):
    response = operator.request("POST", "/api/extensions/install", build_python_bundle(source) | settings).json()
    assert response["code"] == "extension_validation_failed", response
    return response["diagnostics"]


def test_documented_example_blocks_modifies_counts_and_backtests(operator):
    page = (Path(__file__).parents[2] / "docs" / "python-extensions.md").read_text()
    extension = InstalledExtension(
        operator, build_python_bundle(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    ).enable()
    assert post_task(operator, "short").status_code == 422
    task = post_task(operator, "There is an outage in the west region").json()
    assert task["priority"] == 95
    assert extension.wait_for_log_lines(1) == [f'Task number 1 {{"id":"{task["id"]}"}}']
    assert extension.post("backtest", limit=3)["modified"] == 1
    assert extension.get_state("tasks") == 1


def test_shadow_mode_logs_a_block_and_a_new_version_replaces_the_old(operator):
    extension = InstalledExtension(operator, build_python_bundle(build_python_source("return block('first')"))).enable(
        mode="shadow"
    )
    assert post_task(operator, "task").is_success
    assert [(run["action"], run["shadow"]) for run in wait_until(extension.list_runs)] == [("block", True)]
    InstalledExtension(
        operator, build_python_bundle(build_python_source("return modify({'priority': 7})"), extension.name)
    )
    extension.post("activate-version", version=2)
    extension.enable(mode="enforce")
    assert post_task(operator, "task").json()["priority"] == 7


def test_config_is_validated_by_the_model_and_published_as_a_schema(operator, enable_handler):
    body = "print(ctx.config.limit + 1, ctx.config.label)"
    [diagnostic] = get_diagnostics(operator, build_python_source(body, prelude=CONFIG), config={"limit": "many"})
    assert diagnostic.startswith("config.limit: ")
    extension = enable_handler(body, {"limit": 2}, prelude=CONFIG)
    post_task(operator, "task")
    assert extension.wait_for_log_lines(1) == ["3 default"]
    assert operator.request_json("GET", f"{extension.path}/config-schema")["configJsonSchema"]["required"] == ["limit"]


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        (build_python_source("event['descripton']"), "hooks.py:6:15"),
        (build_python_source("await ctx.swarm.kv_get(key=1)"), "hooks.py:6:32"),
        (build_python_source("ctx.config.limt", prelude=CONFIG), "limt"),
        (build_python_source("return None", event="pre.task.make"), "hooks.py:4:"),
        (build_python_source("return None", event="post.task.created", options=", onError='block'"), "hooks.py:4:"),
        (build_python_source("return None", prelude="import requests\n"), "requests"),
        (build_python_source("return None", prelude="int('a')\n"), "hooks.py:3:1 - ValueError"),
        (build_python_source("return None", prelude="Config = 1\n"), "Config"),
        ("x = 1\n", "register(api)"),
    ],
    ids=range(9),
)
def test_faulty_module_is_rejected_at_install(operator, source, expected_text):
    [diagnostic] = get_diagnostics(operator, source)
    assert expected_text in diagnostic


def test_ctx_gives_state_sdk_data_and_typed_errors(operator, enable_handler):
    body = """
        await ctx.state.set("key", {"a": 1})
        values = [await ctx.state.get("key"), await ctx.state.incr("count", 5)]
        await ctx.state.delete("key")
        values.append(await ctx.state.get("key"))
        await asyncio.gather(*[ctx.swarm.kv_set(key=f"key-{index}", value=index) for index in range(40)])
        values.append((await ctx.swarm.kv_get(key="key-39"))["value"])
        try:
            await ctx.swarm.kv_get(key="absent")
        except NotFoundError as error:
            values.append(error.code)
        return block(json.dumps([*values, ctx.event["name"]]))"""
    extension = enable_handler(body, prelude="import json\nfrom swarm_sdk import NotFoundError\n")
    post_task(operator, "task")
    [run] = wait_until(extension.list_runs)
    assert json.loads(run["message"]) == [{"a": 1}, 5, None, 39, "not_found", "pre.task.create"]


@pytest.mark.parametrize("statement", ["int('a')", "sys.exit(3)", "bytearray(1 << 32)"])
def test_exception_fails_one_event_and_names_its_line(operator, enable_handler, statement):
    extension = enable_handler(f"if event['description'] == 'fail':\n    {statement}")
    assert [post_task(operator, text).is_success for text in ("fail", "pass")] == [False, True]
    assert wait_until(extension.list_runs)[0]["message"].startswith("hooks.py:7:13 - ")


@pytest.mark.parametrize("result", ["'yes'", "{1, 2}", "modify(priority='high')"])
def test_invalid_result_is_a_failure_of_the_handler(operator, enable_handler, result):
    extension = enable_handler(f"return {result}")
    assert post_task(operator, "task").status_code == 422
    assert [run["action"] for run in wait_until(extension.list_runs)] == ["error"]


def test_concurrent_events_each_get_their_own_result(operator, enable_handler):
    body = """
        if int(event["description"]) % 3 == 0:
            await asyncio.sleep(0.001)
        if int(event["description"]) % 2 == 0:
            await ctx.state.get("absent")
        return modify(priority=int(event["description"]))"""
    enable_handler(body)
    with ThreadPoolExecutor(16) as threads:
        priorities = threads.map(lambda number: post_task(operator, str(number)).json()["priority"], range(60))
    assert list(priorities) == list(range(60))


def test_overlapping_handlers_keep_their_own_logs(operator, enable_handler):
    body = """
        print(event["description"], end="")
        await barrier.wait()
        await asyncio.sleep(0.01)
        print("", await ctx.state.get("absent"))
        return block(event["description"])"""
    extension = enable_handler(body, prelude="barrier = asyncio.Barrier(4)\n")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda text: post_task(operator, text), "abcd"))
    extension.wait_for_log_lines(4)
    logs = {run["message"]: [line["message"] for line in run["logs"]] for run in extension.list_runs()}
    assert logs == {text: [f"{text} None"] for text in "abcd"}


def test_work_that_outlives_a_handler_finishes_and_its_failures_are_logged(operator, enable_handler):
    body = """
        async def write_later():
            await asyncio.sleep(0.05)
            await ctx.state.set("late", await asyncio.to_thread(len, "abc"))
            raise ValueError("in the background")
        asyncio.create_task(write_later())
        ctx.swarm.kv_get(key="absent")"""
    extension = enable_handler(body)
    assert post_task(operator, "task").is_success
    assert wait_until(lambda: extension.get_state("late")) == 3
    lines = "\n".join(extension.wait_for_log_lines(2))
    assert "not_found" in lines
    assert "ValueError: in the background" in lines


@pytest.mark.parametrize("example", ["triage-by-keyword", "guard-tools", "daily-task-quota"])
def test_new_python_bundle_installs_and_acts_like_its_typescript_version(server, tmp_path, example):
    configs = {"daily-task-quota": {"tasksPerDay": 1}, "guard-tools": {"tools": ["send-task"]}}
    (config_file := tmp_path / "config.json").write_text(json.dumps(configs.get(example, {})))
    outcomes = []
    for language in ("python", "typescript"):
        directory, agent = tmp_path / f"{example}-{language}", server.add_agent()
        for arguments in (
            ("new", directory, "--example", example, "--language", language),
            ("install", directory, "--config", config_file),
            ("enable", directory.name),
        ):
            result = server.run_command("extension", *arguments)
            assert result.returncode == 0, result.stderr
        results = [agent.call_tool_raw("send-task", task=f"An outage, {number}") for number in range(2)]
        outcomes.append([result["isError"] or result["structuredContent"]["task"]["priority"] for result in results])
        assert server.run_command("extension", "disable", directory.name).returncode == 0
    assert outcomes[0] == outcomes[1] != [50, 50]
    stub = server.operator.request("GET", "/api/extensions/type-defs?language=python").text
    assert (tmp_path / f"{example}-python" / "swarm_extension.pyi").read_text() == stub
