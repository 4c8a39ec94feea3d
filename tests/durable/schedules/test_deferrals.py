"""`defer-task` and `await-tasks`."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from types import SimpleNamespace

import pytest

from swarmlet.durable.schedules.deferrals import is_wait_over
from tests.durable.support import DurableRun
from tests.errors import assert_error, assert_names
from tests.harness import Server, wait_until
from tests.swarm.approvals.support import claim_next_task, create_request, start_task
from tests.worker.support import get_task, list_child_tasks

HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


def defer_task(agent, task_id, **fields):
    arguments = {"summary": "Started the build", "note": "Read its log", "delayMs": HOUR_MS, **fields}
    return agent.call_tool("defer-task", taskId=task_id, **arguments)


def finish_task(server, task_id, status="completed", **fields):
    server.operator.request_json("POST", f"/api/tasks/{task_id}/finish", {"status": status, **fields})


def create_open_tasks(server, count):
    agent = server.add_agent(maxTasks=count)
    return agent, [start_task(agent, f"Part {index}")["id"] for index in range(count)]


def get_continuation_status(server, deferral):
    return get_task(server, deferral["continuationTaskId"])["status"]


def test_timer_gives_the_same_agent_a_child_task_with_the_note(each_module_server):
    worker = each_module_server.add_agent()
    task = start_task(worker, "Migrate the orders", tags=["db"], model="large")
    deferral = defer_task(worker, task["id"], delayMs=200, checks=["Row counts match"])
    deferred = get_task(each_module_server, task["id"])
    assert (deferred["status"], deferred["output"]) == ("completed", "Started the build")

    continuation = claim_next_task(worker)

    expected_fields = {"id": deferred["supersededBy"], "parentTaskId": task["id"], "taskType": "deferred"}
    expected_fields |= {"tags": ["deferred", "db"], "model": "large"}
    assert {name: continuation[name] for name in expected_fields} == expected_fields
    assert_names(continuation["task"], "Read its log", "Row counts match", "Migrate the orders")
    schedule = worker.request_json("GET", f"/api/schedules/{deferral['scheduleId']}")
    assert (schedule["enabled"], schedule["lastRunAt"] >= deferral["nextRunAt"]) == (False, True)
    second_id = defer_task(worker, continuation["id"], note="Second note")["continuationTaskId"]
    assert "Read its log" not in get_task(each_module_server, second_id)["task"]
    assert get_task(each_module_server, second_id)["task"].count("Migrate the orders") == 1


def test_schedule_operations_move_wake_and_cancel_the_wait(server, worker):
    deferral = defer_task(worker, start_task(worker)["id"])
    path = f"/api/schedules/{deferral['scheduleId']}"
    assert worker.call_tool("poll-task", waitMs=0)["trigger"] is None
    assert worker.request_json("PATCH", path, {"delayMs": 2 * HOUR_MS})["nextRunAt"] > deferral["nextRunAt"]
    assert_error(worker.request("PATCH", path, {"intervalMs": 1000}).json(), "invalid_arguments", "intervalMs")
    assert worker.request_json("POST", f"{path}/run")["task"]["id"] == deferral["continuationTaskId"]
    deferral = defer_task(worker, claim_next_task(worker)["id"])
    worker.request_json("DELETE", f"/api/schedules/{deferral['scheduleId']}")
    assert get_continuation_status(server, deferral) == "cancelled"


def test_cancelling_the_continuation_disables_its_schedule_and_fails_dependents(server, operator, worker):
    task = start_task(worker)
    deferral = defer_task(worker, task["id"])
    dependent = operator.request_json("POST", "/api/tasks", {"task": "Next", "dependsOn": [task["id"]]})
    operator.request_json("POST", f"/api/tasks/{deferral['continuationTaskId']}/cancel")
    assert worker.request_json("GET", f"/api/schedules/{deferral['scheduleId']}")["enabled"] is False
    assert get_task(server, dependent["id"])["status"] == "failed"


@pytest.mark.parametrize(
    ("fields", "expected_name"),
    [
        ({}, "delayMs"),
        ({"delayMs": 1, "runAt": "2999-01-01T00:00:00Z"}, "runAt"),
        ({"runAt": "2001-01-01T00:00:00Z"}, "runAt"),
        ({"delayMs": 1, "wakeOn": {"event": "settled"}}, "taskIds"),
        ({"delayMs": 1, "wakeOn": {"event": "settled", "taskId": "a", "taskIds": ["b"]}}, "taskIds"),
        ({"delayMs": 1, "wakeOn": {"event": "vcs.pr.merged", "source": "github"}}, "match"),
        ({"delayMs": 1, "wakeOn": {"event": "approval.resolved", "requestId": "a"}}, "delayMs"),
    ],
)
def test_invalid_deferral_leaves_the_task_in_progress(server, worker, fields, expected_name):
    task = start_task(worker)
    error = worker.call_tool_expecting_error("defer-task", taskId=task["id"], summary="a", note="b", **fields)
    assert_error(error, "invalid_arguments", expected_name)
    assert (get_task(server, task["id"])["status"], list_child_tasks(server, task["id"])) == ("in_progress", [])


def test_deferral_is_rejected_for_another_agent_its_own_task_and_finished_tasks(server, worker, other):
    task_id, finished_id = start_task(worker)["id"], start_task(other)["id"]
    finish_task(server, finished_id)
    arguments = {"taskId": task_id, "summary": "a", "note": "b", "delayMs": HOUR_MS}
    assert_error(other.call_tool_expecting_error("defer-task", **arguments), "forbidden")
    for awaited_id, code in ((task_id, "invalid_arguments"), (finished_id, "already_happened"), ("x", "unknown_task")):
        wake_on = {"event": "settled", "taskId": awaited_id}
        assert_error(worker.call_tool_expecting_error("defer-task", **arguments, wakeOn=wake_on), code, awaited_id)


def test_wait_for_a_pull_request_is_rejected_without_the_github_webhook(worker):
    wake_on = {"event": "vcs.pr.merged", "source": "github", "match": {"repo": "owner/name", "number": 1}}
    arguments = {"taskId": start_task(worker)["id"], "summary": "a", "note": "b", "delayMs": HOUR_MS, "wakeOn": wake_on}
    error = worker.call_tool_expecting_error("defer-task", **arguments)
    assert_error(error, "github_not_configured", "SWARMLET_GITHUB_WEBHOOK_SECRET")


def test_durable_step_gets_the_continuations_output(server, worker, other):
    config = {"agentId": other.id, "outputSchema": {"type": "integer"}}
    run = DurableRun(worker, 'return await ctx.step.agentTask("count", args);', config)
    arguments = {"taskId": claim_next_task(other)["id"], "summary": "a", "note": "b", "delayMs": 1}
    for output in (None, '"text"'):
        assert_error(other.call_tool_expecting_error("defer-task", **arguments, output=output), "output_schema")
    other.call_tool("defer-task", **arguments, output="0")
    finish_task(server, claim_next_task(other)["id"], output="42")
    assert run.wait_for_output() == 42


@pytest.mark.parametrize("statuses", list(product(["in_progress", "completed", "failed", "cancelled"], repeat=2)))
def test_wait_is_over_when_no_later_result_can_change_its_condition(statuses):
    tasks = [SimpleNamespace(status=status) for status in statuses]
    futures = list(product(*(["completed", "failed"] if status == "in_progress" else [status] for status in statuses)))
    for mode, combine in (("all", all), ("any", any)):
        assert is_wait_over(tasks, "settled", mode) == combine(status != "in_progress" for status in statuses)
        for expected_status in ("completed", "failed"):
            outcomes = {combine(status == expected_status for status in future) for future in futures}
            assert is_wait_over(tasks, f"task.{expected_status}", mode) == (len(outcomes) == 1)


def test_await_returns_results_that_arrive_during_the_call(server, worker):
    task_id, (_, awaited_ids) = start_task(worker)["id"], create_open_tasks(server, 2)
    with ThreadPoolExecutor(1) as pool:
        pending_result = pool.submit(worker.call_tool, "await-tasks", taskIds=awaited_ids)
        finish_task(server, awaited_ids[0], output="First")
        finish_task(server, awaited_ids[1], "failed", failureReason="Second")
    result = pending_result.result()
    assert (result["done"], result["deferred"], result["waitedSeconds"] < 25) == (True, False, True)
    assert [task.get("output") or task["failureReason"] for task in result["tasks"]] == ["First", "Second"]
    assert get_task(server, task_id)["status"] == "in_progress"


def test_await_without_a_task_defers_nothing(server, worker):
    result = worker.call_tool("await-tasks", taskIds=create_open_tasks(server, 1)[1], waitSeconds=0)
    assert (result["done"], result["deferred"]) == (False, False)


def test_await_defers_and_follows_a_deferred_task_to_its_continuation(server, worker):
    start_task(worker)
    agent, awaited_ids = create_open_tasks(server, 2)
    result = worker.call_tool("await-tasks", taskIds=awaited_ids, mode="any", waitSeconds=0, note="Merge them")
    assert (result["done"], result["deferred"]) == (False, True)
    successor_id = defer_task(agent, awaited_ids[0], delayMs=1)["continuationTaskId"]
    assert claim_next_task(agent)["id"] == successor_id
    assert get_continuation_status(server, result) == "backlog"
    finish_task(server, successor_id, output="The real result")
    assert_names(claim_next_task(worker)["task"], "Merge them", "The real result", awaited_ids[1], "in_progress")
    assert worker.request_json("GET", f"/api/schedules/{result['scheduleId']}")["enabled"] is False


def test_tasks_that_finish_concurrently_wake_the_continuation_once(each_module_server):
    worker, (_, awaited_ids) = each_module_server.add_agent(), create_open_tasks(each_module_server, 6)
    deferral = defer_task(worker, start_task(worker)["id"], wakeOn={"event": "task.completed", "taskIds": awaited_ids})
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda task_id: finish_task(each_module_server, task_id, output="Finished part"), awaited_ids))
    continuation = get_task(each_module_server, deferral["continuationTaskId"])
    assert (continuation["status"], continuation["task"].count("Finished part")) == ("pending", 6)


@pytest.mark.fault_injection
def test_waits_survive_a_restart_and_the_lead_gets_each_result_once(tmp_path):
    with Server(tmp_path) as server:
        lead, (agent, (awaited_id, deferred_id)) = server.add_agent(isLead=True), create_open_tasks(server, 2)
        start_task(lead)
        result = lead.call_tool("await-tasks", taskIds=[awaited_id], waitSeconds=0)
        continuation_id = defer_task(agent, deferred_id, delayMs=500)["continuationTaskId"]
        server.stop(9)
        server.start()
        finish_task(server, awaited_id, output="Awaited result")
        assert claim_next_task(agent)["id"] == continuation_id
        finish_task(server, continuation_id, output="Final result")
        (follow_up,) = wait_until(lambda: lead.call_tool("get-tasks", taskType="follow-up", includeFull=True)["tasks"])
        assert follow_up["parentTaskId"] == continuation_id
        assert "Awaited result" not in follow_up["task"]
        assert "Awaited result" in get_task(server, result["continuationTaskId"])["task"]


def test_retention_deletes_only_ended_waits_and_resolved_requests(tmp_path, database_url):
    with Server(tmp_path, database=database_url) as server:
        worker = server.add_agent()
        ended, waiting = (defer_task(worker, start_task(worker)["id"]) for _ in range(2))
        server.operator.request_json("POST", f"/api/tasks/{ended['continuationTaskId']}/cancel")
        resolved_id, pending_id = (create_request(worker) for _ in range(2))
        worker.call_tool("cancel-approval-request", requestId=resolved_id)
        server.stop()
        server.settings["history_days"] = 1e-9
        server.start()
        wait_until(lambda: worker.request("GET", f"/api/schedules/{ended['scheduleId']}").status_code == 404)
        wait_until(lambda: worker.request("GET", f"/api/approval-requests/{resolved_id}").status_code == 404)
        assert worker.request_json("GET", f"/api/schedules/{waiting['scheduleId']}")["enabled"]
        assert worker.request("GET", f"/api/approval-requests/{pending_id}").status_code == 200
