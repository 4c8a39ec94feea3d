import operator as operators
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.core.clock import format_timestamp
from swarmlet.swarm.sql import timestamp_rewriter
from tests.swarm.sql.support import explain_query, is_on_sqlite, query_values, run_query

pytestmark = pytest.mark.slow

MIDNIGHT = datetime(2020, 1, 2, tzinfo=UTC)
OFFSETS_MS = [-86_400_000, -3_600_000, -1000, -1, 0, 1, 999, 1000, 60_000, 3_600_000, 86_399_000, 86_400_000]
TIMES = [MIDNIGHT + timedelta(milliseconds=offset) for offset in OFFSETS_MS]
OPERATORS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "<>": "ne", "IS": "eq", "IS NOT": "ne"}


@pytest.fixture(scope="module")
def client(own_server, insert):
    """Each task's priority is its index in TIMES. An additional task with priority 99 is ten minutes old."""
    fixed = {"status": "failed", "is_heartbeat": False, "key": "", "source": "", "tags": "[]", "depends_on": "[]"}
    for index, moment in [*enumerate(TIMES), (99, datetime.now(UTC) - timedelta(minutes=10))]:
        times = {"created_at": format_timestamp(moment), "last_updated_at": format_timestamp(moment)}
        insert("tasks", id=str(index), priority=index, task="", **times, **fixed)
    return own_server.add_agent()


def truncate_to_second(moment):
    return moment.replace(microsecond=0)


def identity(moment):
    return moment


# Each entry is an SQL template and a function that returns the time that it evaluates to.
SUBJECTS = [
    ("{c}", identity),
    ("({c})", identity),
    ("coalesce(NULL, {c})", identity),
    ("CAST({c} AS TEXT)", identity),
    ("iif(1, {c}, NULL)", identity),
    ("CASE WHEN 1 THEN {c} ELSE datetime('now') END", identity),
    ("(SELECT {c})", identity),
    ("{c} COLLATE NOCASE", identity),
    ("datetime({c})", truncate_to_second),
    ("coalesce(datetime({c}), {c})", truncate_to_second),
]
BOUNDS = [
    ("datetime('{iso}')", truncate_to_second),
    ("DATETIME ( /* ) */ '{iso}', '+1 hour', '-60 minutes')", truncate_to_second),
    ("(SELECT datetime('{iso}'))", truncate_to_second),
    ("'{iso}'", identity),
    ("'{plain}'", truncate_to_second),
    ("'{micro}'", identity),
    ("'{zoned}'", identity),
    ("'{day}' || ' ' || '{clock}'", truncate_to_second),
    ("strftime('%Y-%m-%d %H:%M', '{iso}')", lambda moment: moment.replace(second=0, microsecond=0)),
    ("date('{iso}')", lambda moment: moment.replace(hour=0, minute=0, second=0, microsecond=0)),
    ("?1", truncate_to_second),
]
FRAMES = [
    ("SELECT priority FROM agent_tasks WHERE {test}", "createdAt"),
    ("SELECT t.priority FROM agent_tasks t WHERE\n-- é😀\n{test}", 't."CREATEDAT"'),
    ("SELECT priority FROM agent_tasks GROUP BY priority HAVING {test}", "max(createdAt)"),
    ("SELECT p FROM (SELECT priority p, lastUpdatedAt seen FROM agent_tasks) WHERE {test}", "seen"),
    ("WITH a(p, x) AS (SELECT priority, createdAt FROM agent_tasks) SELECT p FROM a WHERE {test}", "a.x"),
    (
        "WITH a AS (SELECT priority, min(createdAt) OVER (PARTITION BY id) AS x FROM agent_tasks), "
        "b AS (SELECT priority, x AS y FROM a) SELECT priority FROM b WHERE {test}",
        "y",
    ),
    ("SELECT t.priority FROM agents a JOIN agent_tasks t ON {test}", "t.createdAt"),
]


