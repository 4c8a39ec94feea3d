"""Workflows, on each database."""

import hmac

import pytest

from tests.durable.graphs import (
    WorkflowRun,
    build_match_node,
    build_script_node,
    build_task_node,
    create_workflow,
    trigger_workflow,
)
from tests.durable.support import build_durable_source, get_counter
from tests.errors import assert_error, assert_names
from tests.harness import Server, create_unique_name, wait_until

pytestmark = pytest.mark.slow

ECHO = build_durable_source("return args;")
FLAKY = build_durable_source(
    """
    const attempts = (await ctx.swarm.kv_incr({ key: "attempts" })).data.value;
    if (attempts < args.needs) throw new Error(`try ${attempts} failed`);
    return attempts;
    """
)


@pytest.fixture
def server(each_server):
    return each_server


@pytest.fixture
def worker(worker):
    for name, source in (("echo", ECHO), ("flaky", FLAKY)):
        worker.call_tool("script-upsert", name=name, source=source)
    return worker


def test_values_flow_through_templates_and_ports(worker):
    args = {"n": "{{trigger.n}}", "text": "{{input.who}}: {{trigger.list}}{{trigger.absent}} {{trigger.raw}}"}
    workflow = create_workflow(
        worker,
        build_script_node("scan", args=args, next="big"),
        build_match_node("big", "scan.result.n", "gt", 5, next={"true": "fix", "false": "skip"}),
        build_task_node("fix", "Fix {{found.n}}.", inputs={"found": "scan.result"}),
        build_script_node("skip"),
        input={"who": "me"},
    )
    run = trigger_workflow(worker, workflow, n=7, list=[1], raw="{{run.id}}")
    task = worker.request_json("GET", f"/api/tasks/{run.wait_for_step('fix')['taskId']}")
    assert (task["task"], task["workflowRunId"], run.get_workflow_details()["run"]["status"]) == (
        "Fix 7.",
        run.id,
        "waiting",
    )
    run.finish_task("fix", '{"ok": true}')
    output = run.wait_for_output()
    assert output["scan"]["result"] == {"n": 7, "text": "me: [1] {{run.id}}"}
    assert {"stdout", "stderr", "truncated", "durationMs", "exitCode", "contentHash", "version"} < output["scan"].keys()
    assert output["fix"] == {"taskId": task["id"], "taskOutput": {"ok": True}}
    assert [step.get("nextPort") for step in run.get_workflow_details()["steps"]] == [None, "true", None]
    assert list(trigger_workflow(worker, workflow, n=1).wait_for_output()) == ["scan", "big", "skip"]


def test_branches_run_in_parallel_and_join_once(worker):
    both = {"a": "{{a.taskOutput}}", "b": "{{b.taskOutput}}"}
    workflow = create_workflow(
        worker,
        build_script_node("start", next=["a", "b"]),
        build_task_node("a", next="join"),
        build_task_node("b", next="join"),
        build_script_node("join", args=both, inputs={"a": "a", "b": "b"}),
    )
    run = trigger_workflow(worker, workflow)
    run.finish_task("b", "second")
    run.finish_task("a", "first")
    assert run.wait_for_output()["join"]["result"] == {"a": "first", "b": "second"}
    assert len(run.list_nodes()) == 4


def test_loop_repeats_until_its_condition_holds(worker):
    nodes = (
        build_script_node("count", "flaky", next="done"),
        build_match_node("done", "count.result", "eq", 3, next={"false": "count"}),
    )
    assert trigger_workflow(worker, create_workflow(worker, *nodes)).wait_for_output()["count"]["result"] == 3


def test_node_is_retried_and_a_failed_run_resumes_with_the_corrected_workflow(worker):
    retry = {"maxRetries": 2, "baseDelayMs": 5}
    workflow = create_workflow(
        worker,
        build_task_node("first", next="unstable"),
        build_script_node("unstable", "flaky", {"needs": 9}, retry=retry),
    )
    run = trigger_workflow(worker, workflow)
    run.finish_task("first")
    assert "try 3 failed" in run.wait_for_error()
    assert run.list_nodes() == [("first", "completed", 0), ("unstable", "failed", 2)]
    config = {"scriptName": "flaky", "args": {"needs": 2}}
    worker.call_tool("patch-workflow-node", id=workflow["id"], nodeId="unstable", config=config)
    worker.call_tool("retry-workflow-run", runId=run.id)
    assert (run.wait_for_output()["unstable"]["result"], get_counter(worker, "attempts")) == (3, 3)


@pytest.fixture
def keyless_server(database_url, tmp_path):
    """Without `openai_url`, each model needs an API key, and this server has none."""
    with Server(tmp_path, database=database_url, openai_url=None) as server:
        yield server


