import pytest

from swarmlet.server import registry
from swarmlet.swarm.sql.views import View
from tests.errors import assert_error
from tests.swarm.sql.support import is_on_sqlite, query_expecting_error, query_rows, query_values

VIEWS = {view.name for view in registry.list_contributions(View)}


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM agent_tasks",
        "UPDATE agents SET isLead = 1",
        "WITH x AS (SELECT 1) INSERT INTO kv_entries (key) SELECT * FROM x",
        "WITH x AS (SELECT 1) DELETE FROM agents RETURNING id",
        "DROP VIEW kv_entries",
        "CREATE TEMP TABLE kept AS SELECT * FROM kv_entries",
        "ATTACH '{file}' AS other",
        "VACUUM INTO '{file}'",
        "BEGIN",
        "EXPLAIN SELECT 1",
        "EXPLAIN QUERY PLAN DELETE FROM agents",
        "PRAGMA query_only = OFF",
        "PRAGMA database_list",
        "SELECT * FROM pragma_database_list",
        "SELECT * FROM pragma_table_list",
    ],
)
def test_write_statements_are_rejected_even_for_the_operator(operator, tmp_path, sql):
    assert query_expecting_error(operator, sql.format(file=tmp_path / "copy.db"))["code"] == "db_query_read_only"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM agent_tokens",
        "SELECT count(*) FROM store.agent_tokens",
        "SELECT * FROM main.kv_entries",
        "SELECT * FROM store.kv_entries",
        "SELECT * FROM store.sqlite_master",
        "SELECT 'x' IN agent_tokens",
        "WITH agents AS (SELECT * FROM agent_tokens) SELECT * FROM agents",
        "WITH kv_entries AS (SELECT * FROM store.kv_entries) SELECT * FROM kv_entries",
        "SELECT count(*) FROM dbstat",
        "SELECT * FROM main.dbstat WHERE schema = 'store'",
        "SELECT * FROM sqlite_dbpage('store')",
        "SELECT 1 FROM sqlite_stmt JOIN (SELECT 'x' AS sql) USING (sql)",
        "PRAGMA table_info(agent_tokens)",
        "SELECT * FROM pragma_table_info('agent_' || 'tokens')",
    ],
)
def test_tables_other_than_the_views_are_unknown(operator, sql):
    # Only the error for an unknown table lists the views.
    assert_error(query_expecting_error(operator, sql), "invalid_sql", "agent_tasks", "scheduled_tasks")


@pytest.mark.parametrize("call", ["load_extension('none')", "fts3_tokenizer('simple')", "caller_id()"])
def test_unsafe_and_internal_functions_are_unavailable(operator, call):
    assert call.partition("(")[0] in query_expecting_error(operator, f"SELECT {call}")["error"]


def test_the_columns_of_a_stored_table_cannot_be_listed(operator):
    error = query_expecting_error(operator, "SELECT * FROM pragma_table_info('agents', 'store')")
    assert error["code"] == ("db_query_read_only" if is_on_sqlite(operator.server) else "invalid_sql")


def test_schema_tables_list_only_the_views(worker):
    assert set(query_values(worker, "SELECT name FROM sqlite_master")) == VIEWS
    assert "createdAt TEXT" in query_values(worker, "SELECT sql FROM sqlite_schema WHERE name = 'agents'")[0]
    assert [row[1:3] for row in query_rows(worker, "PRAGMA table_info(kv_entries);")][:2] == [
        ["namespace", "TEXT"],
        ["key", "TEXT"],
    ]
    having_status = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'status'"
    assert set(query_values(worker, having_status)) >= {"agent_tasks", "agents", "script_runs"}


@pytest.mark.parametrize("view", sorted(VIEWS))
def test_each_view_can_be_read(worker, view):
    assert len(query_rows(worker, f"SELECT * FROM {view} LIMIT 1")) <= 1


def test_json_each_returns_a_row_per_element(worker):
    assert query_values(worker, "SELECT value FROM json_each(?)", "[1, 2]") == [1, 2]
