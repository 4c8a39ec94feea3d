"""`maxCostUsd` and `timeoutSeconds`."""

import signal
import time

import pytest

from swarmlet.core import clock
from tests.errors import assert_error, assert_names
from tests.harness import Server
from tests.swarm.approvals.support import APPROVED, claim_next_task, create_request, get_request, send_responses
from tests.swarm.budgets.support import (
    finish_task,
    get_task,
    poll_task,
    record_cost,
    start_task,
    supersede_task,
    update_cost,
)


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


def wait_for_end(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}/wait")


def test_task_is_stopped_once_its_sessions_together_cost_more_than_max_cost_usd(worker):
    task_id = start_task(worker, maxCostUsd=2)
    record_cost(worker, 1, taskId=task_id)
    for usd in (0.5, 1):
        update_cost(worker, task_id, usd)
    assert get_task(worker, task_id)["status"] == "in_progress"
    update_cost(worker, task_id, 1.25)
    task = get_task(worker, task_id)
    assert (task["status"], task["exceededLimit"]) == ("failed", "maxCostUsd")
    assert_names(task["failureReason"], "maxCostUsd", "$2.00", "$2.25")


def test_final_report_neither_fails_a_completed_task_nor_is_replaced_by_a_late_one(worker):
    finish_task(worker, task_id := start_task(worker, maxCostUsd=1))
    update_cost(worker, task_id, 2, outputTokens=20, isRunning=False)
    cost = update_cost(worker, task_id, 0.5, outputTokens=5)["cost"]
    assert (cost["outputTokens"], "isRunning" in cost, get_task(worker, task_id)["status"]) == (20, False, "completed")


def test_report_after_a_final_one_still_counts(worker):
    task_id = start_task(worker, maxCostUsd=1)
    update_cost(worker, task_id, 0, isRunning=False)
    update_cost(worker, task_id, 2)
    assert get_task(worker, task_id)["exceededLimit"] == "maxCostUsd"


def test_tokens_without_a_price_stop_a_task_whose_session_has_an_earlier_cost(worker):
    task_id = start_task(worker, maxCostUsd=1)
    update_cost(worker, task_id, 0)
    update_cost(worker, task_id, model="unpriced-model", outputTokens=10**6)
    assert_names(get_task(worker, task_id)["failureReason"], "unpriced-model", "maxCostUsd")


def test_deferred_task_shares_max_cost_usd_with_its_continuation(worker):
    task_id = start_task(worker, maxCostUsd=2)
    update_cost(worker, task_id, 1.5)
    worker.call_tool("defer-task", taskId=task_id, summary="Waiting", note="Go on", delayMs=1)
    continuation_id = worker.request_json("GET", "/api/poll?waitMs=30000")["trigger"]["taskId"]
    assert get_task(worker, task_id)["supersededBy"] == continuation_id
    update_cost(worker, continuation_id, 1)
    assert get_task(worker, continuation_id)["exceededLimit"] == "maxCostUsd"


@pytest.mark.parametrize("is_reported_late", [False, True])
def test_resumed_task_shares_max_cost_usd_with_earlier_attempts(worker, is_reported_late):
    first_id = start_task(worker, maxCostUsd=2)
    update_cost(worker, first_id, 1)
    second_id = supersede_task(worker, first_id)
    assert poll_task(worker)["taskId"] == second_id
    update_cost(worker, second_id, 0.75)
    third_id = supersede_task(worker, second_id)
    if is_reported_late:
        update_cost(worker, second_id, 1.25, isRunning=False)
    else:
        assert poll_task(worker)["taskId"] == third_id
        update_cost(worker, third_id, 0.5)
    assert get_task(worker, third_id)["exceededLimit"] == "maxCostUsd"


def test_child_task_does_not_share_its_parents_cost(worker):
    parent_id = start_task(worker, maxCostUsd=2)
    update_cost(worker, parent_id, 1.5)
    finish_task(worker, parent_id)
    child_id = start_task(worker, maxCostUsd=2, parentTaskId=parent_id)
    update_cost(worker, child_id, 1.5)
    assert get_task(worker, child_id)["status"] == "in_progress"


