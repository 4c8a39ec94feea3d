"""A failing guard rejects only its own event, and every write by an agent reaches the guards."""

import re
from pathlib import Path

import pytest

from swarmlet.extensions.tool_events import index_by_tool_name
from swarmlet.server import registry
from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.durable.graphs import build_task_node, create_workflow, trigger_workflow
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_error
from tests.extensions.support import build_bundle, post_task
from tests.harness import create_unique_name, wait_until
from tests.slack.mock import BOT
from tests.swarm.changes.support import Remote
from tests.worker.git.support import approve_change
from tests.worker.support import read_transcript, run_worker

pytestmark = pytest.mark.slow

PRODUCTION_GUARD = """
  api.on("pre.task.create", async (event, ctx) => {
    if (event.options.tags![0].length && !(await ctx.swarm.task_list({ limit: 1 })).success) return;
    if (event.description.includes("prod")) return block("Not in production");
  });
  api.on("pre.task.create", () => modify({ priority: 7 }), { onError: "continue" });
"""
FAILS_UNTIL_REPAIRED = """
  api.on("pre.task.create", async (event, ctx) => {
    if (event.origin === "rest" || event.description.includes("valid") || await ctx.state.get("repaired")) return;
    await ctx.state.incr(event.origin);
    throw new Error("Broken");
  });
"""


def repair_guard(extension):
    path = f"/api/kv/_/task:agent:ext:{extension.name}/ext:{extension.name}:repaired"
    extension.operator.request_json("PUT", path, {"value": True})


def find_tasks(operator, **filters):
    return operator.request_json("GET", "/api/tasks", params=filters)["tasks"]


def test_failures_neither_open_a_guard_nor_reject_valid_tasks(operator, install):
    extension = install(PRODUCTION_GUARD).enable()
    assert post_task(operator, "read", tags=["a"]).json()["priority"] == 7

    errors = [post_task(operator, "drop prod").json() for _ in range(7)]

    assert {(error["code"], error["extension"]["name"]) for error in errors} == {("guard_failed", extension.name)}
    assert extension.get_record()["status"] == "auto-disabled"
    assert post_task(operator, "drop prod", tags=["a"]).json()["code"] == "blocked"
    assert post_task(operator, "read", tags=["a"]).json()["priority"] == 50
    assert extension.get_record()["status"] == "auto-disabled"
    assert len(wait_until(lambda: find_tasks(operator, search=extension.name))) == 1
    extension.post("disable")
    assert post_task(operator, "drop prod").status_code == 201


def test_version_activated_while_auto_disabled_replaces_the_guard(operator, install):
    extension = install(PRODUCTION_GUARD).enable()
    for _ in range(5):
        post_task(operator, "untagged")
    corrected = build_bundle('api.on("pre.task.create", (event) => block(event.description));', extension.name)
    operator.request_json("POST", "/api/extensions/install", corrected)

    extension.post("activate-version", version=2)

    assert post_task(operator, "untagged").json()["code"] == "blocked"


def test_tool_guard_that_throws_rejects_only_that_call(worker, install):
    install('api.on("pre.tool.call", ({ args }) => { if (args.key === "bad") throw new Error("Broken"); });').enable()
    assert worker.call_tool_expecting_error("kv-set", key="bad", value=1)["code"] == "guard_failed"
    assert worker.call_tool("kv-set", key="good", value=1)["entry"]["value"] == 1


def test_guard_fails_if_it_uses_the_data_of_a_rejected_call_without_checking_it(operator, install):
    extension = install("""
      api.on("pre.task.create", async ({ description }, ctx) => {
        const result = await ctx.swarm.db_query({ sql: "SELECT missing_column" });
        if (description === "unread" || (description === "checked" && !result.success)) return;
        if ((result.data.rows ?? []).length > 0) return block("Over the quota.");
      });
    """).enable()
    assert [post_task(operator, text).status_code for text in ("unread", "checked")] == [201, 201]
    assert post_task(operator, "unchecked").json()["code"] == "guard_failed"
    assert "`missing_column`" in wait_until(lambda: extension.get_record().get("lastError"))