@st.composite
def bounds(draw):
    """Draw an SQL timestamp expression, the time that it evaluates to, and its parameters."""
    moment = draw(st.sampled_from(TIMES))
    template, evaluate = draw(st.sampled_from(BOUNDS))
    if "micro" in template:
        moment += timedelta(microseconds=draw(st.sampled_from([-1, 0, 1])))
    plain = f"{moment:%Y-%m-%d %H:%M:%S}"
    zoned = moment.astimezone(timezone(timedelta(hours=-5, minutes=-30))).isoformat()
    micro = f"{plain}.{moment:%f}"
    sql = template.format(
        iso=format_timestamp(moment), plain=plain, zoned=zoned, micro=micro, day=plain[:10], clock=plain[11:]
    )
    return sql, evaluate(moment), [plain] if sql == "?1" else []


def query_priorities(client, sql, *params):
    return sorted(index for index in query_values(client, sql, *params) if index != 99)


@settings(max_examples=200)
@given(st.sampled_from(FRAMES), st.sampled_from(SUBJECTS), st.sampled_from(list(OPERATORS)), bounds(), st.booleans())
def test_timestamp_comparison_is_chronological(client, frame, subject, symbol, bound, swapped):
    (sql, column), (template, evaluate), (bound_sql, instant, params) = frame, subject, bound
    if "(" in column and "SELECT" in template:
        template = "{c}"  # SQLite rejects an outer aggregate in this subquery.
    order = -1 if swapped else 1
    test = f" {symbol} ".join([template.format(c=column), bound_sql][::order])
    predicate = getattr(operators, OPERATORS[symbol])
    expected = [index for index, moment in enumerate(TIMES) if predicate(*[evaluate(moment), instant][::order])]
    assert query_priorities(client, sql.format(test=test), *params) == expected


