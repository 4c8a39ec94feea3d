import pytest

from tests.swarm.sql.support import explain_query, is_on_sqlite, run_query

pytestmark = pytest.mark.slow


@pytest.fixture
def sqlite_worker(server, worker):
    if not is_on_sqlite(server):
        pytest.skip("PostgreSQL plans with its own statistics")
    return worker


@pytest.mark.parametrize(
    ("select_list", "clauses", "expected_index"),
    [
        ("status, count(*)", "createdAt > ? GROUP BY status", "created_at"),
        ("status, count(*)", "(? <= createdAt) GROUP BY 1", "created_at"),
        ("status, count(*)", "createdAt > datetime('now', ?1) GROUP BY 1 LIMIT 3", "created_at"),
        ("status, count(*)", "lastUpdatedAt > ? GROUP BY 1", "last_updated_at"),
        ("status, count(*)", "finishedAt >= ? GROUP BY 1", "finished_at_status"),
        ("DISTINCT status", "createdAt > ?", "created_at"),
        ("agentId, count(*)", "agentId IS NOT NULL AND createdAt > ? GROUP BY agentId", "created_at"),
        ("agentId, count(*)", "status = 'completed' AND createdAt > ? GROUP BY agentId", "created_at"),
        ("count(*)", "status IN ('completed', 'failed') AND createdAt BETWEEN ? AND '2100'", "created_at"),
        ("status, count(*)", "createdAt > ? AND priority IS NOT 1 = 1 AND NOT title IS NULL GROUP BY 1", "created_at"),
        ("count(*)", "status = 'pending' AND createdAt > ?", "status_last_updated_at"),
        ("count(*)", "parentTaskId = 'a' AND createdAt > ?", "parent_task_id"),
    ],
)
def test_a_report_on_a_time_window_searches_the_most_selective_index(
    sqlite_worker, select_list, clauses, expected_index
):
    plan = explain_query(sqlite_worker, f"SELECT {select_list} FROM agent_tasks WHERE {clauses}", "2027-01-01")

    assert f"INDEX ix_tasks_{expected_index} (" in plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name, count(t.id) FROM agents a LEFT JOIN agent_tasks t ON t.agentId = a.id AND t.createdAt > ? "
        "GROUP BY a.id",
        "SELECT name, (SELECT count(*) FROM agent_tasks t WHERE t.agentId = a.id AND t.createdAt > ?) FROM agents a",
    ],
)
def test_a_report_for_each_agent_searches_only_the_time_window(sqlite_worker, sql):
    assert "(agent_id=? AND created_at>?)" in explain_query(sqlite_worker, sql, "2027-01-01")


def test_a_query_with_a_limit_scans_the_index_of_its_order(sqlite_worker):
    sql = "SELECT id FROM agent_tasks WHERE createdAt > ? ORDER BY lastUpdatedAt DESC LIMIT 10"

    assert "ix_tasks_last_updated_at" in explain_query(sqlite_worker, sql, "2000-01-01")


def test_hints_change_neither_column_names_nor_rows(worker):
    worker.call_tool("send-task", task="work", taskType=worker.id)
    subquery = "(SELECT count(*) FROM agent_tasks WHERE(createdAt>?)AND status='unassigned'AND taskType=?)"

    result = run_query(worker, f"SELECT {subquery}", "2000-01-01", worker.id)

    assert (result["columns"], result["rows"]) == ([subquery], [[1]])
