import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarmlet.swarm.sql.protocol import HEAP_LIMIT
from tests.errors import assert_error, assert_names
from tests.harness import Server, wait_until
from tests.swarm.sql.support import query_expecting_error, query_rows, query_values, run_query

pytestmark = pytest.mark.slow

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT ?) "
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def test_rows_are_positional_and_keep_their_types(worker):
    result = run_query(worker, "SELECT ? AS a, ?, ?, ?, ?, x'00ff' AS blob", "é😀", 2**53 - 1, 0.5, True, None)
    assert result.pop("elapsed") >= 0
    assert result == {
        "columns": ["a", "?", "?", "?", "?", "blob"],
        "rows": [["é😀", 2**53 - 1, 0.5, 1, None, [0, 255]]],
        "total": 1,
        "dialect": "sqlite",
    }


def test_empty_result_includes_column_names(worker):
    result = worker.request_json("POST", "/api/db-query", {"query": "SELECT id, status FROM agent_tasks WHERE 0"})
    assert (result["columns"], result["rows"], result["total"]) == (["id", "status"], [], 0)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 'a;b'",
        "SELECT 'a;b';",
        "SELECT 'a;b' ; -- done; really",
        "/* one; two */ SELECT 'a;b' AS \"x;y\"",
        "\ufeff-- first;\r\nselect 'a;b';\r\n",
        "VALUES ('a;b')",
    ],
)
def test_semicolon_that_starts_no_statement_is_accepted(worker, sql):
    assert query_values(worker, sql) == ["a;b"]


