import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow


def supersede_task(agent, task, reason="context_limits"):
    return agent.request_json("POST", f"/api/tasks/{task['id']}/supersede", {"reason": reason})


def get_task(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}")


def test_resume_task_copies_fields_and_raises_priority(send_task, worker):
    copied_fields = {
        "dir": "/src",
        "outputSchema": {},
        "slackChannelId": "C1",
        "followUpConfig": {"onFailed": "Say so."},
    }
    task = send_task("Ship it", to=worker, priority=85, tags=["mine"], **copied_fields)
    response = supersede_task(worker, task)
    assert (response["kind"], response["task"]["status"]) == ("resumed", "superseded")
    assert response["task"]["supersededBy"] == response["resumeTaskId"]

    first = get_task(worker, response["resumeTaskId"])
    expected = {
        "task": "Ship it",
        "taskType": "resume",
        "source": "system",
        "parentTaskId": task["id"],
        **copied_fields,
    }
    assert first.items() >= (expected | {"priority": 95, "agentId": worker.id, "status": "pending"}).items()
    assert first["creatorAgentId"] == task["creatorAgentId"]

    second = get_task(worker, supersede_task(worker, first, "graceful_shutdown")["resumeTaskId"])
    assert second["tags"] == ["mine", "auto-resume", "reason:graceful_shutdown", "resume-generation:2"]
    assert (second["priority"], second["status"]) == (100, "unassigned")


def test_resume_task_stays_with_a_lead_but_not_with_an_offline_worker(operator, send_task, lead, worker):
    task = operator.request_json("POST", "/api/tasks", {"task": "review", "agentId": lead.id})
    assert get_task(lead, supersede_task(lead, task, "graceful_shutdown")["resumeTaskId"])["agentId"] == lead.id
    worker.request_json("POST", "/close")
    assert get_task(lead, supersede_task(lead, send_task(to=worker))["resumeTaskId"])["agentId"] is None


def test_concurrent_supersede_calls_create_one_resume_task(send_task, worker, other):
    task = send_task(to=worker)
    assert other.request("POST", f"/api/tasks/{task['id']}/supersede", {"reason": "context_limits"}).status_code == 403
    with ThreadPoolExecutor(6) as threads:
        responses = list(threads.map(lambda _: supersede_task(worker, task), range(6)))
    assert sorted(entry["kind"] for entry in responses) == [*["alreadyFinished"] * 5, "resumed"]
    assert len({entry["resumeTaskId"] for entry in responses}) == 1


@pytest.mark.parametrize("force", [False, True])
def test_late_report_is_rejected_and_names_the_resume_task(send_task, worker, other, force):
    task = send_task(to=worker)
    resume_id = supersede_task(worker, task, "graceful_shutdown")["resumeTaskId"]
    other.call_tool("store-progress", taskId=resume_id, status="completed", output="right")

    late = {"status": "completed", "output": "late", "force": force}
    assert resume_id in worker.call_tool_expecting_error("store-progress", taskId=task["id"], **late)["message"]
    assert worker.call_tool_expecting_error("store-progress", taskId=resume_id, **late)["code"] == "forbidden"
    assert worker.request_json("GET", f"/api/tasks/{task['id']}/wait")["output"] == "right"


@pytest.mark.parametrize(("final_status", "expected_status"), [("completed", "pending"), ("failed", "failed")])
def test_dependents_wait_for_the_resume_task(send_task, worker, other, final_status, expected_status):
    task = send_task(to=worker)
    early = send_task(to=other, dependsOn=[task["id"]])
    resume_id = supersede_task(worker, task)["resumeTaskId"]
    late = send_task(to=other, dependsOn=[task["id"], resume_id])
    assert [get_task(other, entry["id"])["dependsOn"] for entry in (early, late)] == [[resume_id], [resume_id]]
    assert other.call_tool("get-tasks", mineOnly=True, readyOnly=True)["total"] == 0

    worker.call_tool("store-progress", taskId=resume_id, status=final_status)
    assert [get_task(other, entry["id"])["status"] for entry in (early, late)] == [expected_status, expected_status]
    assert other.call_tool("get-tasks", mineOnly=True, readyOnly=True)["total"] == (
        2 if final_status == "completed" else 0
    )


def test_wait_returns_the_finished_resume_task(send_task, lead, worker):
    task = send_task(to=worker)
    script = "return (await ctx.swarm.task_wait({ taskId: args })).data"
    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(lead.evaluate_script, script, task["id"])
        time.sleep(0.1)
        resume_id = supersede_task(worker, task)["resumeTaskId"]
        worker.call_tool("store-progress", taskId=resume_id, status="completed", output="done")
        assert (future.result()["id"], future.result()["output"]) == (resume_id, "done")


def test_wait_with_status_returns_on_any_change_or_timeout(send_task, lead, worker):
    path = f"/api/tasks/{send_task(to=worker)['id']}"
    assert worker.request_json("GET", f"{path}/wait?status=pending&waitMs=20")["status"] == "pending"
    worker.request_json("POST", f"{path}/progress", {"progress": "begun"})
    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(worker.request_json, "GET", f"{path}/wait?status=in_progress")
        time.sleep(0.05)
        lead.request_json("POST", f"{path}/pause")
        assert future.result()["status"] == "paused"


def test_pause_frees_capacity_and_resume_requires_it(send_task, worker):
    first, second = send_task(to=worker)["id"], send_task(to=worker)["id"]
    worker.call_tool("store-progress", taskId=first, progress="begun")
    worker.request_json("POST", f"/api/tasks/{first}/pause")
    assert worker.request_json("GET", "/api/poll")["trigger"]["taskId"] == second
    assert worker.request("POST", f"/api/tasks/{first}/resume").json()["code"] == "agent_full"


def test_a_worker_may_send_a_task_to_a_busy_lead(send_task, lead, worker):
    lead.call_tool("task-action", action="claim", taskId=send_task()["id"])
    routing = {"routingReason": "skill", "routingNote": "Only the lead can decide."}
    assert worker.call_tool("send-task", task="Which?", agentId=lead.id, **routing)["task"]["status"] == "pending"
