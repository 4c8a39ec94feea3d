import hmac
import json

import pytest

from tests.durable.graphs import build_task_node, create_workflow, trigger_workflow
from tests.durable.support import DurableRun, build_durable_source
from tests.errors import assert_names
from tests.extensions.support import post_task
from tests.harness import create_unique_name, wait_until
from tests.slack.mock import generate_slack_id
from tests.slack.support import Channel

pytestmark = pytest.mark.slow


def get_task(client, task_id):
    return client.request_json("GET", f"/api/tasks/{task_id}")


def start_task(operator, worker, text):
    task_id = post_task(operator, text, agentId=worker.id).json()["id"]
    assert worker.request_json("GET", "/api/poll")["trigger"]["taskId"] == task_id
    return task_id


def test_changes_apply_in_priority_order_and_invalid_changes_are_ignored(operator, install):
    extension = install(
        """
      api.on("pre.task.create", (e) => modify({ description: `${e.description} at ${e.options.priority}` }));
      api.on("pre.task.create", () => modify({ priority: 70, key: "mine/" }), { priority: 1 });
      api.on("pre.task.create", (e) => { e.description = e.options.vcsAuthor ?? "edited"; }, { priority: 2 });
      api.on("pre.task.create", () => modify({ tags: ["void"], priority: 101 }), { priority: 3, onError });
      api.on("pre.task.create", () => modify({ agentId: "nobody" }), { priority: 4, onError });
      api.on("pre.task.create", () => null as any, { priority: 5, onError });
    """,
        before='const onError = "continue";',
    ).enable()
    task = post_task(operator, "work").json()
    assert (task["task"], task["priority"], task["tags"], task["key"]) == ("work at 70", 70, [], "shared/")
    runs = [run for run in extension.list_runs() if run["eventId"] == task["id"]]
    assert [run["action"] for run in runs] == ["modify", "continue", "error", "error", "error", "modify"]
    assert (runs[0]["changes"], runs[0]["logs"][0]["level"]) == ({"priority": 70}, "warn")


def test_invalid_reference_fails_the_handler_unless_the_caller_requested_it(operator, install):
    cancelled = post_task(operator, "x").json()["id"]
    operator.request_json("POST", f"/api/tasks/{cancelled}/cancel")
    extension = install(
        'api.on("pre.task.create", (event) => modify(JSON.parse(event.description)), { onError: "continue" });'
    ).enable()
    extension_agent_id = f"ext:{extension.name}"
    for changes, status in (
        ({"dependsOn": [cancelled]}, 409),
        ({"agentId": extension_agent_id}, 400),
        ({"offeredTo": extension_agent_id}, 400),
    ):
        text = json.dumps(changes | {"priority": 1})
        assert post_task(operator, text).json()["priority"] == 50
        assert post_task(operator, text, **changes).status_code == status
    assert [run["action"] for run in extension.list_runs()] == ["error", "modify"] * 3


def test_tool_event_fires_once_on_each_surface_but_not_for_the_operator(operator, worker, install):
    extension = install("""
      api.on("pre.tool.call", ({ tool, args, requestInfo }, ctx) => {
        if (!tool.startsWith("kv-") && tool !== "poll-task") return;
        ctx.log.info(`pre ${tool} ${requestInfo.callOrigin} ${args.key}`);
        if (args.key === "no") return block("Not that key");
        if (tool === "kv-set") return modify({ args: { ...args, value: "changed" } });
      });
      api.on("post.tool.call", async ({ tool, args, result }, ctx) => {
        if (!tool.startsWith("kv-")) return;
        ctx.log.info(`post ${tool} ${args.key} ${result.ok} ${result.data?.value}`);
        await ctx.swarm.kv_set({ key: "own", value: 1 });
      });
    """).enable()
    assert worker.call_tool("kv-set", key="a", value=1)["entry"]["value"] == "changed"
    worker.request_json("PUT", "/api/kv/b", {"value": 1})
    assert worker.evaluate_script('return (await ctx.swarm.kv_get({ key: "a" })).data.value') == "changed"
    assert worker.request("GET", "/api/kv/no").status_code == 422
    worker.request_json("GET", "/api/poll")
    assert operator.request_json("PUT", "/api/kv/no", {"value": 1})["value"] == 1
    assert sorted(extension.wait_for_log_lines(8)) == [
        "post kv-get a true changed",
        "post kv-set a true changed",
        "post kv-set b true changed",
        "pre kv-get rest no",
        "pre kv-get script-sdk a",
        "pre kv-set mcp a",
        "pre kv-set rest b",
        "pre poll-task rest undefined",
    ]
    assert not any("logs" in run for run in worker.request_json("GET", f"{extension.path}/runs")["runs"])


