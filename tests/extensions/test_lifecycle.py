import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.durable.graphs import WorkflowRun, build_task_node
from tests.durable.support import build_durable_source
from tests.errors import assert_error, assert_names
from tests.extensions.support import InstalledExtension, build_bundle, post_task
from tests.harness import Server, create_unique_name, wait_until

pytestmark = pytest.mark.slow

CONFIG = (
    'import { z } from "zod"; export const config = z.object({ word: z.string(), apiToken: z.string().optional() });'
)
REQUIRE_WORD_HOOK = """api.on("pre.task.create", (event, ctx) => {
  ctx.log.debug("token", ctx.config.apiToken);
  if (!event.description.includes(ctx.config.word)) return block(`Say ${ctx.config.word}`);
});"""


def list_extension_processes(server):
    return server.find_children("extension.js")


def test_lead_installs_and_only_the_operator_enables(server, operator, lead, worker):
    bundle = build_bundle(REQUIRE_WORD_HOOK, before=CONFIG) | {"config": {"word": "please"}}
    assert worker.call_tool_expecting_error("extension-install", **bundle)["message"].startswith("Forbidden")
    assert worker.evaluate_script("return (await ctx.swarm.extension_install(args)).status", bundle) == 403
    stored = lead.call_tool("extension-install", **bundle)
    path = f"/api/extensions/{stored['id']}"
    assert (stored["version"], stored["enabled"], stored["contentDeduped"]) == (1, False, False)
    assert post_task(operator, "do it").status_code == 201
    assert lead.request("POST", f"{path}/enable").status_code == 403
    operator.request_json("POST", f"{path}/enable")

    blocked = post_task(operator, "do it")
    assert (blocked.status_code, blocked.json()["error"]) == (422, "Say please")
    assert blocked.json()["extension"] == {"id": stored["id"], "name": stored["name"]}
    assert worker.call_tool_expecting_error("send-task", task="do it")["message"] == "Say please"
    assert post_task(operator, "please do it").status_code == 201
    assert [entry["id"] for entry in worker.call_tool("extension-list", enabledOnly=True)["extensions"]] == [
        stored["id"]
    ]
    assert lead.request("PATCH", path, {"config": {"word": "a"}}).status_code == 403
    assert lead.request("DELETE", path).status_code == 409
    assert len(list_extension_processes(server)) == 1

    operator.request_json("POST", f"{path}/disable")
    assert (list_extension_processes(server), post_task(operator, "do it").status_code) == ([], 201)
    assert lead.request_json("DELETE", path) == {"deleted": True}
    assert lead.request("GET", f"{path}/runs").status_code == 404


def test_invalid_bundle_is_rejected_with_its_cause(lead):
    valid_bundle = build_bundle("")
    cases = {
        "hooks.ts:4:8": build_bundle('api.on("pre.task.made", () => {});'),
        "descripton": build_bundle('api.on("pre.task.create", (event) => block(event.descripton));'),
        "swarm-sdk": build_bundle("", before='import type { SwarmSdk } from "swarm-sdk";'),
        "import() is not allowed": build_bundle('void import("zod");'),
        "config.word": build_bundle("", before=CONFIG) | {"config": {"word": 1}},
        "cannot block": build_bundle('api.on("post.task.created", () => {}, { onError: "block" });'),
        "Not ready": valid_bundle
        | {"files": {"hooks.ts": 'export default async () => { throw new Error("Not ready"); };'}},
        "`runtime`": valid_bundle | {"manifest": valid_bundle["manifest"] | {"runtime": "worker"}},
        "more.ts": valid_bundle | {"files": valid_bundle["files"] | {"more.ts": ""}},
    }
    for cause, bundle in cases.items():
        response = lead.request("POST", "/api/extensions/install", bundle)
        assert (response.status_code, response.json().get("error")) == (400, "extension_validation_failed"), cause
        assert cause in "".join(response.json()["diagnostics"])
    assert '"pre.tool.call": { event: ToolCallEvent' in lead.request("GET", "/api/extensions/type-defs").text