@pytest.mark.parametrize(
    ("sql", "params", "code", "names"),
    [
        ("SELECT 1; SELECT 2", [], "invalid_sql", ["one statement"]),
        ("SELECT 1; DELETE FROM agents", [], "invalid_sql", ["one statement"]),
        ("-- nothing", [], "db_query_read_only", ["SELECT"]),
        ("SELECT FROM", [], "invalid_sql", ["syntax error"]),
        ("SELECT 'open", [], "invalid_sql", ["unrecognized token"]),
        ("SELECT 1\0", [], "invalid_sql", ["null character"]),
        ("SELECT ?, ?", [1], "invalid_sql", ["uses 2, and there are 1"]),
        ("SELECT ?", [[1]], "invalid_request", ["`params`", "json_each"]),
        ("SELECT " + "(" * 4000 + "1" + ")" * 4000, [], "invalid_sql", []),
        ("SELECT 1" + " " * 10_000, [], "invalid_arguments", ["`sql`", 10000]),
        ("SELECT json_extract('{', '$')", [], "invalid_sql", ["malformed JSON"]),
        ("SELECT created_at FROM agent_tasks", [], "invalid_sql", ["`created_at`", "`createdAt`"]),
        ("SELECT t.failure_reson FROM agent_tasks t", [], "invalid_sql", ["`failureReason`"]),
        ("SELECT createdAt FROM kv_entries", [], "invalid_sql", ["`createdAt`", "`created_at`"]),
        ('SELECT "stauts" FROM agent_tasks', [], "invalid_sql", ["`stauts`", "`status`"]),
        ('SELECT 1 FROM agent_tasks WHERE status = "failed"', [], "invalid_sql", ["`failed`", "quotes"]),
        ('SELECT s."lastInvokedAt" FROM skills s', [], "feature_absent", ["lastInvokedAt"]),
        ("SELECT isHumanFree FROM agent_tasks", [], "feature_absent", ["`isHumanFree`"]),
        ("SELECT zzz FROM kv_entries", [], "invalid_sql", ["`zzz`", "namespace", "key", "value"]),
        ("SELECT rowid FROM agent_tasks", [], "invalid_sql", ["`agent_tasks`", "rowid"]),
        ("SELECT * FROM tasks", [], "invalid_sql", ["`agent_tasks`"]),
        ("PRAGMA table_info(agent_task)", [], "invalid_sql", ["`agent_tasks`"]),
        ("SELECT 9007199254740992 AS big", [], "inexact_integer", ["`big`", 9007199254740992]),
        ("SELECT -9007199254740992", [], "inexact_integer", [-9007199254740992]),
        ("SELECT 1e999 AS far", [], "infinite_number", ["`far`", "inf"]),
        ("SELECT -1e999", [], "infinite_number", ["-inf"]),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_invalid_query_error_names_its_cause(worker, sql, params, code, names):
    assert_error(query_expecting_error(worker, sql, *params), code, *names)
    assert query_values(worker, "SELECT 1") == [1]


def test_double_quotes_name_a_column(worker):
    sql = 'SELECT "a""`b", \'"x"\' FROM (SELECT "id" AS "a""`b" FROM "agents" WHERE "agents"."id" = ?)'
    assert query_rows(worker, sql, worker.id) == [[worker.id, '"x"']]


def test_text_that_is_not_unicode_does_not_fail(worker):
    assert query_rows(worker, "SELECT CAST(x'61ff62' AS TEXT), ?", "a\0b") == [["a\ufffdb", "a\ufffdb"]]
    assert "\ufffd" in query_expecting_error(worker, "SELECT json_extract('{}', CAST(x'ff' AS TEXT))")["error"]


def test_all_of_100_000_rows_arrive_and_one_more_is_an_error(worker):
    assert query_values(worker, NUMBERS + "SELECT i FROM n", 100_000) == list(range(1, 100_001))
    assert (
        query_expecting_error(worker, NUMBERS + "SELECT i FROM n", 100_001, status=413)["code"]
        == "db_query_too_many_rows"
    )


@pytest.mark.parametrize(
    ("sql", "limit"),
    [
        (NUMBERS + "SELECT hex(zeroblob(500000)) FROM n", "48 MiB"),
        (NUMBERS + "SELECT zeroblob(30000000) FROM n LIMIT 1", "48 MiB"),
        (NUMBERS + "SELECT length(randomblob(900000000)) FROM n", "48 MiB"),
        (NUMBERS + "SELECT hex(zeroblob(500000)) || i FROM n ORDER BY -i", f"{HEAP_LIMIT >> 20} MiB"),
    ],
)
def test_oversized_query_error_names_the_limit(worker, sql, limit):
    assert limit in query_expecting_error(worker, sql, 5000, status=413)["error"]
    assert query_values(worker, "SELECT 1") == [1]


def test_mcp_tool_truncates_to_100_rows_and_reports_the_total(worker):
    truncated = worker.call_tool("db-query", sql=NUMBERS + "SELECT i FROM n", params=[150_000])
    assert (truncated["rows"], truncated["total"], truncated["truncated"]) == (
        [[i] for i in range(1, 101)],
        150_000,
        True,
    )
    assert_names(truncated["message"], 100, "150,000")
    complete = worker.call_tool("db-query", sql=NUMBERS + "SELECT i FROM n", params=[100])
    assert (len(complete["rows"]), complete["total"], complete["truncated"]) == (100, 100, False)


def test_parallel_queries_queue_and_each_has_its_own_caller(worker, other):
    for agent in (worker, other):
        agent.request_json("PUT", "/api/kv/whose", {"value": agent.id, "valueType": "string"})
    agents = [worker, other] * 20
    with ThreadPoolExecutor(12) as threads:
        results = threads.map(
            lambda agent: query_values(agent, "SELECT value FROM kv_entries WHERE key = 'whose'"), agents
        )
        assert list(results) == [[agent.id] for agent in agents]


def test_long_running_query_times_out(tmp_path):
    one_slow_call = "SELECT instr(hex(zeroblob(9000000)), hex(zeroblob(2000000)) || 'x')"
    with Server(tmp_path, query_timeout_seconds=1) as server, ThreadPoolExecutor(2) as threads:
        errors = threads.map(
            lambda sql: query_expecting_error(server.operator, sql, status=408), [ENDLESS, one_slow_call]
        )
        assert [result["code"] for result in errors] == ["db_query_timeout"] * 2
        # The timeout includes the start of a new query process, which can take more than 1 s on a loaded machine.
        wait_until(lambda: server.operator.request("POST", "/api/db-query", {"sql": "SELECT 1"}).status_code != 408)
        assert query_values(server.operator, "SELECT 1") == [1]


def test_a_query_process_starts_without_the_heavy_libraries():
    code = "import sys, swarmlet.swarm.sql.query_main; print({'sqlalchemy', 'sqlglot', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_script_runs_concurrent_large_and_failing_queries(worker):
    body = """
      const runQuery = (_, i) => ctx.swarm.db_query({sql: "SELECT ? AS i, ';' AS s", params: [i]});
      const results = await Promise.all(Array.from({length: 10}, runQuery));
      const many = await ctx.swarm.db_query({sql: args.sql, params: [100000]});
      const bad = await ctx.swarm.db_query({sql: "SELECT nme FROM agents"});
      return [results.map((a) => a.data.rows[0]), results[0].data.columns, many.data.rows.length, bad.success];
    """
    expected = [[[i, ";"] for i in range(10)], ["i", "s"], 100_000, False]
    assert worker.evaluate_script(body, {"sql": NUMBERS + "SELECT i FROM n"}) == expected


def test_named_parameters_take_params_in_the_order_of_first_use(worker):
    assert run_query(worker, "SELECT :b, @a, ':a', :b, ?", "first", "second", 3)["rows"] == [
        ["first", "second", ":a", "first", 3]
    ]