def test_tool_event_fires_once_from_a_nested_script_and_a_replayed_run(worker, install):
    extension = install("""
      for (const name of ["pre.tool.call", "post.tool.call"] as const) {
        api.on(name, ({ tool, args, requestInfo }, ctx) => {
          if (tool === "kv-incr") ctx.log.info(`${name} ${args.key} ${requestInfo.callOrigin} ${requestInfo.agentId}`);
        });
      }
    """).enable()
    inner = build_durable_source("await ctx.swarm.kv_incr(args);")
    worker.evaluate_script('await ctx.swarm.script_run({ source: args, args: { key: "nested" } });', inner)
    body = """await ctx.swarm.kv_incr({ key: "bare" });
      await ctx.step.swarmScript("inner", { source: args, args: { key: "step" } });
      await ctx.step.agentTask("wait");"""
    run = DurableRun(worker, body, inner)
    run.finish_task("wait")
    run.wait_for_output()
    keys = "bare", "nested", "step"
    expected = [f"{when}.tool.call {key} script-sdk {worker.id}" for when in ("post", "pre") for key in keys]
    assert sorted(extension.wait_for_log_lines(6)) == expected


def test_post_events_are_ordered_and_follow_ups_and_resumes_can_be_blocked(operator, worker, install):
    # A new follow-up would join an earlier test's unclaimed one, and emit no `post.task.created`.
    for follow_up in operator.request_json("GET", "/api/tasks?taskType=follow-up&status=pending")["tasks"]:
        operator.request_json("POST", f"/api/tasks/{follow_up['id']}/cancel")
    extension = install("""
      for (const name of ["created", "progress", "completed", "failed", "cancelled", "superseded"] as const) {
        api.on(`post.task.${name}`, async (e: any, ctx) => {
          if (name === "created") await new Promise((done) => setTimeout(done, 50));
          ctx.log.info(`${e.task.task}: ${name} ${e.output ?? e.progress ?? e.failureReason ?? ""}`.trim());
        });
      }
      api.on("pre.task.followUp", (e) => e.status === "failed" ? block("no") : modify({ description: "Review" }));
      api.on("pre.task.create", (e) => e.origin === "resume" && e.description === "B" ? block("Once") : undefined);
    """).enable()
    first = start_task(operator, worker, "A")
    worker.call_tool("store-progress", taskId=first, progress="half")
    worker.call_tool("store-progress", taskId=first, status="completed", output="done")
    for text in "BC":
        ended = worker.request_json(
            "POST", f"/api/tasks/{start_task(operator, worker, text)}/supersede", {"reason": "context_limits"}
        )
    operator.request_json("POST", f"/api/tasks/{ended['resumeTaskId']}/cancel")
    lines = extension.wait_for_log_lines(10)
    assert [line for line in lines if line[0] == "A"] == ["A: created", "A: progress half", "A: completed done"]
    assert {"B: failed Once", "C: superseded", "C: cancelled", "Review: created"} <= set(lines)
    follow_ups = sorted(run["action"] for run in extension.list_runs() if run["event"] == "pre.task.followUp")
    assert follow_ups == ["block", "modify"]


def test_extension_can_modify_slack_routing_and_stall_remediation(server, operator, worker, other, install):
    extension = install(
        """
      api.on("post.slack.message", (e, ctx) => ctx.log.info(e.text));
      api.on("pre.slack.route", (e, ctx) =>
        e.text === "spam" ? block("Spam") : modify({ target: { kind: "agent", agentId: ctx.config.agent } }));
      api.on("pre.heartbeat.remediate", (e) => modify({ proposedAction: e.taskAgeMs > 0 ? "fail" : "record" }));
    """,
        config={"agent": other.id},
    ).enable()
    stalled, talk = start_task(operator, worker, "Stalls"), Channel(server, generate_slack_id("C"))
    talk.send_message("spam")
    talk.send_message("No mention")
    assert sorted(extension.wait_for_log_lines(2)) == ["No mention", "spam"]
    assert wait_until(lambda: get_task(operator, stalled).get("finishedAt"))
    assert get_task(operator, stalled)["status"] == "failed"
    assert [(task["task"], task["agentId"]) for task in wait_until(talk.list_tasks)] == [("No mention", other.id)]


