"""Schedules, on each database."""

import json
import signal
import time

import pytest

from swarmlet.core.clock import to_epoch_ms
from tests.durable import graphs
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_error
from tests.harness import Server, create_unique_name, wait_until

pytestmark = pytest.mark.slow

YEARLY = {"cronExpression": "@yearly"}
COUNTER_SOURCE = """
import { z } from "zod";
export const argsSchema = z.object({ by: z.number() });
export default async function (args: { by: number }, ctx: any) {
  console.log("counting");
  await ctx.swarm.kv_incr({ key: "count", by: args.by });
  return args.by;
}
"""
GATED = build_durable_source(
    """
    await ctx.swarm.kv_incr({ key: "started" });
    while (!(await ctx.swarm.kv_getOrNull({ key: "go" }))) await new Promise((go) => setTimeout(go, 100));
    """
)


@pytest.fixture
def server(each_server):
    return each_server


def create_schedule(owner, **fields):
    return owner.call_tool("create-schedule", name=create_unique_name("schedule"), **fields)["schedule"]


def save_global_script(server, source):
    name = create_unique_name("script")
    server.operator.request_json("POST", "/api/scripts/upsert", {"name": name, "source": source, "scope": "global"})
    return name


def list_runs(owner, schedule):
    return owner.request_json("GET", f"/api/schedules/{schedule['id']}/runs")["runs"]


def list_tasks(agent):
    return agent.request_json("GET", "/api/tasks", params={"agentId": agent.id, "includeFull": True})["tasks"]


def test_one_time_schedule_sends_its_task_and_is_disabled(worker, other):
    schedule = create_schedule(
        worker, delayMs=20, taskTemplate="Sweep.", targetAgentId=other.id, tags=["a"], priority=70
    )
    [task] = wait_until(lambda: list_tasks(other))
    assert (task["task"], task["priority"], task["scheduleId"]) == ("Sweep.", 70, schedule["id"])
    assert task["tags"] == ["a", "scheduled", f"schedule:{schedule['name']}"]
    [listed] = list_runs(worker, schedule)
    run = worker.call_tool("get-script-run", id=listed["id"])["data"]["run"]
    assert (run["output"], run["trigger"]["dueAt"]) == ({"taskId": task["id"]}, schedule["nextRunAt"])
    assert worker.call_tool("list-schedules", name=schedule["name"])["schedules"] == []
    assert_error(
        worker.call_tool_expecting_error("update-schedule", name=schedule["name"], enabled=True),
        "run_at_passed",
        "`enabled`",
        "runAt",
        "delayMs",
    )


def test_run_now_returns_the_script_run_and_keeps_the_fire_times(server, worker):
    schedule = create_schedule(
        worker, **YEARLY, scriptName=save_global_script(server, COUNTER_SOURCE), scriptArgs={"by": 3}
    )
    fired = worker.call_tool("run-schedule-now", scheduleId=schedule["id"])
    assert (fired["run"]["output"], fired["run"]["stdout"]) == (3, "counting\n")
    assert fired["run"]["trigger"]["scheduleId"] == schedule["id"]
    assert fired["schedule"]["nextRunAt"] == schedule["nextRunAt"]
    assert get_counter(worker, "count") == 3


def test_script_args_are_checked_on_each_save(server, worker):
    fields = {**YEARLY, "scriptName": save_global_script(server, COUNTER_SOURCE)}
    assert_error(
        worker.call_tool_expecting_error("create-schedule", name="wrong", **fields, scriptArgs={"by": "3"}),
        "invalid_arguments",
        "by:",
    )
    schedule = create_schedule(worker, **fields, scriptArgs={"by": 3})
    assert_error(
        worker.call_tool_expecting_error("patch-schedule", name=schedule["name"], scriptArgs={}),
        "invalid_arguments",
        "by:",
    )
    assert get_counter(worker, "count") == 0
    worker.call_tool("script-upsert", name="private", source=COUNTER_SOURCE)
    assert_error(
        worker.call_tool_expecting_error("create-schedule", name="wrong", **YEARLY, scriptName="private"),
        "invalid_request",
        "`private`",
        "global",
    )