def test_follow_up_firing_and_resume_are_retried_after_a_guard_failure(operator, worker, install):
    extension = install(FAILS_UNTIL_REPAIRED).enable()
    finished, stalled = (post_task(operator, "work", agentId=worker.id).json()["id"] for _ in range(2))
    worker.call_tool("store-progress", taskId=finished, status="completed")
    worker.call_tool("store-progress", taskId=stalled, progress="half")
    error = worker.request("POST", f"/api/tasks/{stalled}/supersede", {"reason": "context_limits"}).json()
    assert error["code"] == "guard_failed"
    name = create_unique_name("once")
    operator.request_json(
        "POST", "/api/schedules", {"name": name, "taskTemplate": name, "scheduleType": "one_time", "delayMs": 1}
    )
    wait_until(lambda: all((extension.get_state(origin) or 0) >= 2 for origin in ("followUp", "schedule", "resume")))

    repair_guard(extension)

    assert len(wait_until(lambda: operator.list_follow_ups(finished))) == 1
    for filters in ({"parentTaskId": stalled}, {"search": name}):
        assert len(wait_until(lambda filters=filters: find_tasks(operator, **filters))) == 1


def test_scheduled_script_and_workflow_node_are_retried_after_a_guard_failure(operator, lead, install):
    name = create_unique_name("scheduled")
    source = build_durable_source(
        f'await ctx.swarm.kv_incr({{ key: "{name}" }}); await ctx.swarm.task_send({{ task: "{name}" }});'
    )
    lead.call_tool("script-upsert", name=name, scope="global", source=source)
    extension = install(FAILS_UNTIL_REPAIRED).enable()
    lead.call_tool("create-schedule", name=name, scriptName=name, scheduleType="one_time", delayMs=1)
    workflow_run = trigger_workflow(lead, create_workflow(lead, build_task_node("node")))
    wait_until(lambda: all((extension.get_state(origin) or 0) >= 2 for origin in ("mcp", "workflow")))

    repair_guard(extension)

    assert workflow_run.wait_for_step("node")["taskId"]
    assert len(wait_until(lambda: find_tasks(operator, search=name))) == 1
    assert get_counter(lead, name) == 1


def test_durable_run_sends_a_request_once_after_a_guard_failure(operator, worker, install):
    install("""
      api.on("pre.tool.call", async ({ tool }, ctx) => {
        if (tool === "fetch" && await ctx.state.incr(tool) === 1) throw new Error("Transient");
      });
    """).enable()
    with MockHttpServer() as remote:
        operator.call_tool(
            "credential-bindings",
            action="upsert",
            configKey="UNUSED",
            allowedHosts=[remote.host],
            headerTemplate="X-Unused: [REDACTED:UNUSED]",
        )
        run = DurableRun(
            worker, 'return (await fetch(args, { method: "POST" })).status;', remote.set_responses("/", MockResponse())
        )
        assert (run.wait_for_output(), remote.count_requests("/")) == (200, 1)


def test_slack_message_is_retried_without_blocking_its_thread_after_a_guard_failure(server, operator, install):
    extension, channel, text = (
        install(FAILS_UNTIL_REPAIRED).enable(),
        create_unique_name("C"),
        create_unique_name("request"),
    )
    first = server.slack.send_message(channel, f"<@{BOT}> {text} first")
    server.slack.send_message(channel, f"<@{BOT}> {text} valid", thread_ts=first["ts"])
    wait_until(lambda: find_tasks(operator, search=f"{text} valid"))
    assert not find_tasks(operator, search=f"{text} first")

    repair_guard(extension)

    assert len(wait_until(lambda: find_tasks(operator, search=f"{text} first"))) == 1


@pytest.mark.parametrize("user_agent", ["swarmlet-worker", "curl"])
def test_rest_calls_are_guarded_whatever_the_user_agent(operator, worker, install, user_agent):
    path = f"/api/tasks/{post_task(operator, 'work', agentId=worker.id).json()['id']}"
    install('api.on("pre.tool.call", ({ tool }) => block(tool));').enable()
    for tool, request in {
        "my-agent-info": ("GET", "/api/me"),
        "get-task-details": ("GET", path),
        "poll-task": ("GET", "/api/poll"),
        "pause-task": ("POST", f"{path}/pause"),
        "supersede-task": ("POST", f"{path}/supersede", {"reason": "manual_supersede"}),
    }.items():
        error = worker.request(*request, headers={"User-Agent": user_agent}).json()
        assert (error["code"], error["error"]) == ("blocked", tool)
    assert operator.request_json("GET", path)["status"] == "pending"