def test_ctx_stores_state_and_a_handler_can_call_the_swarm_reentrantly(operator, install):
    extension = install("""
      let seen = 0;
      api.on("pre.task.create", async (e, ctx) => {
        await ctx.state.set("n", 40);
        const n = await ctx.state.incr("n", 2);
        await ctx.state.del("n");
        const sent = await ctx.swarm.task_send({ task: "From a hook" });
        await ctx.swarm.task_cancel({ taskId: sent.data.task.id });
        const facts = [++seen, n, await ctx.state.get("n"), sent.data.task.creatorAgentId, ctx.signal.aborted];
        return modify({ description: JSON.stringify(facts) });
      });
    """).enable()
    texts = [json.loads(post_task(operator, "x").json()["task"]) for _ in range(2)]
    assert texts == [[count, 42, None, f"ext:{extension.name}", False] for count in (1, 2)]


def test_two_extensions_that_trigger_each_other_are_stopped(operator, install):
    text = create_unique_name("ping")
    echo = f'api.on("pre.task.create", async (_, ctx) => {{ await ctx.swarm.task_send({{ task: "{text}" }}); }});'
    first = install(echo).enable()
    second = install(echo.replace("pre.task.create", "post.task.created")).enable()
    post_task(operator, "Start")
    assert "after 8 causes" in first.wait_for_log_lines(1)[0]
    assert f"{first.name} on pre.task.create → {second.name} on post.task.created" in second.wait_for_log_lines(1)[0]


def test_hook_that_fires_a_schedule_or_a_workflow_that_calls_it_is_stopped(operator, worker, install):
    schedule = worker.call_tool(
        "create-schedule", name=create_unique_name("schedule"), intervalMs=10**9, taskTemplate="Fired"
    )
    workflow = create_workflow(worker, build_task_node("work", "Triggered"))
    extension = install(f"""
      api.on("pre.task.create", async ({{ description }}, ctx) => {{
        if (description === "Fired") await ctx.swarm.schedule_runNow({{ id: "{schedule["schedule"]["id"]}" }});
        if (description === "Triggered") await ctx.swarm.workflow_trigger({{ id: "{workflow["id"]}" }});
      }});
    """).enable()
    post_task(operator, "Fired")
    post_task(operator, "Triggered")
    for line, method in zip(extension.wait_for_log_lines(2), ("schedule_runNow", "workflow_trigger"), strict=True):
        assert_names(line, method, 8)


def test_durable_run_inherits_the_causes_of_its_launch(operator, install):
    text = create_unique_name("chained")
    source = f"export default (_: unknown, ctx: any) => ctx.swarm.task_send({{ task: '{text}' }});"
    extension = install(f"""
      api.on("post.task.created", async (e, ctx) => {{
        if (e.task.task === "Launch") await ctx.swarm.script_launchRun({{ source: "{source}" }});
      }});
    """).enable()
    post_task(operator, "Launch")
    (created_task,) = wait_until(lambda: operator.request_json("GET", "/api/tasks", params={"search": text})["tasks"])
    assert operator.request_json("GET", f"/api/tasks/{created_task['id']}")["causes"] == [
        f"{extension.name} on post.task.created"
    ]


def test_backtest_and_shadow_mode_report_decisions_without_side_effects(operator, lead, install):
    for text in ("T-1 fix", "no ticket", "T-2 urgent", "none either"):
        post_task(operator, text)
    key = create_unique_name("key")
    extension = install(f"""
      api.on("pre.task.create", async (e, ctx) => {{
        await ctx.swarm.kv_set({{ namespace: "shared", key: "{key}", value: 1 }});
        if ((await ctx.swarm.extension_backtest({{ id: ctx.event.extension.id }})).status !== 403) throw new Error();
        const count = await ctx.state.incr("count");
        if (!e.description.includes("T-")) return block(`Number ${{count}}`);
        if (e.description.includes("urgent")) return modify({{ priority: 99 }});
      }});
    """)
    backtest = lead.call_tool("extension-backtest", id=extension.name, limit=4)
    assert [backtest[name] for name in ("events", "blocked", "modified", "errors")] == [4, 2, 1, 0]
    assert (backtest["samples"][0]["subject"], backtest["samples"][0]["message"]) == ("no ticket", "Number 2")
    assert extension.list_runs() == []

    extension.enable(mode="shadow")
    assert post_task(operator, "still none").status_code == 201
    assert [(run["action"], run["shadow"]) for run in wait_until(extension.list_runs)] == [("block", True)]
    assert extension.get_state("count") is None
    assert operator.request("GET", f"/api/kv/_/shared/{key}").status_code == 404