def test_failures_delay_then_disable_a_schedule_and_notify_its_owner(server, worker):
    schedule = create_schedule(
        worker,
        intervalMs=1000,
        scriptName=save_global_script(server, build_durable_source('throw new Error("out of tea");')),
    )
    path = f"/api/schedules/{schedule['id']}"
    [notice] = wait_until(lambda: list_tasks(worker))
    assert "out of tea" in notice["task"]
    paused = worker.request_json("GET", path)
    assert to_epoch_ms(paused["nextRunAt"]) - to_epoch_ms(paused["lastErrorAt"]) >= 60_000
    for _ in range(3):
        assert "out of tea" in worker.call_tool_expecting_error("run-schedule-now", name=schedule["name"])["message"]
    worker.request_json("PATCH", path, {"cronExpression": "* * * * * *"})
    wait_until(lambda: any("now disabled" in task["task"] for task in list_tasks(worker)))
    ended = worker.request_json("GET", path)
    assert (ended["enabled"], ended["consecutiveErrors"], len(list_tasks(worker))) == (False, 5, 2)


def test_error_names_each_invalid_field(worker):
    existing_name = create_schedule(worker, **YEARLY, taskTemplate="x")["name"]
    for fields, code, *names in [
        ({"cronExpression": "61 * * * *"}, "invalid_arguments", "cronExpression", "minute"),
        ({"cronExpression": "0 0 30 2 *"}, "invalid_arguments", "cronExpression"),
        ({**YEARLY, "timezone": "Mars/Olympus"}, "invalid_arguments", "timezone"),
        ({**YEARLY, "intervalMs": 5000}, "invalid_arguments", "cronExpression", "intervalMs"),
        ({"runAt": "2001-01-01T00:00:00Z"}, "invalid_arguments", "runAt"),
        ({"scheduleType": "one_time", "intervalMs": 5000}, "invalid_arguments", "one_time", "delayMs"),
        ({}, "invalid_arguments", "recurring", "cronExpression"),
        ({**YEARLY, "targetType": "workflow"}, "invalid_arguments", "workflowId"),
        ({**YEARLY, "targetAgentId": "nobody"}, "unknown_agent", "nobody"),
        ({**YEARLY, "name": existing_name}, "name_taken", existing_name),
    ]:
        assert_error(
            worker.call_tool_expecting_error("create-schedule", **{"name": "x", "taskTemplate": "x"} | fields),
            code,
            *names,
        )


def test_only_its_owner_or_a_lead_controls_a_schedule(server, worker, other, lead):
    name = create_schedule(
        worker, **YEARLY, scriptName=save_global_script(server, COUNTER_SOURCE), scriptArgs={"by": 1}
    )["name"]
    for tool in ("update-schedule", "run-schedule-now", "delete-schedule"):
        assert_error(other.call_tool_expecting_error(tool, name=name), "forbidden", name)
    assert "scriptArgs" not in other.call_tool("list-schedules", name=name)["schedules"][0]
    assert lead.call_tool("delete-schedule", name=name)["deletedSchedule"]["scriptArgs"] == {"by": 1}


def test_sdk_returns_documented_shapes_and_a_replay_does_not_fire_again(worker):
    body = """
        const { data: { id } } = await ctx.swarm.schedule_create({ ...args, taskTemplate: "t".repeat(400) });
        const renamed = await ctx.swarm.schedule_update({ scheduleId: id, newName: `${args.name}-2` });
        const { task } = (await ctx.swarm.schedule_runNow({ id })).data;
        await ctx.step.agentTask("suspend");
        const { schedules, count } = (await ctx.swarm.schedule_list({ name: args.name })).data;
        const { total } = (await ctx.swarm.schedule_listRuns({ id })).data;
        const { success } = (await ctx.swarm.schedule_delete({ id })).data;
        return [renamed.data.name, task.status, count, schedules[0].taskTemplatePreview.length, total, success];
    """
    run = DurableRun(worker, body, {"name": (name := create_unique_name("sdk")), **YEARLY})
    run.finish_task("suspend")
    assert run.wait_for_output() == [f"{name}-2", "unassigned", 1, 300, 1, True]


