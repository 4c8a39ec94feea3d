import pytest

from tests.harness import create_unique_name


@pytest.fixture
def server(each_server):
    return each_server


def test_transcript_order_is_preserved_across_batches(worker, task_id):
    session = {"sessionId": create_unique_name("session"), "iteration": 1, "taskId": task_id}
    for lines in (["a", "b"], ["MAX_TOKENS=4096"]):
        response = worker.request("POST", "/api/session-logs", {**session, "lines": lines})
        assert (response.status_code, response.json()) == (201, {"success": True, "count": len(lines)})

    def read_lines(**params):
        logs = worker.request_json("GET", f"/api/tasks/{task_id}/session-logs", params=params)["logs"]
        return [(line["lineNumber"], line["content"]) for line in logs]

    assert read_lines() == [(0, "a"), (1, "b"), (2, "MAX_TOKENS=4096")]
    assert read_lines(limit=2) == read_lines()[1:]


def test_transcript_batch_repeated_with_its_idempotency_key_is_stored_once(worker, task_id):
    batch = {"sessionId": create_unique_name("session"), "taskId": task_id, "lines": ["a", "b"]}
    for key in ("first", "first", "second"):
        assert worker.request_json("POST", "/api/session-logs", {**batch, "idempotencyKey": key})["count"] == 2
    logs = worker.request_json("GET", f"/api/tasks/{task_id}/session-logs")["logs"]
    assert [line["content"] for line in logs] == ["a", "b", "a", "b"]


def test_only_the_assignee_and_leads_can_access_a_session(lead, worker, other, task_id):
    reports = {
        "/api/session-logs": {"sessionId": "s", "lines": ["private"]},
        "/api/active-sessions": {"triggerType": "task_assigned"},
        "/api/session-costs": {"sessionId": "s"},
    }
    for path, body in reports.items():
        worker.request_json("POST", path, {**body, "taskId": task_id})
        assert other.request("POST", path, {**body, "taskId": task_id}).status_code == 403
    assert other.request("POST", "/api/session-costs", {"sessionId": "s", "agentId": worker.id}).status_code == 403
    for method, path in [
        ("GET", f"/api/tasks/{task_id}/session-logs"),
        ("PUT", f"/api/active-sessions/heartbeat/{task_id}"),
        ("DELETE", f"/api/active-sessions/by-task/{task_id}"),
    ]:
        assert other.request(method, path).status_code == 403
        lead.request_json(method, path)


def test_task_has_one_session_which_is_deleted_when_it_finishes(worker, task_id):
    for _ in range(2):
        body = {"agentId": worker.id, "triggerType": "task_assigned", "taskId": task_id}
        session = worker.request_json("POST", "/api/active-sessions", body)["session"]
    assert worker.request_json("GET", "/api/active-sessions", params={"agentId": worker.id}) == {"sessions": [session]}
    assert worker.request_json("PUT", f"/api/active-sessions/heartbeat/{task_id}") == {"updated": True}

    worker.call_tool("store-progress", taskId=task_id, status="completed")
    assert worker.request_json("PUT", f"/api/active-sessions/heartbeat/{task_id}") == {"updated": False}
    assert worker.request_json("DELETE", f"/api/active-sessions/by-task/{task_id}") == {"deleted": False}


def test_costs_are_stored_and_an_unknown_cost_stays_null(worker, task_id):
    for cost_usd in (0.25, None):
        body = {"sessionId": "s", "taskId": task_id, "totalCostUsd": cost_usd, "inputTokens": 3_000_000_000}
        worker.request_json("POST", "/api/session-costs", body)
    costs = worker.request_json("GET", "/api/session-costs", params={"taskId": task_id})["costs"]
    assert [(cost["totalCostUsd"], cost["inputTokens"]) for cost in costs] == [(None, 3e9), (0.25, 3e9)]