def test_schedules_workflows_and_webhooks_have_their_origins_and_fail_when_blocked(server, worker, install):
    extension = install('api.on("pre.task.create", (e) => block(`Not from ${e.origin}`));').enable()
    schedule = worker.call_tool(
        "create-schedule", name=create_unique_name("schedule"), delayMs=20, taskTemplate="Sweep."
    )["schedule"]
    secret = create_unique_name("secret")
    workflow = create_workflow(worker, build_task_node("work"), triggers=[{"type": "webhook", "hmacSecret": secret}])
    signed = {"X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), b"{}", "sha256").hex()}
    run_ids = [
        wait_until(lambda: worker.request_json("GET", f"/api/schedules/{schedule['id']}/runs")["runs"])[0]["id"],
        trigger_workflow(worker, workflow).id,
        server.http.post(f"{server.url}/api/webhooks/{workflow['id']}", content=b"{}", headers=signed).json()["runId"],
    ]

    def get_failed_runs():
        results = [worker.request_json("GET", f"/api/script-runs/{run_id}")["run"] for run_id in run_ids]
        return all(run["status"] == "failed" for run in results) and results

    for origin, run in zip(("schedule", "workflow", "webhook"), wait_until(get_failed_runs), strict=True):
        assert f"Not from {origin}" in json.dumps(run)
        assert f"Not from {origin}" in [entry["message"] for entry in extension.list_runs()]


def test_dry_run_passes_its_writes_to_pre_hooks_without_side_effects(worker, install):
    extension = install("""
      api.on("pre.task.create", async (_, ctx) => {
        await ctx.state.incr("count");
        await ctx.swarm.kv_set({ key: "hook", value: 1 });
        return block(`Dry: ${ctx.event.dryRun}`);
      });
      api.on("post.tool.call", (e, ctx) => e.tool === "kv-set" && ctx.state.incr("count"));
    """).enable()
    body = (
        'await ctx.swarm.kv_set({ key: "k", value: 1 }); return (await ctx.swarm.task_send({ task: "x" })).data.error'
    )
    assert worker.evaluate_script(body, dryRun=True) == "Dry: true"
    assert extension.operator.request_json("GET", f"/api/kv/_/task:agent:ext:{extension.name}")["entries"] == []
    assert "pre.task.create" not in [run["event"] for run in extension.list_runs()]


def test_agent_id_from_a_handler_overrides_offer_default_and_capacity(operator, worker, other, install):
    install('api.on("pre.task.create", (event) => modify(JSON.parse(event.description)));').enable()
    active_task_id = start_task(operator, worker, "{}")

    def offer_task(changes):
        task = post_task(operator, json.dumps(changes), agentId=worker.id, offerMode=True).json()
        return task["status"], task.get("offeredTo")

    assert offer_task({"priority": 1}) == ("offered", worker.id)
    assert offer_task({"agentId": other.id}) == ("offered", other.id)
    assert offer_task({"agentId": None}) == ("unassigned", None)
    assert offer_task({"agentId": other.id, "offeredTo": worker.id}) == ("offered", worker.id)
    assert post_task(operator, json.dumps({"agentId": other.id}), offeredTo=worker.id).json()["offeredTo"] == other.id

    to_pool = json.dumps({"agentId": None})
    assert post_task(operator, to_pool).json()["agentId"] is None
    assert other.call_tool("send-task", task=to_pool, parentTaskId=active_task_id)["task"]["agentId"] is None
    assert other.call_tool("send-task", task=json.dumps({"agentId": worker.id}))["task"]["agentId"] == worker.id


def test_a_skipped_task_emits_its_event_with_the_reason(install, operator, worker):
    extension = install('api.on("post.task.skipped", (event, ctx) => ctx.log.info(event.failureReason));').enable()
    task = operator.request_json("POST", "/api/tasks", {"task": "Answer.", "agentId": worker.id})
    worker.call_tool("store-progress", taskId=task["id"], status="skipped", failureReason="Not for me.")
    assert extension.wait_for_log_lines(1) == ["Not for me."]