def test_version_switch_misses_no_event_and_a_load_failure_keeps_the_old_version(operator, lead, install):
    extension = install('api.on("pre.task.create", () => block("one"));').enable()
    second = build_bundle('api.on("pre.task.create", () => block("two"));', extension.name)
    assert [lead.call_tool("extension-install", **second)["contentDeduped"] for _ in range(2)] == [False, True]
    reasons = [post_task(operator, "x").json()["error"]]
    with ThreadPoolExecutor(1) as threads:
        swap = threads.submit(extension.post, "activate-version", version=2)
        while not swap.done():
            reasons.append(post_task(operator, "x").json()["error"])
    reasons.append(post_task(operator, "x").json()["error"])
    assert list(dict.fromkeys(reasons)) == ["one", "two"]

    InstalledExtension(operator, build_bundle("", extension.name, before=CONFIG), config={"word": "a"})
    operator.request_json("PATCH", extension.path, {"config": {}})
    assert operator.request("POST", f"{extension.path}/activate-version", {"version": 3}).status_code == 400
    assert extension.list_runs()[-1]["action"] == "load-error"
    assert (post_task(operator, "x").json()["error"], extension.get_record()["activeVersion"]) == ("two", 2)
    assert [entry["version"] for entry in lead.request_json("GET", f"{extension.path}/versions")["versions"]] == [
        3,
        2,
        1,
    ]


def test_config_secret_is_redacted_and_hidden_from_a_leads_backtest(server, operator, lead, install):
    secret = "s3cret-of-an-extension"
    extension = install(REQUIRE_WORD_HOOK, CONFIG, config={"word": "a", "apiToken": secret}).enable()
    redacted_config = json.loads(extension.get_record()["configJson"])
    assert redacted_config["apiToken"] == f"[REDACTED:{extension.name}.apiToken]"
    operator.request_json("PATCH", extension.path, {"config": redacted_config | {"word": "b"}})
    post_task(operator, "b")
    assert extension.wait_for_log_lines() == [f'token "{redacted_config["apiToken"]}"']
    assert not any(secret.encode() in path.read_bytes() for path in server.data.glob("swarmlet.db*"))

    length_handler = 'api.on("pre.task.create", (_, ctx) => block(`${ctx.config.apiToken.length}`));'
    lead.call_tool("extension-install", **build_bundle(length_handler, extension.name))
    for caller, expected_token in ((operator, secret), (lead, redacted_config["apiToken"])):
        backtest = caller.request_json("POST", f"{extension.path}/backtest", {"limit": 1})
        assert backtest["samples"][0]["message"] == str(len(expected_token))


def test_short_secret_is_redacted_in_its_extensions_output(operator, install):
    hooks = """api.on("pre.task.create", (event, ctx) => {
      ctx.log.info("apple", ctx.config);
      if (event.description === "throw") throw new Error(`Bad ${ctx.config.password}`);
      return block(`Not ${ctx.config.password}`);
    });"""
    extension = install(hooks, config={"password": "app"}).enable()
    redacted_value = f"[REDACTED:{extension.name}.password]"
    assert post_task(operator, "x").json()["error"] == f"Not {redacted_value}"
    post_task(operator, "throw")
    assert extension.get_record()["lastError"].endswith(f"Bad {redacted_value}")
    assert extension.wait_for_log_lines(2) == [f'apple {{"password":"{redacted_value}"}}'] * 2


def test_logged_changes_hold_no_short_secret_and_no_config_value(operator, lead, install):
    hooks = """
    api.on("pre.task.create", (_, ctx) => modify({ description: `Use ${ctx.config.password}` }));
    api.on("pre.tool.call", (event) => modify({ args: { ...event.args as object, description: "Seen" } }));
    """
    extension = install(hooks, config={"password": "app"}).enable()
    post_task(operator, "x")
    lead.call_tool("set-config", scope="agent", scopeId=lead.id, key="PIN", value="4711", isSecret=True)
    changes = [run["changes"] for run in extension.list_runs() if run["action"] == "modify"]
    assert changes == [{"description": f"Use [REDACTED:{extension.name}.password]"}, {"args": "(not kept)"}]