@given(st.sampled_from(FRAMES), bounds(), bounds().filter(lambda bound: not bound[2]))
def test_between_in_and_case_compare_timestamps_chronologically(client, frame, low, high):
    sql, column = frame
    tests = {
        f"{column} BETWEEN {low[0]} AND {high[0]}": lambda moment: low[1] <= moment <= high[1],
        f"{column} NOT IN ({low[0]}, {high[0]})": lambda moment: moment not in (low[1], high[1]),
        f"{column} IN (SELECT {low[0]} UNION SELECT {high[0]} AS x)": lambda moment: moment in (low[1], high[1]),
        f"({column}, 1) > ({low[0]}, 0)": lambda moment: moment >= low[1],
        f"CASE {column} WHEN {low[0]} THEN 1 END": lambda moment: moment == low[1],
    }
    for test, predicate in tests.items():
        expected = [index for index, moment in enumerate(TIMES) if predicate(moment)]
        assert query_priorities(client, sql.format(test=test), *low[2]) == expected, test


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("createdAt > datetime('now', '-1 hour')", [99]),
        ("createdAt>datetime('now','-5 minutes')", []),
        ("priority = 99 AND createdAt < CURRENT_TIMESTAMP", [99]),
        ("priority = 99 AND(createdAt)<datetime()AND'2020-01-01 00:00'<createdAt", [99]),
        ("createdAt > datetime(lastUpdatedAt, '+1 second')", []),
        ("replace(createdAt, 'T', ' ') > datetime('now', '-1 hour')", [99]),
        ("replace(createdAt, 'T', ' ') > datetime('now', '-5 minutes')", []),
        ("julianday(createdAt) > julianday('now', '-1 hour')", [99]),
        ("createdAt >= '2020-01-02 01' AND createdAt < '2020-01-02 24:00'", [9, 10]),
        ("createdAt > '2020-02'", [99]),
        ("createdAt IN (SELECT atom FROM json_each('[\"2020-01-02 00:00:00\"]'))", [4]),
    ],
)
def test_common_timestamp_conditions_select_the_expected_rows(client, where, expected):
    assert query_values(client, f"SELECT priority FROM agent_tasks WHERE {where} ORDER BY 1") == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM agent_tasks WHERE createdAt > datetime('now', '-1 hour')",
        "SELECT id FROM agent_tasks t WHERE CURRENT_TIMESTAMP < t.lastUpdatedAt",
        "WITH a AS (SELECT id, createdAt AS x FROM agent_tasks) SELECT id FROM a WHERE x BETWEEN '2020' AND datetime()",
    ],
)
def test_rewritten_comparison_uses_the_timestamp_index(client, sql):
    if is_on_sqlite(client.server):
        assert "SEARCH" in explain_query(client, sql)
        assert "_at>?" in explain_query(client, sql)
    else:
        # A condition on a column of a CTE is tested after the copy.
        assert ("WHERE" in explain_query(client, sql)) != sql.startswith("WITH")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT datetime('2020-01-02T10:00:00.000Z'), min(createdAt)  <  datetime('now') /* c */ FROM agent_tasks",
        "SELECT * FROM (SELECT sum(CURRENT_TIMESTAMP>'2001-01-01 00:00' AND createdAt>'2001') FROM agent_tasks)",
        "SELECT count(*) FROM agent_tasks WHERE CAST(strftime('%H', createdAt) AS INTEGER) = '0'",
        "SELECT count(*) FROM agent_tasks WHERE strftime('%Y-%m-%d %H', createdAt) = '2020-01-02 00'",
        "SELECT count(*) FROM agent_tasks WHERE date(createdAt) = '2020-01-02' AND priority > '4'",
        "SELECT count(*) FROM agent_tasks WHERE createdAt LIKE '2020-01-02T%' ESCAPE '\\' AND createdAt IS TRUE",
        "SELECT count(*) FROM agent_tasks WHERE createdAt NOTNULL AND finishedAt ISNULL AND createdAt NOT NULL = 1",
        "SELECT [id], `key` FROM agent_tasks WHERE createdAt == createdAt AND id NOT GLOB '9*' ORDER BY 1 LIMIT 1, 2",
        "SELECT count(*) FILTER (WHERE createdAt > '2001'), group_concat(DISTINCT status) FROM agent_tasks",
        "SELECT CAST(priority AS UNSIGNED BIG INT), CAST(id AS whatever) FROM agent_tasks WHERE createdAt > '2021'",
        "SELECT trim(id, '9'), substr(id, 1), char(65), 0x10, .5, ~1, 1<<2 FROM agent_tasks WHERE createdAt > '2021'",
        "SELECT json_object('a', 1), json_extract('[1]', '$[#-1]') FROM agent_tasks WHERE createdAt > '2021'",
        "SELECT like('9%', id), glob('9*', id), replace(id, '9', '') FROM agent_tasks WHERE createdAt > '2021'",
        "SELECT id date, id 'time', id interval, id AS end, id first FROM agent_tasks WHERE createdAt > '2021'",
        "SELECT sum(1) OVER w FROM agent_tasks WHERE createdAt > '2021' WINDOW w AS (ORDER BY id GROUPS 1 PRECEDING)",
        "WITH a AS MATERIALIZED (SELECT id FROM agent_tasks WHERE createdAt > '2021') SELECT '99' IN a;",
        "VALUES (datetime('2020-01-01') < '2021'), (2)",
    ],
)
def test_query_without_mixed_formats_returns_the_same_as_plain_sqlite(client, sql):
    tasks = run_query(client, "SELECT * FROM agent_tasks")
    with closing(sqlite3.connect(":memory:")) as plain:
        plain.execute(query_values(client, "SELECT sql FROM sqlite_master WHERE name = 'agent_tasks'")[0])
        plain.executemany(f"INSERT INTO agent_tasks VALUES ({','.join('?' * len(tasks['columns']))})", tasks["rows"])
        cursor = plain.execute(sql)
        expected = [column[0] for column in cursor.description], [list(row) for row in cursor]
    result = run_query(client, sql)
    assert (result["columns"], result["rows"]) == expected


@given(st.one_of(st.none(), st.integers(), st.binary(), st.text(), st.datetimes().map(str)))
def test_normalize_timestamp_is_idempotent(value):
    normalized = timestamp_rewriter.normalize_timestamp(value)
    assert timestamp_rewriter.normalize_timestamp(normalized) == normalized