def test_run_continues_after_a_node_failure_if_configured(keyless_server):
    worker = keyless_server.add_agent()
    worker.call_tool("script-upsert", name="echo", source=ECHO)
    workflow = create_workflow(
        worker,
        {"id": "ask", "type": "raw-llm", "config": {"prompt": "?", "model": "claude-x", "fallbackPort": "down"}}
        | {"next": {"default": "unused", "down": "work"}},
        build_script_node("unused"),
        build_task_node("work", next="report"),
        build_script_node("report", args={"why": "{{work.error}}"}, inputs={"work": "work"}),
        on_failure="continue",
    )
    run = trigger_workflow(worker, workflow)
    run.finish_task("work", status="failed", failureReason="no disk")
    output = run.wait_for_output()
    assert "ANTHROPIC_API_KEY" in output["ask"]["error"]
    assert "no disk" in output["report"]["result"]["why"]
    assert "unused" not in output


def test_cancel_ends_the_tasks_and_other_agents_are_forbidden(worker, other):
    workflow = create_workflow(worker, build_task_node("work"))
    run = trigger_workflow(worker, workflow)
    task_id = run.wait_for_step("work")["taskId"]
    for tool, run_id in (("cancel-workflow-run", run.id), ("get-workflow-run", run.id)):
        assert other.call_tool_expecting_error(tool, id=run_id)["code"] == "forbidden"
    for tool in ("trigger-workflow", "get-workflow", "update-workflow", "delete-workflow"):
        assert_error(other.call_tool_expecting_error(tool, id=workflow["id"]), "forbidden", workflow["name"])
    worker.call_tool("cancel-workflow-run", runId=run.id, reason="Not needed.")
    [listed] = worker.call_tool("list-workflow-runs", workflowId=workflow["id"], status="cancelled")["runs"]
    assert listed["error"] == "Not needed."
    wait_until(lambda: worker.request_json("GET", f"/api/tasks/{task_id}")["status"] == "cancelled")


def test_webhook_requires_a_signature_and_deduplicates_deliveries(server, worker):
    secret, body = create_unique_name("secret"), b'{"n": 1}'
    triggers = [{"type": "webhook", "hmacSecret": secret}]
    workflow = create_workflow(worker, build_script_node("echo", args={"n": "{{trigger.n}}"}), triggers=triggers)

    def deliver_webhook(content):
        signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "one"}
        return server.http.post(f"{server.url}/api/webhooks/{workflow['id']}", content=content, headers=headers)

    assert secret not in str(workflow)
    forged, first, duplicate = deliver_webhook(b'{"n": 2}'), deliver_webhook(body), deliver_webhook(body)
    assert [entry.status_code for entry in (forged, first, duplicate)] == [401, 201, 200]
    assert first.json()["runId"] == duplicate.json()["runId"]
    assert WorkflowRun(worker, first.json()["runId"]).wait_for_output()["echo"]["result"] == {"n": 1}


def test_schedule_starts_its_target_or_the_workflows_that_name_it(worker):
    node = build_script_node("echo", args={"by": "{{trigger.scheduleName}}"})
    target = create_workflow(worker, node)
    timed = worker.call_tool("create-schedule", name=create_unique_name("timed"), delayMs=10, workflowId=target["id"])[
        "schedule"
    ]
    [run] = wait_until(lambda: worker.call_tool("list-workflow-runs", workflowId=target["id"])["runs"])
    assert WorkflowRun(worker, run["id"]).wait_for_output()["echo"]["result"] == {"by": timed["name"]}
    plain = worker.call_tool(
        "create-schedule", name=create_unique_name("plain"), cronExpression="@yearly", taskTemplate="x"
    )["schedule"]
    create_workflow(worker, node, triggers=[{"type": "schedule", "scheduleId": plain["id"]}])
    fired = worker.call_tool("run-schedule-now", scheduleId=plain["id"])
    assert "task" not in fired
    assert WorkflowRun(worker, *fired["workflowRunIds"]).wait_for_output()["echo"]["result"] == {"by": plain["name"]}


