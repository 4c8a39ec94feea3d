"""Checks that SQLite and PostgreSQL return the same results for the same rows."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from swarmlet.core.clock import format_timestamp
from tests import postgres
from tests.conftest import require_postgres
from tests.harness import Server
from tests.scripts.builtin.support import run_builtin_script
from tests.swarm.sql.support import explain_query, open_row_inserter, run_query

pytestmark = pytest.mark.slow

AGENTS = ["ada", "Bob", "émile", None]
TEXTS = [None, "", "Timed out", "timed OUT", "50% of a_b\\c", "É", "é", "10", "9", "😀"]
COLUMNS = ["status", "agentId", "priority", "taskType", "failureReason", "finishedAt"]
CONSTANTS = ["'ada'", "'failed'", "'é'", "'9'", "''", "9", "1.5", "-1", "NULL", "datetime('now', '-50 hours')"]
PATTERNS = ["'t%'", "'%OUT'", "'É'", "'_'", "'%\\c'", "'1%'"]
AGGREGATES = ["count(*)", "count({})", "count(DISTINCT {})", "min({})", "max({})", "sum(priority)", "avg(priority)"]
TEMPLATES = [
    "SELECT {aggregate} FROM agent_tasks t WHERE {test}",
    "SELECT {column}, {aggregate} FROM agent_tasks t WHERE {test} GROUP BY 1",
    "SELECT {column} k, {aggregate} n FROM agent_tasks t GROUP BY k HAVING n > 1 ORDER BY n DESC, k LIMIT 3",
    "SELECT sum(CASE WHEN {test} THEN priority ELSE 0 END), sum({test}) FROM agent_tasks t",
    "SELECT id, {column} FROM agent_tasks t WHERE {test} ORDER BY {column} DESC, id LIMIT 4 OFFSET 1",
    "SELECT t.id, p.id FROM (SELECT 1) LEFT JOIN agent_tasks t ON {test} LEFT JOIN session_logs p ON p.taskId = t.id "
    "ORDER BY 1, 2",
    "SELECT id FROM session_logs WHERE taskId IN (SELECT t.id FROM agent_tasks t WHERE {test}) ORDER BY id",
    "WITH a AS (SELECT * FROM agent_tasks t WHERE {test}) SELECT hex({column}), id FROM a t ORDER BY id",
]


def insert_rows(server, now):
    rng = random.Random(9)
    fixed = {"is_heartbeat": False, "key": "", "source": "", "tags": "[]", "depends_on": "[]", "task": ""}
    with open_row_inserter(server) as insert:
        for number in range(60):
            time = format_timestamp(now - timedelta(hours=4 * rng.randrange(60)))
            times = {"created_at": time, "last_updated_at": time, "finished_at": rng.choice([time, time, None])}
            texts = {name: rng.choice(TEXTS) for name in ("task_type", "failure_reason")}
            state = {"status": rng.choice(["failed", "completed"]), "agent_id": rng.choice(AGENTS)}
            insert("tasks", id=f"t{number}", priority=rng.randrange(12), **times, **texts, **state, **fixed)
            call = {"type": "tool_use", "name": rng.choice(["Bash", "Read", "édit"])}
            line = {"content": json.dumps({"type": "assistant", "message": {"content": [call]}}), "line_number": number}
            session = {"agent_id": "ada", "session_id": "s", "iteration": 1, "cli": "claude", "created_at": time}
            insert("session_logs", id=f"l{number}", task_id=f"t{rng.randrange(60)}", **line, **session)


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    require_postgres()
    now, url = datetime.now(UTC) - timedelta(hours=1), postgres.get_shared_cluster().create_database()
    with (
        Server(tmp_path_factory.mktemp("sqlite"), database=None) as first,
        Server(tmp_path_factory.mktemp("postgresql"), database=url) as second,
    ):
        insert_rows(first, now)
        insert_rows(second, now)
        yield first.operator, second.operator


@pytest.mark.parametrize(
    ("name", "args", "non_empty_key"),
    [
        ("swarm-overview", {}, "tasksByStatus"),
        ("tool-usage", {}, "tools"),
        ("task-failure-audit", {"publishPage": False}, "groups"),
        ("task-failure-audit", {"groupBy": "agent", "limit": 5, "publishPage": False}, "groups"),
    ],
)
def test_builtin_scripts_return_the_same_results_on_both_databases(operators, name, args, non_empty_key):
    on_sqlite, on_postgres = (run_builtin_script(operator, name, **args) for operator in operators)
    assert on_sqlite[non_empty_key]
    assert on_postgres == on_sqlite


def generate_condition(rng, depth=2):
    if depth and rng.random() < 0.4:
        left, right = generate_condition(rng, depth - 1), generate_condition(rng, depth - 1)
        return rng.choice([f"{left} AND {right}", f"({left} OR {right})", f"NOT ({left})"])
    column, (one, two), negation = f"t.{rng.choice(COLUMNS)}", rng.sample(CONSTANTS, 2), rng.choice(["", "NOT"])
    return rng.choice(
        [
            f"{column} {rng.choice(['=', '<>', '<', '>=', 'IS'])} {one}",
            f"{column} {negation} IN ({one}, {two})",
            f"{column} {negation} BETWEEN {one} AND {two}",
            f"{column} {negation} LIKE {rng.choice(PATTERNS)}",
            f"{column} IS {negation} NULL",
            f"coalesce({column}, {one}) > {two}",
        ]
    )


def test_generated_queries_return_the_same_results_on_both_databases(operators):
    rng = random.Random(9)
    for _ in range(300):
        column = f"t.{rng.choice(COLUMNS)}"
        aggregate = rng.choice(AGGREGATES).format(rng.choice(COLUMNS))
        sql = rng.choice(TEMPLATES).format(column=column, aggregate=aggregate, test=generate_condition(rng))
        on_sqlite, on_postgres = (run_query(operator, sql) for operator in operators)
        assert (on_postgres["columns"], on_postgres["rows"]) == (on_sqlite["columns"], on_sqlite["rows"]), sql


def test_postgresql_runs_the_aggregation_and_receives_no_caller_text(operators):
    plan = explain_query(
        operators[1], "SELECT status, count(*) AS tally FROM agent_tasks WHERE agentId = 'ada' GROUP BY 1"
    )
    assert "GROUP BY" in plan
    assert "ada" not in plan
    assert "tally" not in plan
