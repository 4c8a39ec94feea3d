from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.errors import assert_error
from tests.harness import wait_until

pytestmark = pytest.mark.slow

OPEN = ("unassigned", "backlog", "offered", "pending", "in_progress")
REPORTABLE = tuple(status for status in OPEN if status != "backlog")
# The status after each step, by previous status, with one worker. Any other combination is rejected.
MODEL = {
    "claim": {"unassigned": "in_progress"},
    "release": {"pending": "unassigned", "in_progress": "unassigned"},
    "accept": {"offered": "pending"},
    "reject": {"offered": "unassigned"},
    "to_backlog": {"unassigned": "backlog"},
    "from_backlog": {"backlog": "unassigned"},
    "progress": dict.fromkeys(REPORTABLE, "in_progress"),
    "completed": dict.fromkeys((*REPORTABLE, "completed"), "completed"),
    "failed": dict.fromkeys((*REPORTABLE, "failed"), "failed"),
    "cancel": dict.fromkeys(OPEN, "cancelled"),
}


def get_task(client, task):
    return client.request_json("GET", f"/api/tasks/{task['id']}")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.sampled_from(["pool", "agent", "offer"]), steps=st.lists(st.sampled_from(list(MODEL)), max_size=7))
def test_transitions_match_the_model(server, send_task, lead, start, steps):
    worker = server.add_agent()
    task = send_task(to=None if start == "pool" else worker, offerMode=start == "offer")
    status, was_released = task["status"], False
    for step in steps:
        if step == "cancel":
            result = lead.call_tool_raw("cancel-task", taskId=task["id"])
        elif step in ("progress", "completed", "failed"):
            report = {"progress": "half"} if step == "progress" else {"status": step}
            result = worker.call_tool_raw("store-progress", taskId=task["id"], **report)
        else:
            result = worker.call_tool_raw("task-action", action=step, taskId=task["id"])
        is_late_report = was_released and status == "unassigned" and step in ("progress", "completed", "failed")
        assert result["isError"] == (status not in MODEL[step] or is_late_report)
        if not result["isError"]:
            status, was_released = MODEL[step][status], was_released or step in ("release", "reject")
        stored = get_task(worker, task)
        assert stored["status"] == status
        assert ("finishedAt" in stored) == (status not in OPEN)
        if status in OPEN:
            assert stored["agentId"] == (worker.id if status in ("pending", "in_progress") else None)