@pytest.mark.fault_injection
def test_runs_continue_and_one_missed_firing_runs_after_a_crash(database_url, tmp_path):
    with Server(tmp_path, database=database_url) as server:
        owner = server.add_agent()
        gated = save_global_script(server, GATED)
        script_schedule = create_schedule(owner, delayMs=1, scriptName=gated)
        workflow_run = graphs.trigger_workflow(
            owner, graphs.create_workflow(owner, graphs.build_script_node("a", gated))
        )
        wait_until(lambda: get_counter(owner, "started") == 2, 30)
        schedule = create_schedule(owner, intervalMs=1000, taskTemplate="Tick.", targetAgentId=owner.id)
        wait_until(lambda: list_tasks(owner))
        server.stop(signal.SIGKILL)
        stopped = time.time() * 1000
        time.sleep(2)
        server.start()
        wait_until(lambda: len(list_tasks(owner)) > 1)
        owner.call_tool("update-schedule", name=schedule["name"], enabled=False)
        triggers = [
            owner.request_json("GET", f"/api/script-runs/{run['id']}")["run"]["trigger"]
            for run in list_runs(owner, schedule)
        ]
        due = [to_epoch_ms(trigger["dueAt"]) for trigger in triggers]
        assert len(due) == len(set(due)) == len(list_tasks(owner))
        assert sum(stopped < at <= stopped + 2000 for at in due) <= 1
        assert {(at - due[0]) % 1000 for at in due} == {0}
        owner.request_json("PUT", "/api/kv/go", {"value": True})
        workflow_run.wait_for_output()
        wait_until(lambda: [run["status"] for run in list_runs(owner, script_schedule)] == ["completed"])
        assert get_counter(owner, "started") == 2


@pytest.mark.parametrize("each_server", ["sqlite"], indirect=True)
def test_sql_hides_the_args_from_others(server, worker, other):
    name = create_schedule(
        worker, **YEARLY, scriptName=save_global_script(server, COUNTER_SOURCE), scriptArgs={"by": 1}
    )["name"]
    query = {
        "sql": "SELECT enabled, createdByAgentId, scriptArgs FROM scheduled_tasks WHERE name = ?",
        "params": [name],
    }
    [[enabled, creator, args]] = worker.request_json("POST", "/api/db-query", query)["rows"]
    assert (enabled, creator, json.loads(args)) == (1, worker.id, {"by": 1})
    assert other.request_json("POST", "/api/db-query", query)["rows"] == [[1, worker.id, None]]


def test_a_pinned_version_runs_until_the_pin_is_removed_or_its_script_is_deleted(server, operator, worker):
    def save_version(name, result):
        source = f"export default () => {result}"
        operator.request_json("POST", "/api/scripts/upsert", {"name": name, "scope": "global", "source": source})

    def fire_schedule():
        return worker.call_tool_raw("run-schedule-now", id=schedule["id"])["structuredContent"]["run"]

    save_version(name := save_global_script(server, "export default () => 1"), 2)
    schedule = create_schedule(worker, **YEARLY, scriptName=name, scriptVersion=1)
    assert (schedule["scriptVersion"], fire_schedule()["output"]) == (1, 1)
    assert_error(
        worker.call_tool_expecting_error("patch-schedule", id=schedule["id"], scriptVersion=3), "unknown_version"
    )
    error = worker.call_tool_expecting_error("patch-schedule", id=schedule["id"], scriptName="date-resolve")
    assert_error(error, "invalid_arguments", "scriptVersion")
    operator.call_tool("script-delete", name=name, scope="global", force=True)
    save_version(name, 3)
    assert fire_schedule()["status"] == "failed"
    assert server.run_command("schedule", "save", schedule["name"], "--script-version", "0").returncode == 0
    assert fire_schedule()["output"] == 3
