import json

import pytest

from swarmlet.swarm.tasks.models import Task
from tests.harness import create_unique_name, wait_until
from tests.swarm.sql.support import explain_query, query_rows, query_values, run_query

pytestmark = pytest.mark.slow

NOW = "2027-01-02T10:00:00.000Z"


@pytest.fixture
def server(own_server):
    return own_server


def set_kv_entry(client, key, value, **options):
    client.request_json("PUT", f"/api/kv/{key}", {"value": value, **options})


@pytest.fixture
def add_script(insert):
    def insert_script(owner, *sources):
        script, common = create_unique_name("script"), {"description": "", "intent": ""}
        times = {"created_at": NOW, "updated_at": NOW}
        insert("scripts", id=script, owner=owner, name=sources[-1], version=len(sources), **times, **common)
        for version, source in enumerate(sources, 1):
            fields = {"id": create_unique_name("v"), "content_hash": "", "changed_at": NOW, "signature": "{}", **common}
            insert("script_versions", script_id=script, version=version, source=source, **fields)
        return script

    return insert_script


@pytest.fixture
def add_run(insert):
    def insert_run(agent, text):
        run = create_unique_name("run")
        texts = dict.fromkeys(["source", "args", "output", "error", "stdout", "stderr"], text)
        insert("script_runs", id=run, agent_id=agent.id, kind="inline", status="failed", started_at=NOW, **texts)
        return run

    return insert_run


def test_task_view_has_the_same_fields_as_the_api(worker, other, operator):
    task = operator.request_json("POST", "/api/tasks", {"task": "Count", "agentId": worker.id, "tags": ["a", "b"]})
    result = run_query(other, "SELECT * FROM agent_tasks WHERE id = ?", task["id"])
    row = dict(zip(result["columns"], result["rows"][0], strict=True))
    assert set(row) == {field.alias for field in Task.model_fields.values()} - {"origin", "causes"}
    row |= {name: json.loads(row[name]) for name in ("tags", "dependsOn")}
    assert all(value == task.get(name) for name, value in row.items())


def test_agent_view_derives_status_from_tasks(worker, lead, operator):
    task = operator.request_json("POST", "/api/tasks", {"task": "Work", "agentId": worker.id})
    worker.call_tool("store-progress", taskId=task["id"], progress="begun")
    sql = "SELECT status, isLead, claudeMd FROM agents WHERE id IN (?, ?) ORDER BY isLead"
    assert query_rows(worker, sql, worker.id, lead.id) == [["busy", 0, None], ["idle", 1, None]]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ('say "hi"\n\\u0000 é😀\\', "string", 'say "hi"\n\\u0000 é😀\\'),
        ("a\0b\\\0", "string", "a\ufffdb\\\ufffd"),
        ({"a": [1]}, "json", '{"a":[1]}'),
        ("text", "json", '"text"'),
        (7, "integer", "7"),
    ],
)
def test_kv_values_read_as_text(worker, value, kind, expected):
    set_kv_entry(worker, worker.id, value, valueType=kind)
    assert query_rows(worker, "SELECT value, value_type FROM kv_entries WHERE key = ?", worker.id) == [[expected, kind]]


def test_row_filter_preserves_column_affinity(worker):
    set_kv_entry(worker, worker.id, 7, valueType="integer")
    assert query_values(
        worker, "SELECT count(*) FROM kv_entries WHERE key = ? AND value = 7 AND created_at > '0'", worker.id
    )[0]


def test_an_expired_entry_is_absent(worker):
    sql = "SELECT key FROM kv_entries WHERE namespace = ?"
    set_kv_entry(worker, "brief", 1, namespace=worker.id, expiresInSec=0.05)
    set_kv_entry(worker, "lasting", 1, namespace=worker.id, expiresInSec=600)
    wait_until(lambda: query_values(worker, sql, worker.id) == ["lasting"], timeout_seconds=2)