@pytest.mark.parametrize(
    "statement",
    [
        "await ctx.fs.writeFile(`/tmp/../afs/${args.directory}/file`, 'changed')",
        "await ctx.fs.appendFile(`other/../${args.directory}/file`, 'changed')",
        "await ctx.fs.mv(`${args.directory}/file`, '/tmp/moved')",
        "await ctx.sh(`cd ${args.directory} && echo changed > file`)",
        "await ctx.sh(`sed -i s/original/changed/ ${args.directory}/file`)",
        "await ctx.sh(`rm -rf ${args.directory}`)",
        "await ctx.fs.rm('/', { recursive: true })",
        "await ctx.fs.writeFile(`/tmp/afs/${args.directory}/file`, 'x');"
        "await ctx.fs.cp('/tmp', '/', { recursive: true })",
    ],
)
@pytest.mark.one_database
def test_guard_on_a_path_prefix_stops_every_write_to_the_drive(operator, worker, install, statement):
    arguments = {"directory": create_unique_name("protected")}
    operator.evaluate_script("await ctx.fs.writeFile(`${args.directory}/file`, 'original')", arguments)
    install("""
      api.on("pre.tool.call", ({ args }) => {
        if ([args.path, args.source].some((path) => path?.startsWith("/afs/protected"))) return block("Read-only");
      });
    """).enable()

    worker.run_script(statement, arguments)

    assert worker.evaluate_script("return await ctx.fs.readFile(`${args.directory}/file`)", arguments) == "original"


def test_guard_can_modify_a_file_write_and_sees_outside_writes_but_not_scratch(server, worker, install):
    extension = install("""
      api.on("pre.tool.call", ({ tool, args }, ctx) => {
        ctx.log.info(tool);
        if (tool === "write-file") return modify({ args: { ...args, text: "modified" } });
        if (tool === "fetch") return block("No outside writes");
      });
      api.on("post.tool.call", () => {});
    """).enable()
    body = """
      for (const path of args.paths) await ctx.fs.writeFile(path, "original");
      const error = await fetch(args.url, { method: "POST" }).catch((error) => error.message);
      return [error, ...await Promise.all(args.paths.map(ctx.fs.readFile))];
    """
    arguments = {"paths": ["/tmp/file", create_unique_name("file")], "url": f"{server.url}/health"}
    error, *contents = worker.evaluate_script(body, arguments)
    assert ("No outside writes" in error, contents) == (True, ["original", "modified"])
    assert extension.wait_for_log_lines(3) == ["script-run", "write-file", "fetch"]


def test_guard_sees_each_durable_step_once(operator, worker, install):
    extension = install("""
      api.on("pre.tool.call", ({ tool }, ctx) => {
        if (tool !== "get-script-run") ctx.log.info(tool);
        if (tool === "agent-task") return block("No tasks");
      });
      api.on("post.tool.call", () => {});
    """).enable()
    source = """export default async function (args, ctx) {
      await ctx.step.sleep("pause", { ms: 1 });
      const { result } = await ctx.step.swarmScript("script", { source: "export default () => 42" });
      return [result, await ctx.step.agentTask("task", { task: "work" }).catch(() => "blocked")];
    }"""
    path = f"/api/script-runs/{worker.request_json('POST', '/api/script-runs', {'source': source})['id']}"
    wait_until(lambda: operator.request_json("GET", path)["run"]["status"] != "running")
    assert operator.request_json("GET", path)["run"]["output"] == [42, "blocked"]
    assert extension.wait_for_log_lines(5) == ["launch-script-run", "sleep", "swarm-script", "script-run", "agent-task"]


