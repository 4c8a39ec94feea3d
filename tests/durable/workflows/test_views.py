"""The `db_query` views of workflow runs, on each database."""

import json

import pytest

from tests.durable.graphs import build_match_node, build_node, build_task_node, build_wait_node, run_nodes

STEP_COLUMNS = ["id", "nodeId", "nodeType", "status", "retryCount", "nextPort", "error", "output"]


@pytest.fixture
def server(each_server):
    return each_server


def query_rows(agent, sql, run):
    return agent.call_tool("db-query", sql=sql, params=[run.id])["rows"]


def assert_view_matches_steps(agent, run):
    rows = query_rows(
        agent, f"SELECT {', '.join(STEP_COLUMNS)} FROM workflow_run_steps WHERE runId = ? ORDER BY id", run
    )
    steps = sorted(run.get_workflow_details()["steps"], key=lambda step: step["id"])
    expected_rows = [[step.get(name) for name in STEP_COLUMNS] for step in steps]
    assert [[*row[:-1], row[-1] and json.loads(row[-1])] for row in rows] == expected_rows


def test_views_agree_with_get_workflow_run_and_apply_its_rights(worker, other):
    body = {"type": "agent-task", "config": {"template": "Review {{item.id}}."}}
    config = {"over": [{"id": "a.1"}, {"id": "b"}], "itemKey": "id", "body": body}
    validation = {"config": {"schema": {"required": ["results"]}}}
    retry = {"maxRetries": 1, "baseDelayMs": 0}
    nodes = (
        build_match_node("gate", "trigger.text", "gt", 1, next={"false": "is_set"}),
        build_match_node("is_set", "trigger.text", "exists", next={"true": "each"}),
        build_node("each", "foreach", config, retry=retry, validation=validation, next=["wait", "write"]),
        build_wait_node("wait", "deployed", {"timeoutMs": 0}),
        build_task_node("write", outputSchema={"required": ["absent"]}),
    )
    run = run_nodes(worker, *nodes, data={"text": "a\0b"}, on_failure="continue")
    run.finish_task("each.b", status="failed", failureReason="offline")
    run.wait_for_step("each.b#1#retry-1")
    assert_view_matches_steps(worker, run)
    for label in ("each.a.1", "each.b#1#retry-1", "write"):
        run.finish_task(label, "done")
    run.wait_for_output()
    assert_view_matches_steps(worker, run)
    sql = "SELECT status, triggerType, triggeredByAgentId, triggerData FROM workflow_runs WHERE id = ?"
    assert query_rows(worker, sql, run) == [["completed", "manual", worker.id, '{"text":"a\\u0000b"}']]
    assert query_rows(worker, "SELECT workflowRunId = id FROM script_runs WHERE id = ?", run) == [[1]]
    assert (
        query_rows(other, sql, run) == query_rows(other, "SELECT id FROM workflow_run_steps WHERE runId = ?", run) == []
    )