def test_follow_up_of_a_question_shares_max_cost_usd_with_the_task_that_asked(operator, worker):
    task_id, request_id = start_task(worker, maxCostUsd=2), create_request(worker)
    update_cost(worker, task_id, 1.5)
    finish_task(worker, task_id)
    send_responses(operator, request_id, APPROVED)
    update_cost(worker, follow_up_id := claim_next_task(worker)["id"], 1)
    assert get_task(worker, follow_up_id)["exceededLimit"] == "maxCostUsd"


def test_stopping_a_task_cancels_its_question(server, worker):
    task_id, request_id = start_task(worker, maxCostUsd=2), create_request(worker)
    update_cost(worker, task_id, 3)
    request = get_request(server, request_id)
    assert request["status"] == "cancelled"
    assert_names(request["resolutionReason"], task_id, "maxCostUsd")
    assert worker.call_tool("poll-task", waitMs=300)["trigger"] is None


@pytest.mark.parametrize(("is_lead", "expected_limits"), [(False, [2, 600]), (True, [50, None])])
def test_only_a_lead_sends_tasks_with_higher_limits_than_its_own(server, is_lead, expected_limits):
    agent = server.add_agent(isLead=is_lead)
    start_task(agent, maxCostUsd=2, timeoutSeconds=600, priority=100)
    fields = {"task": "A part", "requiredCapabilities": ["absent"]}
    tasks = [
        agent.call_tool("send-task", maxCostUsd=50, **fields)["task"],
        agent.request_json("POST", "/api/tasks", {"maxCostUsd": 50, "agentId": agent.id, **fields}),
    ]
    assert [[task["maxCostUsd"], task.get("timeoutSeconds")] for task in tasks] == [expected_limits] * 2
    assert agent.call_tool("send-task", maxCostUsd=1, **fields)["task"]["maxCostUsd"] == 1


def test_timeout_counts_the_running_time_of_all_attempts_and_not_a_pause(worker):
    def sum_running_ms(task):
        times = [clock.to_epoch_ms(log["createdAt"]) for log in task["logs"][::-1]]
        return sum(times[1::2]) - sum(times[::2])

    first_id = start_task(worker, timeoutSeconds=2)
    worker.request_json("POST", f"/api/tasks/{first_id}/pause")
    time.sleep(1)
    worker.request_json("POST", f"/api/tasks/{first_id}/resume")
    time.sleep(0.5)
    second_id = supersede_task(worker, first_id)
    poll_task(worker)
    task = wait_for_end(worker, second_id)

    assert (task["status"], task["exceededLimit"]) == ("failed", "timeoutSeconds")
    assert_names(task["failureReason"], "timeoutSeconds", 2)
    assert sum(sum_running_ms(get_task(worker, task_id)) for task_id in (first_id, second_id)) >= 2000


@pytest.mark.parametrize("name", ["maxCostUsd", "timeoutSeconds"])
def test_limit_of_zero_is_rejected(operator, name):
    assert_error(operator.request("POST", "/api/tasks", {"task": "work", name: 0}).json(), "invalid_arguments", name)


@pytest.mark.fault_injection
def test_default_limits_apply_and_the_timeout_survives_a_crash(tmp_path):
    with Server(tmp_path, task_max_cost_usd=3, task_timeout_seconds=1) as server:
        agent = server.add_agent(maxTasks=2)
        own_id, default_id = start_task(agent, maxCostUsd=7, timeoutSeconds=600), start_task(agent)
        server.stop(signal.SIGKILL)
        server.start()
        task = wait_for_end(agent, default_id)
        assert (task["maxCostUsd"], task["exceededLimit"]) == (3, "timeoutSeconds")
        task = get_task(agent, own_id)
        assert (task["maxCostUsd"], task["status"]) == (7, "in_progress")