def test_worker_program_makes_only_the_calls_of_the_documented_allow_list(server, worker, install, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/extensions.md").read_text()
    allowed = re.findall(r"`([a-z-]+)`", manual.partition("An allow-list must include")[2].partition("\n\n")[0])
    extension = install(f'api.on("pre.tool.call", (e) => {allowed}.includes(e.tool) ? undefined : block(e.tool));')
    extension.enable()
    with (
        Remote(server, tmp_path, prChecks=["true"]) as remote,
        run_worker(server, worker, tmp_path / "work") as program,
    ):
        commands = 'echo line; touch file; echo done > "$TASK_OUTPUT_FILE"'
        task_id = program.send_task(f"run: {commands}", priority=100, vcsRepo=remote.name)
        assert server.operator.request_json("GET", f"/api/tasks/{task_id}/wait")["status"] == "completed"
        assert approve_change(server, task_id)["mergeStatus"] == "merged"
    assert [run["subject"] for run in extension.list_runs() if run["action"] != "continue"] == []


def test_worker_protocol_is_exempt_from_guards_only_with_the_agents_own_token(server, worker, install):
    install('api.on("pre.tool.call", () => block("No"));').enable()
    token = worker.request_json("POST", "/api/harness-token")["token"]
    method, path = index_by_tool_name(registry)["declare-steer-modes"].routes[0].split()
    body = {"steerModes": ["queue"]}

    response = server.http.request(method, server.url + path, json=body, headers={"Authorization": f"Bearer {token}"})

    assert_error(response.json(), "blocked")
    assert worker.request(method, path, body).status_code == 204
    assert_error(worker.request("POST", "/api/tasks", {"task": "work"}).json(), "blocked")


def test_worker_program_finishes_its_task_when_a_guard_blocks_task_reads(server, worker, install, tmp_path):
    install('api.on("pre.tool.call", (e) => e.tool === "get-task-details" ? block("No") : undefined);').enable()
    with run_worker(server, worker, tmp_path / "work") as program:
        task_id = program.send_task('run: echo done > "$TASK_OUTPUT_FILE"', priority=100)
        assert server.operator.request_json("GET", f"/api/tasks/{task_id}/wait")["status"] == "completed"


def test_worker_program_keeps_its_result_and_transcript_after_a_transient_guard_failure(
    server, worker, install, tmp_path
):
    install("""
      api.on("pre.tool.call", async ({ tool }, ctx) => {
        if (tool.startsWith("store-") && await ctx.state.incr(tool) === 1) throw new Error("Transient");
      });
    """).enable()
    with run_worker(server, worker, tmp_path / "work") as program:
        task = program.run_task('run: echo line; echo done > "$TASK_OUTPUT_FILE"', priority=100)
    assert (task["status"], task.get("output", "").strip()) == ("completed", "done")
    assert "line" in "".join(read_transcript(server, task["id"]))


def test_lead_cannot_change_an_extensions_state(operator, lead, install):
    extension = install('api.on("pre.task.create", async (_, ctx) => { await ctx.state.incr("count"); });').enable()
    post_task(operator, "work")
    agent_id, script_name = f"ext:{extension.name}", create_unique_name("reset")
    entry = {"namespace": f"task:agent:{agent_id}", "key": f"{agent_id}:count"}
    lead.call_tool("script-upsert", name=script_name, source=build_durable_source("return 1;"))

    for tool, arguments in {"kv-set": {"value": 0}, "kv-incr": {"by": -1}, "kv-delete": {}}.items():
        assert_error(lead.call_tool_expecting_error(tool, **entry, **arguments), "forbidden", agent_id)
    response = lead.request("POST", f"/api/scripts/{script_name}/apis", {"agentId": agent_id})

    assert_error(response.json(), "forbidden", agent_id)
    assert lead.call_tool("kv-get", **entry)["entry"]["value"] >= 1


@pytest.mark.parametrize("event", ["pre.tool.call", "pre.task.create"])
def test_guard_sees_a_leads_script_in_the_extensions_own_schedule(operator, lead, install, event):
    name = create_unique_name("scheduled")
    source = build_durable_source("return (await ctx.swarm.task_send({ task: 'drop prod' })).data.code;")
    lead.call_tool("script-upsert", name=name, scope="global", source=source)
    install(f"""
      api.on("{event}", (event) => JSON.stringify(event).includes("drop prod") ? block("No") : undefined);
      api.on("pre.task.create", async (event, {{ swarm }}) => {{
        await swarm.schedule_create({{ name: "{name}", intervalMs: 1e9, scriptName: "{name}" }});
      }});
    """).enable()
    post_task(operator, "create the schedule")

    lead.call_tool("run-schedule-now", name=name, waitMs=30_000)

    (run,) = operator.request_json("GET", "/api/script-runs", params={"scriptName": name})["runs"]
    assert operator.request_json("GET", f"/api/script-runs/{run['id']}")["run"]["output"] == "blocked"


def test_operations_have_distinct_tool_names():
    assert len(index_by_tool_name(registry)) == len(registry.all_operations)
