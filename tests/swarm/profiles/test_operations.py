"""Profile texts, their history and the lead's checklist."""

import hashlib

import pytest

from tests.errors import assert_error
from tests.harness import Server, wait_until

PERSONA = "You review code carefully. " * 10


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


def test_each_change_is_a_version_with_its_author_and_diff(worker, lead):
    worker.call_tool("update-profile", toolsMd="one\ntwo\n", role="reviewer")
    worker.call_tool("update-profile", toolsMd="one\ntwo\n")
    agent = lead.call_tool("update-profile", agentId=worker.id, toolsMd="one\nthree\n", changeReason="Outdated")[
        "agent"
    ]
    assert (agent["toolsMd"], agent["role"]) == ("one\nthree\n", "reviewer")
    second, first = worker.call_tool("context-history", field="toolsMd")["versions"]
    assert (first["version"], first["changeSource"], first["contentLength"]) == (1, "self_edit", 8)
    assert (second["changeSource"], second["changedByAgentId"], second["changeReason"]) == (
        "lead_coaching",
        lead.id,
        "Outdated",
    )
    assert worker.call_tool("context-diff", versionId=second["id"])["diff"].endswith(" one\n-two\n+three")
    assert worker.call_tool("context-diff", versionId=first["id"])["fromVersion"] == 0


def test_worker_cannot_write_or_inspect_another_profile(worker, other):
    worker.call_tool("update-profile", setupScript="echo private", claudeMd="shared")
    version_id = worker.call_tool("context-history")["versions"][0]["id"]
    other.call_tool("update-profile", claudeMd="own")
    own_version_id = other.call_tool("context-history")["versions"][0]["id"]
    assert_error(other.call_tool_expecting_error("update-profile", agentId=worker.id, setupScript="x"), "forbidden")
    assert_error(
        other.call_tool_expecting_error("update-profile", claudeMd="x", changedByAgentId=worker.id), "forbidden"
    )
    assert_error(other.call_tool_expecting_error("update-profile", changeSource="lead_coaching"), "forbidden")
    assert_error(other.call_tool_expecting_error("context-history", agentId=worker.id), "forbidden")
    assert_error(other.call_tool_expecting_error("context-diff", versionId=version_id), "forbidden")
    error = other.call_tool_expecting_error("context-diff", versionId=own_version_id, compareToVersionId=version_id)
    assert_error(error, "invalid_arguments", "compareToVersionId")
    assert other.request("GET", f"/api/agents/{worker.id}/profile").status_code == 403

    def query_rows(agent, sql):
        return agent.call_tool("db-query", sql=sql, params=[worker.id])["rows"]

    texts_sql = 'SELECT "claudeMd", "setupScript" FROM agents WHERE id = ?'
    assert query_rows(other, texts_sql) == [["shared", None]]
    assert query_rows(worker, texts_sql) == [["shared", "echo private"]]
    history_sql = 'SELECT count(*) FROM context_versions WHERE "agentId" = ?'
    assert (query_rows(other, history_sql), query_rows(worker, history_sql)) == ([[0]], [[2]])


def test_swarm_listing_has_the_texts_only_on_request(worker):
    worker.call_tool("update-profile", soulMd=PERSONA, setupScript="true")

    def find_agent(**arguments):
        return next(agent for agent in worker.call_tool("get-swarm", **arguments)["agents"] if agent["id"] == worker.id)

    assert find_agent(includeFull=True) == find_agent() | {"soulMd": PERSONA}


def test_field_with_an_outdated_hash_is_skipped_and_the_others_are_written(worker):
    worker.call_tool("update-profile", claudeMd="current", toolsMd="current")
    hashes = {"claudeMd": hashlib.sha256(b"older").hexdigest(), "toolsMd": hashlib.sha256(b"current").hexdigest()}
    body = {"claudeMd": "new", "toolsMd": "new", "expectedHashes": hashes}
    agent = worker.request_json("PUT", f"/api/agents/{worker.id}/profile", body)
    assert (agent["claudeMd"], agent["toolsMd"], agent["staleFields"]) == ("current", "new", ["claudeMd"])


@pytest.mark.parametrize(("field", "length"), [("soulMd", 199), ("identityMd", 10_001), ("toolsMd", 20_001)])
def test_text_outside_its_limits_changes_nothing(worker, field, length):
    error = worker.call_tool_expecting_error("update-profile", claudeMd="x", **{field: "x" * length})
    assert_error(error, "invalid_arguments", field)
    assert worker.call_tool("context-history")["versions"] == []


def test_lead_injects_a_learning_that_the_worker_finds(worker, lead):
    arguments = {"agentId": worker.id, "learning": "Run zygomorphic checks first.", "category": "best-practice"}
    assert_error(worker.call_tool_expecting_error("inject-learning", **arguments), "forbidden")
    memory_id = lead.call_tool("inject-learning", **arguments)["memoryId"]
    assert memory_id in [match["id"] for match in worker.call_tool("memory-search", query="zygomorphic")["results"]]


def test_lead_gets_one_checklist_task_at_a_time(tmp_path):
    with Server(tmp_path, checklist_minutes=0.001) as server:
        lead = server.add_agent(isLead=True)

        def list_checklist_tasks():
            return lead.call_tool("get-tasks", includeHeartbeat=True, includeFull=True)["tasks"]

        lead.call_tool("update-profile", heartbeatMd="# Checklist\n- Look for stalled tasks")
        (task,) = wait_until(list_checklist_tasks)
        assert (task["taskType"], task["agentId"]) == ("heartbeat-checklist", lead.id)
        assert task["task"].endswith("- Look for stalled tasks")
        lead.call_tool("store-progress", taskId=task["id"], status="completed", output="Nothing to do")
        wait_until(lambda: len(list_checklist_tasks()) > 1)
        assert sorted(task["status"] for task in list_checklist_tasks()) == ["completed", "pending"]
