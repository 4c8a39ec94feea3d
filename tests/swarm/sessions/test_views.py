from tests.harness import OPERATOR_KEY


def query_rows(agent, sql, *params):
    return agent.call_tool("db-query", sql=sql, params=list(params))["rows"]


def test_secrets_are_redacted_before_they_are_stored(worker, task_id):
    text = f"key {OPERATOR_KEY}"
    worker.request_json("POST", "/api/session-logs", {"sessionId": "s", "taskId": task_id, "lines": [text]})
    worker.call_tool("store-progress", taskId=task_id, status="completed", output=text)
    # `substr` would expose part of a stored secret, because response redaction matches only whole secrets.
    assert query_rows(worker, "SELECT substr(content, 1, 9) FROM session_logs WHERE taskId = ?", task_id) == [
        ["key [REDA"]
    ]
    assert query_rows(worker, "SELECT substr(output, 1, 9) FROM agent_tasks WHERE id = ?", task_id) == [["key [REDA"]]


def test_views_restrict_transcripts_but_not_sessions_or_costs(lead, worker, other, task_id):
    worker.request_json("POST", "/api/session-logs", {"sessionId": "s", "taskId": task_id, "lines": ["private"]})
    worker.request_json("POST", "/api/active-sessions", {"triggerType": "task_assigned", "taskId": task_id})
    worker.request_json("POST", "/api/session-costs", {"sessionId": "s", "taskId": task_id, "totalCostUsd": 0.25})
    sql = "SELECT content FROM session_logs WHERE taskId = ?"
    assert [query_rows(agent, sql, task_id) for agent in (worker, lead, other)] == [[["private"]], [["private"]], []]
    sql = (
        "SELECT agentId, totalCostUsd FROM active_sessions JOIN session_costs USING (taskId, agentId) WHERE taskId = ?"
    )
    assert query_rows(other, sql, task_id) == [[worker.id, 0.25]]


def test_cost_source_distinguishes_priced_from_unpriced(worker, task_id):
    for price in ({"totalCostUsd": 0}, {}):
        worker.request_json("POST", "/api/session-costs", {"sessionId": "s", "taskId": task_id, **price})
    sql = "SELECT costSource, totalCostUsd FROM session_costs WHERE taskId = ? ORDER BY costSource"
    assert query_rows(worker, sql, task_id) == [["harness", 0], ["unpriced", None]]
