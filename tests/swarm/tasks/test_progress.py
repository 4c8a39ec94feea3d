"""The status `skipped`, and the optional arguments of `store-progress`."""

import pytest

from tests.durable.support import DurableRun
from tests.errors import assert_error
from tests.harness import create_unique_name
from tests.swarm.sql.support import query_rows


def send_task(sender, agent, **fields):
    routing = {"agentId": agent.id, "routingReason": "skill", "routingNote": "Chosen for this test."}
    return sender.request_json("POST", "/api/tasks", {"task": "Do the work.", **routing, **fields})["id"]


def get_task(client, task_id):
    return client.request_json("GET", f"/api/tasks/{task_id}")


def test_skipped_requires_a_reason_is_final_and_unblocks_dependents(operator, worker):
    first = send_task(operator, worker)
    second = send_task(operator, worker, dependsOn=[first])
    skip = {"status": "skipped", "failureReason": "Addressed to someone else."}
    error = worker.call_tool_expecting_error("store-progress", taskId=first, status="skipped")
    assert_error(error, "invalid_arguments", "failureReason")
    assert_error(worker.call_tool_expecting_error("store-progress", taskId=second, **skip), "dependencies_unmet")
    task = worker.call_tool("store-progress", taskId=first, **skip)["task"]
    assert (task["status"], task["failureReason"], "finishedAt" in task) == (*skip.values(), True)
    assert_error(worker.call_tool_expecting_error("store-progress", taskId=first, progress="a"), "already_finished")
    assert worker.call_tool("store-progress", taskId=second, progress="Started.")["task"]["status"] == "in_progress"
    assert [task["id"] for task in worker.call_tool("get-tasks", status="skipped", agentId=worker.id)["tasks"]] == [
        first
    ]


@pytest.mark.slow
def test_a_step_fails_if_its_task_is_skipped(worker):
    run = DurableRun(worker, 'return await ctx.step.agentTask("work", { task: "Do the work." })')
    run.finish_task("work", status="skipped", failureReason="Not needed.")
    assert "skipped: Not needed." in run.wait_for_error()


def test_citations_are_replaced_by_index(operator, worker):
    task_id = send_task(operator, worker)
    first, second = {"index": 1, "kind": "url", "ref": "https://a.test"}, {"index": 2, "kind": "task", "ref": task_id}
    worker.call_tool("store-progress", taskId=task_id, citations=[second, first | {"label": "Draft"}])
    worker.call_tool("store-progress", taskId=task_id, citations=[first], status="completed", output="[citation:1]")
    assert [
        {key: value for key, value in citation.items() if value} for citation in get_task(worker, task_id)["citations"]
    ] == [first, second]


def test_a_learning_is_stored_once_as_a_swarm_memory(operator, worker, other):
    task_id, text = send_task(operator, worker), create_unique_name("Run the linter first")
    worker.call_tool("store-progress", taskId=task_id, learning={"text": text, "workstream": "ci", "tags": ["lint"]})
    worker.call_tool("store-progress", taskId=task_id, learning=text, status="completed")
    assert_error(other.call_tool_expecting_error("store-progress", taskId=task_id, learning="Another."), "forbidden")
    rows = query_rows(other, "SELECT content, scope, tags FROM agent_memory WHERE sourceTaskId = ?", task_id)
    assert rows == [[text, "swarm", '["learning","ci","lint"]']]


def test_only_an_open_child_of_the_agent_disables_the_follow_up(operator, worker, other):
    for creator, is_chained in ((worker, True), (operator, False)):
        task_id = send_task(operator, worker)
        child_id = send_task(creator, other, parentTaskId=task_id)
        report = worker.call_tool("store-progress", taskId=task_id, status="completed", chainedTaskId=child_id)
        assert report["task"].get("followUpConfig", {}).get("disabled", False) is is_chained
        assert ("`chainedTaskId`" in report.get("warning", "")) is not is_chained


def test_arguments_without_an_effect_are_named_in_a_warning(operator, worker):
    arguments = {"status": "completed", "uiSpec": {"root": "card"}, "claimEpoch": 0}
    report = worker.call_tool("store-progress", taskId=send_task(operator, worker), **arguments)
    assert report["task"]["status"] == "completed"
    assert "`uiSpec`" in report["warning"]
    assert "`claimEpoch`" in report["warning"]