def test_sdk_returns_documented_shapes(worker):
    body = """
        const { data: { id } } = await ctx.swarm.workflow_create(args);
        const wrong = await ctx.swarm.workflow_trigger({ id, triggerData: {} });
        const triggered = [];
        for (const n of [1, 2]) triggered.push(await ctx.swarm.workflow_trigger({ id, triggerData: { n } }));
        const { runs, page } = (await ctx.swarm.workflow_listRuns({ workflowId: id, limit: 1 })).data;
        const create = [{ ...args.definition.nodes[0], id: "b" }], update = [{ nodeId: "a", node: { next: "b" } }];
        await ctx.swarm.workflow_patch({ id, create, update });
        const { edges } = (await ctx.swarm.workflow_get({ id })).data;
        const { nodeCount } = (await ctx.swarm.workflow_list()).data.find((entry: any) => entry.id === id);
        const { status } = await ctx.swarm.workflow_delete({ id });
        const skipped = triggered.map((entry) => [entry.status, entry.data.skipped]);
        return [wrong.success, skipped, runs[0].status, page, edges[0].target, nodeCount, status];
    """
    fields = {"name": create_unique_name("sdk"), "cooldown": {"hours": 1}, "triggerSchema": {"required": ["n"]}}
    page = {"limit": 1, "offset": 0, "total": 2, "hasMore": True, "nextOffset": 1}
    result = worker.evaluate_script(body, fields | {"definition": {"nodes": [build_script_node("a")]}})
    assert result == [False, [[201, False], [201, True]], "skipped", page, "b", 2, 204]


def test_invalid_definition_is_rejected_on_save(worker):
    for nodes, code, *names in [
        ([build_task_node("first", next="secnd"), build_task_node("second")], "invalid_definition", "secnd", "second"),
        ([build_task_node("a"), build_task_node("a")], "invalid_definition", "id", "`a`"),
        ([build_task_node("a"), build_task_node("b")], "invalid_definition", "`a`", "`b`"),
        ([build_task_node("a", next="a")], "invalid_definition", "`a`", "property-match"),
        ([build_task_node("a", next="b"), build_task_node("b", "{{a.taskOutput}}")], "invalid_definition", '"inputs"'),
        ([build_task_node("a", "{{trigger")], "invalid_definition", "`{{trigger`"),
        ([build_script_node("a", "absent")], "invalid_definition", "absent"),
        ([build_script_node("a", "{{trigger.name}}")], "invalid_definition", "config.scriptName"),
        ([build_match_node("a", "trigger.n", "near")], "invalid_definition", "conditions.0.op"),
        ([{"id": "a", "type": "agent-task", "config": {"templat": "x"}}], "invalid_definition", "templat", "template"),
    ]:
        assert_error(
            worker.call_tool_expecting_error("create-workflow", name="bad", definition={"nodes": nodes}), code, *names
        )


@pytest.mark.parametrize("each_server", ["sqlite"], indirect=True)
def test_sql_hides_the_definition_from_others(worker, other):
    sql = "SELECT enabled, json_extract(definition, '$.nodes[0].id') FROM workflows WHERE id = ?"
    query = {"sql": sql, "params": [create_workflow(worker, build_task_node("a"))["id"]]}
    assert [entry.request_json("POST", "/api/db-query", query)["rows"] for entry in (worker, other)] == [
        [[1, "a"]],
        [[1, None]],
    ]


def test_task_node_creates_a_follow_up_only_if_configured(worker, other, lead):
    default_node, follow_up_node = build_task_node("quiet", next="loud"), build_task_node("loud")
    default_node["config"]["agentId"] = other.id
    follow_up_node["config"] |= {"agentId": other.id, "followUpConfig": {"onCompleted": "Check it."}}
    run = trigger_workflow(worker, create_workflow(worker, default_node, follow_up_node))
    task_ids = run.finish_task("quiet"), run.finish_task("loud")

    assert len(wait_until(lambda: worker.list_follow_ups(task_ids[1]))) == 1
    assert worker.list_follow_ups(task_ids[0]) == []


def test_retry_names_a_finished_node_that_was_changed(worker):
    workflow = create_workflow(worker, build_script_node("a", next="b"), build_script_node("b", "flaky", {"needs": 2}))
    run = trigger_workflow(worker, workflow)
    run.wait_for_error()

    def retry_with(args):
        worker.call_tool(
            "patch-workflow-node", id=workflow["id"], nodeId="a", config={"scriptName": "echo", "args": args}
        )
        worker.call_tool("retry-workflow-run", id=run.id)
        return run

    assert_names(retry_with({"n": 1}).wait_for_error(), "`a`", "config")
    config = {"scriptName": "flaky", "args": {"needs": 1}}
    worker.call_tool("patch-workflow-node", id=workflow["id"], nodeId="b", config=config)
    assert retry_with({}).wait_for_output()["b"]["result"] == get_counter(worker, "attempts") == 1


def test_pinned_node_keeps_its_version(worker):
    first = trigger_workflow(worker, create_workflow(worker, build_script_node("a", args={"n": 1}))).wait_for_output()[
        "a"
    ]
    worker.call_tool("script-upsert", name="echo", source=build_durable_source("return 2;"))
    node = build_script_node("a", args={"n": 1})
    node["config"]["pinHash"] = first["contentHash"]
    pinned = trigger_workflow(worker, create_workflow(worker, node)).wait_for_output()["a"]
    assert (pinned["result"], pinned["version"]) == ({"n": 1}, 1)