def test_kv_view_returns_the_same_namespaces_as_kv_list(worker, other, lead, operator):
    key = create_unique_name("key")
    namespaces = [create_unique_name("shared"), f"TASK:AGENT:{other.id}", f"task:agent:{worker.id}x"]
    namespaces += [prefix + agent.id for prefix in ("task:agent:", "mcp:overflow:") for agent in (worker, other)]
    for namespace in namespaces:
        set_kv_entry(operator, key, 1, namespace=namespace)
    for caller, count in ((worker, 4), (lead, 5), (operator, 7)):
        listed = {name for name in namespaces if caller.request("GET", f"/api/kv/_/{name}").is_success}
        assert set(query_values(caller, "SELECT namespace FROM kv_entries WHERE key = ?", key)) == listed
        assert len(listed) == count


def test_private_scripts_and_runs_are_visible_only_to_owner_lead_and_operator(
    worker, other, lead, operator, add_script, add_run
):
    shared = add_script("", create_unique_name("old"), "shared")
    private = add_script(worker.id, create_unique_name("old"), "private")
    run = add_run(worker, "ran")
    for caller, is_visible in ((worker, True), (other, False), (lead, True), (operator, True)):
        sql = "SELECT scope, scopeId, source FROM scripts WHERE id IN (?, ?) ORDER BY scope DESC"
        expected = [["global", None, "shared"]] + [["agent", worker.id, "private"]] * is_visible
        assert query_rows(caller, sql, shared, private) == expected
        sql = "SELECT count(*) FROM script_versions WHERE scriptId IN (?, ?)"
        assert query_values(caller, sql, shared, private) == [2 + 2 * is_visible]
        assert query_values(caller, "SELECT source FROM script_runs WHERE id = ?", run) == ["ran"] * is_visible


def test_no_error_quotes_a_hidden_row(worker, other, add_script, add_run):
    secret = create_unique_name("secret")
    set_kv_entry(other, secret, secret, valueType="string")
    script, run = add_script(other.id, secret), add_run(other, secret)
    hidden = {
        "kv_entries": f"namespace = 'task:agent:{other.id}'",
        "scripts": f"id = '{script}'",
        "script_versions": f"scriptId = '{script}'",
        "script_runs": f"id = '{run}'",
    }
    for view, row in hidden.items():
        quoted_count = 0
        for column in query_values(worker, "SELECT name FROM pragma_table_info(?)", view):
            # A bad JSON path is quoted in its error.
            failing_expression = f"json_extract('{{}}', CASE WHEN {column} = '{secret}' THEN {column} END)"
            for where in (
                failing_expression,
                f"{row} AND {failing_expression}",
                f"({row} AND {failing_expression}) OR ({row} AND {failing_expression} > 1)",
            ):
                sql = f"SELECT count(*) FROM {view} WHERE {where}"
                assert query_values(worker, sql) == [0]
                quoted_count += secret in other.request("POST", "/api/db-query", {"sql": sql}).text
        assert quoted_count, "the error must quote the row for its owner"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM kv_entries WHERE namespace = 'a'",
        "SELECT * FROM script_runs WHERE agentId = 'a'",
        "SELECT * FROM scripts s JOIN script_versions v ON v.scriptId = s.id WHERE s.id = 'a'",
    ],
)
def test_views_with_a_row_filter_use_indexes(worker, sql):
    assert "SCAN" not in explain_query(worker, sql)


def test_config_and_installation_views_hide_other_agents_rows(operator, worker, other):
    operator.call_tool("set-config", scope="agent", scopeId=worker.id, key="EDITOR_NAME", value="vi")
    worker.call_tool("skill-uninstall", id="swarm-scripts")
    for sql in (
        "SELECT count(*) FROM swarm_config WHERE scopeId = ?",
        "SELECT count(*) FROM agent_skills WHERE agentId = ?",
    ):
        assert [query_values(agent, sql, worker.id) for agent in (worker, other)] == [[1], [0]]
    assert "value" not in run_query(worker, "SELECT * FROM swarm_config")["columns"]


@pytest.mark.parametrize("table", ["memory_link", "skill_files", "script_run_sources"])
def test_compatibility_view_can_be_joined(worker, table):
    assert query_rows(worker, f"SELECT * FROM agents JOIN {table}") == []


def test_session_logs_can_be_ordered_by_rowid(worker):
    assert query_rows(worker, "SELECT rowid AS seq FROM session_logs ORDER BY seq") == []