def test_disabling_an_extension_stops_the_resources_it_owns(operator, lead, install):
    name = create_unique_name("standing")
    lead.call_tool(
        "script-upsert",
        name=name,
        scope="global",
        source=build_durable_source('await ctx.swarm.kv_incr({ key: "n" });'),
    )
    hooks = """api.on("pre.task.create", async (_, { swarm, config: { name, source, definition } }) => {
      await swarm.schedule_create({ name, intervalMs: 1e9, scriptName: name });
      await swarm.workflow_create({ name, definition });
      return block((await swarm.script_launchRun({ source })).data.data.id);
    });"""
    config = {
        "name": name,
        "source": build_durable_source('await ctx.step.agentTask("a");'),
        "definition": {"nodes": [build_task_node("a")]},
    }
    extension = install(hooks, config=config).enable()
    run = WorkflowRun(operator, post_task(operator, "x").json()["error"])
    endpoint = operator.request_json("POST", f"/api/scripts/{name}/apis", {"agentId": f"ext:{extension.name}"})
    task_id = run.wait_for_step("a")["taskId"]

    stopped = set(extension.post("disable")["stopped"])
    assert stopped == {
        "1 durable run",
        f"the schedule `{name}`",
        f"the workflow `{name}`",
        f"the endpoint `{endpoint['id']}`",
    }
    assert (run.wait_for_end()["status"], operator.request_json("GET", f"/api/tasks/{task_id}")["status"]) == (
        "cancelled",
        "cancelled",
    )
    assert lead.call_tool_expecting_error("run-schedule-now", name=name)["code"] == "disabled"
    lead.call_tool("update-schedule", name=name, enabled=True)
    assert_names(
        lead.call_tool_expecting_error("run-schedule-now", name=name, waitMs=30_000)["message"],
        "Forbidden:",
        extension.name,
    )
    assert wait_until(lambda: lead.call_tool("get-tasks", search=name, mineOnly=True)["tasks"])


@pytest.mark.fault_injection
def test_post_event_is_redelivered_with_the_same_id_after_a_crash(database_url, tmp_path):
    hooks = """api.on("post.task.created", async (_, ctx) => {
      const delivery = await ctx.state.incr("deliveries");
      await ctx.state.set(`id${delivery}`, ctx.event.id);
      if (delivery === 1) await new Promise(() => {});
    });"""
    with Server(tmp_path, database=database_url, extension_timeout_seconds=60) as server:
        extension = InstalledExtension(server.operator, build_bundle(hooks)).enable()
        post_task(server.operator, "x")
        first = wait_until(lambda: extension.get_state("id1"))
        server.stop(signal.SIGKILL)
        server.start()
        assert wait_until(lambda: extension.get_state("id2")) == first
        assert wait_until(extension.list_runs)[0]["eventId"] == first
        assert extension.post("backtest")["events"] == 1


@pytest.mark.one_database
def test_examples_install_and_work_from_the_command_line(server, operator, worker, tmp_path):
    (tmp_path / "quota.json").write_text('\ufeff{"tasksPerDay": 1}\r\n', encoding="utf-8")
    for name in ("triage-by-keyword", "guard-tools", "daily-task-quota"):
        config = ["--config", tmp_path / "quota.json"] * (name == "daily-task-quota")
        for command in (["new", tmp_path / name, "--example", name], ["install", tmp_path / name, *config]):
            ended = server.run_command("extension", *command)
            assert ended.returncode == 0, ended.stderr
        operator.request_json("POST", f"/api/extensions/{name}/enable")
    task = worker.call_tool("send-task", task="An outage!", tags=["eu"])["task"]
    assert (task["priority"], task["tags"]) == (95, ["eu", "outage"])
    quota_error = worker.call_tool_expecting_error("send-task", task="Another")
    assert_error(quota_error, "blocked", 1)
    assert quota_error["extension"]["name"] == "daily-task-quota"
    assert_error(worker.call_tool_expecting_error("script-delete", name="any"), "blocked", "script-delete")
    assert '"priority": 95' in server.run_command("extension", "logs", "triage-by-keyword").stdout


def test_examples_in_the_docs_and_the_skill_install(lead):
    root = Path(__file__).parents[2]
    for page in ("docs/extensions.md", "src/swarmlet/swarm/skills/builtin/swarm-extensions.md"):
        (source,) = re.findall(r"```typescript\n(.*?)```", (root / page).read_text(), re.DOTALL)
        assert lead.call_tool("extension-install", **build_bundle("") | {"files": {"hooks.ts": source}})["version"] == 1


def test_event_is_resent_if_its_process_is_killed_externally(tmp_path):
    body = """api.on("pre.task.create", async (e, ctx) => {
      if (await ctx.state.incr("sends") === 1) for (;;);
      return block("no");
    });"""
    with Server(tmp_path, extension_timeout_seconds=30) as server, ThreadPoolExecutor(1) as thread:
        extension = InstalledExtension(server.operator, build_bundle(body)).enable()
        waiting = thread.submit(post_task, server.operator, "work")
        wait_until(lambda: extension.get_state("sends"))
        for process in list_extension_processes(server):
            process.kill()
        assert waiting.result().status_code == 422
        assert [run["action"] for run in extension.list_runs()] == ["block"]