def test_exactly_one_concurrent_claim_succeeds(server, send_task):
    task, workers = send_task(), [server.add_agent() for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(
            lambda item: item.call_tool_raw("task-action", action="claim", taskId=task["id"]), workers
        )
    assert [result["isError"] for result in results].count(False) == 1


def test_concurrent_claims_do_not_exceed_capacity(send_task, worker):
    tasks = [send_task() for _ in range(6)]
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(
            lambda item: worker.call_tool_raw("task-action", action="claim", taskId=item["id"]), tasks
        )
    assert [result["isError"] for result in results].count(False) == 1


def test_worker_cannot_modify_another_agents_task(send_task, worker, other):
    assigned, offered = send_task(to=worker)["id"], send_task(to=worker, offerMode=True)["id"]
    for tool, arguments in [
        ("store-progress", {"taskId": assigned, "progress": "x"}),
        ("store-progress", {"taskId": assigned, "status": "completed"}),
        ("store-progress", {"taskId": offered, "progress": "x"}),
        ("task-action", {"taskId": assigned, "action": "release"}),
        ("task-action", {"taskId": offered, "action": "accept"}),
        ("cancel-task", {"taskId": assigned}),
    ]:
        assert other.call_tool_expecting_error(tool, **arguments)["code"] == "forbidden"


def test_claim_requires_the_tasks_capabilities(server, send_task, worker):
    task = send_task(requiredCapabilities=["rust"])
    assert "rust" in worker.call_tool_expecting_error("task-action", action="claim", taskId=task["id"])["message"]
    capable = server.add_agent(capabilities=["go", "rust"])
    assert capable.call_tool("task-action", action="claim", taskId=task["id"])["task"]["agentId"] == capable.id


def test_task_cannot_start_until_its_dependencies_complete(send_task, worker):
    first = send_task(to=worker)
    second = send_task(dependsOn=[first["id"]])
    assert (
        worker.call_tool_expecting_error("task-action", action="claim", taskId=second["id"])["code"]
        == "dependencies_unmet"
    )
    assert (
        worker.call_tool_expecting_error("store-progress", taskId=second["id"], progress="x")["code"]
        == "dependencies_unmet"
    )

    worker.call_tool("store-progress", taskId=first["id"], status="completed")
    assert worker.call_tool("task-action", action="claim", taskId=second["id"])["task"]["status"] == "in_progress"


def test_cancellation_fails_transitive_dependents(send_task, lead):
    root = send_task()
    left, right = send_task(dependsOn=[root["id"]]), send_task(dependsOn=[root["id"]])
    joined = send_task(dependsOn=[left["id"], right["id"]])
    lead.call_tool("cancel-task", taskId=root["id"], reason="Not needed")

    assert [get_task(lead, task)["status"] for task in (root, left, right, joined)] == ["cancelled", *["failed"] * 3]
    assert root["id"] in get_task(lead, left)["failureReason"]
    assert len(get_task(lead, joined)["logs"]) == 1
    assert (
        lead.call_tool_expecting_error("send-task", task="late", dependsOn=[root["id"]])["code"] == "dependency_failed"
    )


def test_repeated_finish_is_idempotent_and_a_different_result_requires_force(send_task, worker):
    finish_path = f"/api/tasks/{send_task(to=worker)['id']}/finish"
    assert worker.request_json("POST", finish_path, {"status": "completed", "output": "a"})["alreadyFinished"] is False
    assert worker.request_json("POST", finish_path, {"status": "completed", "output": "a"})["alreadyFinished"] is True
    assert worker.request("POST", finish_path, {"status": "completed", "output": "b"}).status_code == 409
    assert (
        worker.request_json("POST", finish_path, {"status": "completed", "output": "b", "force": True})["task"][
            "output"
        ]
        == "b"
    )


def test_output_without_status_is_rejected(send_task, worker):
    assert (
        "`status`"
        in worker.call_tool_expecting_error("store-progress", taskId=send_task(to=worker)["id"], output="done")[
            "message"
        ]
    )


def test_progress_is_logged_and_attachments_are_deduplicated(send_task, worker):
    task, link = send_task(to=worker), {"kind": "url", "name": "Change", "url": "https://example.com/1"}
    for note in ("one", "two"):
        worker.call_tool("store-progress", taskId=task["id"], progress=note, attachments=[link])

    details = worker.call_tool("get-task-details", taskId=task["id"])
    assert details["attachments"] == [link]
    assert [log["newValue"] for log in details["logs"]] == ["two", "in_progress", "one"]


@pytest.mark.parametrize(
    ("output", "expected_name"), [("not json", "invalid literal"), ('{"n": "1"}', "$.n"), (None, "JSON")]
)
def test_an_output_must_match_the_tasks_schema(send_task, worker, output, expected_name):
    task = send_task(to=worker, outputSchema={"type": "object", "properties": {"n": {"type": "integer"}}})
    assert_error(
        worker.call_tool_expecting_error("store-progress", taskId=task["id"], status="completed", output=output),
        "output_schema",
        expected_name,
    )
    assert worker.call_tool("store-progress", taskId=task["id"], status="completed", output='{"n": 1}')["success"]


@pytest.mark.parametrize("schema", [{"type": "whole"}, {"$ref": "#"}, {"$ref": "urn:example:elsewhere"}])
def test_invalid_output_schema_is_rejected_when_the_task_is_sent(lead, schema):
    assert lead.call_tool_expecting_error("send-task", task="work", outputSchema=schema)["code"] == "output_schema"


def test_the_lead_gets_one_follow_up_unless_it_is_disabled(send_task, lead, worker):
    disabled_task = send_task(to=worker, followUpConfig={"disabled": True})
    enabled_task = send_task("Ship it", to=worker, followUpConfig={"onFailed": "Tell the team."})
    for task in (disabled_task, enabled_task, enabled_task):
        worker.call_tool("store-progress", taskId=task["id"], status="failed", failureReason="No disk")

    (follow_up,) = wait_until(lambda: lead.list_follow_ups(enabled_task["id"]))
    assert (follow_up["taskType"], follow_up["source"]) == ("follow-up", "system")
    (entry,) = [entry for entry in follow_up["task"].split("\n\n---\n\n") if enabled_task["id"] in entry]
    assert entry.startswith("Worker task failed")
    assert all(part in entry for part in ("Ship it", "No disk", "Tell the team."))
    assert lead.list_follow_ups(disabled_task["id"]) == []
