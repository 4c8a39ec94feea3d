import pytest

pytestmark = pytest.mark.slow

REPORTS = [{"progress": "half"}, {"status": "completed"}, {"status": "failed"}]


def get_task(client, task):
    return client.request_json("GET", f"/api/tasks/{task['id']}")


@pytest.mark.parametrize("report", REPORTS)
def test_worker_cannot_report_on_or_unblock_a_leads_backlog_task(send_task, lead, worker, report):
    sign_off = send_task()
    dependent = send_task(dependsOn=[sign_off["id"]])
    lead.call_tool("task-action", action="to_backlog", taskId=sign_off["id"])

    assert worker.call_tool_expecting_error("store-progress", taskId=sign_off["id"], **report)["code"] == "wrong_state"
    assert (
        worker.call_tool_expecting_error("task-action", action="from_backlog", taskId=sign_off["id"])["code"]
        == "forbidden"
    )
    assert (
        worker.call_tool_expecting_error("task-action", action="claim", taskId=dependent["id"])["code"]
        == "dependencies_unmet"
    )
    assert lead.call_tool("store-progress", taskId=sign_off["id"], status="completed")["task"]["status"] == "completed"


@pytest.mark.parametrize("report", REPORTS)
def test_report_on_a_pool_task_has_the_checks_of_a_claim(send_task, worker, report):
    first = send_task()
    tasks = {
        "forbidden": send_task(requiredCapabilities=["rust"]),
        "dependencies_unmet": send_task(dependsOn=[first["id"]]),
    }
    for code, task in tasks.items():
        assert worker.call_tool_expecting_error("store-progress", taskId=task["id"], **report)["code"] == code
    worker.call_tool("store-progress", taskId=first["id"], progress="started")
    assert (
        worker.call_tool_expecting_error("store-progress", taskId=send_task()["id"], **report)["code"] == "agent_full"
    )


def test_progress_cannot_start_a_pending_offered_or_paused_task_beyond_capacity(send_task, operator, lead, worker):
    paused, pending, active = (
        operator.request_json("POST", "/api/tasks", {"task": "x", "agentId": worker.id}) for _ in range(3)
    )
    offered = send_task(to=worker, offerMode=True)
    worker.call_tool("store-progress", taskId=paused["id"], progress="started")
    worker.request_json("POST", f"/api/tasks/{paused['id']}/pause")
    worker.call_tool("store-progress", taskId=active["id"], progress="started")

    for task in (paused, pending, offered):
        assert (
            worker.call_tool_expecting_error("store-progress", taskId=task["id"], progress="x")["code"] == "agent_full"
        )
    assert lead.call_tool_expecting_error("store-progress", taskId=pending["id"], progress="x")["code"] == "agent_full"
    assert lead.call_tool_expecting_error("store-progress", taskId=offered["id"], progress="x")["code"] == "wrong_state"
    assert worker.call_tool("store-progress", taskId=active["id"], progress="half")["task"]["progress"] == "half"


@pytest.mark.parametrize("report", REPORTS)
def test_late_report_does_not_reclaim_a_released_task(send_task, lead, worker, report):
    task = send_task(to=worker)
    lead.call_tool("task-action", action="release", taskId=task["id"])

    assert worker.call_tool_expecting_error("store-progress", taskId=task["id"], **report)["code"] == "wrong_state"
    assert get_task(lead, task)["agentId"] is None
    worker.call_tool("task-action", action="claim", taskId=task["id"])
    assert worker.call_tool("store-progress", taskId=task["id"], **report)["success"]


def test_worker_cannot_replace_the_output_of_a_task_that_the_operator_finished(send_task, operator, worker):
    task = send_task()
    operator.request_json("POST", f"/api/tasks/{task['id']}/finish", {"status": "completed", "output": "Rejected"})

    error = worker.call_tool_expecting_error(
        "store-progress", taskId=task["id"], status="completed", output="Approved", force=True
    )
    assert (error["code"], get_task(operator, task)["output"]) == ("forbidden", "Rejected")
