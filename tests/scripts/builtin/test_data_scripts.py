import calendar
import json
import random
from datetime import datetime, timedelta, timezone
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.errors import assert_names
from tests.scripts.builtin.support import run_builtin_script, run_expecting_error

NOW = "2028-03-31T10:30:00Z"  # A Friday, in a leap year.
DATA = {"items": [{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}], "a|b": "😀é", "none": None, "zero": 0}

values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a|.]"\\é', max_size=3), inner, max_size=3),
)
texts = st.lists(st.sampled_from(["a", "b", "c", "", "@@", "+a"]), max_size=12).map("\n".join)


@pytest.fixture(scope="module")
def agent(server):
    return server.add_agent()


@pytest.mark.parametrize(
    ("query", "result", "matches"),
    [
        (".", DATA, 1),
        (".items[].id", [1, 2], 2),
        (".items | .[-1] | .id", 2, 1),
        (".items[].tags[]", ["a"], 1),
        ('.["a|b"] | length', 2, 1),
        ("keys", list(DATA), 1),
        (".items[0] | values", [1, ["a"]], 1),
        (".[] | type", ["array", "string", "null", "number"], 4),
        (".constructor.name", None, 1),
        (".zero", 0, 1),
    ],
)
def test_json_query_evaluates_paths_and_functions(agent, query, result, matches):
    for data in (DATA, json.dumps(DATA)):
        assert run_builtin_script(agent, "json-query", data=data, query=query) == {"result": result, "matches": matches}


@pytest.mark.parametrize(
    ("query", "expected_name"),
    [
        ("..", "`..`"),
        ("..id", "`..id`"),
        (".items.id", '"id"'),
        (".none[]", "null"),
        (".zero | length", "number"),
        ("sort", "`sort`"),
        (".items[1:]", "`[1:]`"),
        (".a-b", "`-b`"),
        (". keys", "`keys`"),
        (".[01]", "`[01]`"),
    ],
)
def test_json_query_rejects_unsupported_queries(agent, query, expected_name):
    assert_names(run_expecting_error(agent, "json-query", data=DATA, query=query), expected_name)


@settings(max_examples=50)
@given(values, st.data())
def test_json_query_returns_the_value_at_any_path(agent, document, draws):
    query, value = ".[0]", document
    while value and isinstance(value, list | dict):
        key = draws.draw(st.sampled_from(list(value if isinstance(value, dict) else range(-len(value), len(value)))))
        query, value = query + draws.draw(st.sampled_from(["", ".", " | ."])) + f"[{json.dumps(key)}]", value[key]
    assert run_builtin_script(agent, "json-query", data=[document], query=query) == {"result": value, "matches": 1}


def test_group_count_counts_and_sums_by_key(agent):
    items = [{"by": {"id": key}, "n": n} for key, n in [("x", 1), ("__proto__", "2.5"), ("__proto__", None), (None, 4)]]
    assert run_builtin_script(agent, "group-count", items=items, by="by.id", sum="n", limit=2) == {
        "groups": [{"key": "__proto__", "count": 2, "sum": 2.5}, {"key": "x", "count": 1, "sum": 1}],
        "groupCount": 3,
        "total": 4,
        "totalSum": 7.5,
    }
    assert run_builtin_script(agent, "group-count", items=[{"a": None}, 7], by="a")["groups"] == [
        {"key": "(null)", "count": 1},
        {"key": "(undefined)", "count": 1},
    ]
    assert_names(run_expecting_error(agent, "group-count", items=items, by="by.id", sum="m"), "`m`")
    assert_names(run_expecting_error(agent, "group-count", items=items, by="n", sum="by.id"), "number")


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("now", "2028-03-31T10:30"),
        (" Yesterday ", "2028-03-30T00:00"),
        ("7d ago", "2028-03-24T10:30"),
        ("in 2 hours", "2028-03-31T12:30"),
        ("1 month ago", "2028-02-29T10:30"),
        ("friday", "2028-03-31T00:00"),
        ("saturday", "2028-03-25T00:00"),
        ("last friday", "2028-03-24T00:00"),
        ("next friday", "2028-04-07T00:00"),
        ("this sunday", "2028-04-02T00:00"),
        ("2027-01-01", "2027-01-01T00:00"),
        ("last week", "2028-03-20T00:00 2028-03-27T00:00"),
        ("next month", "2028-04-01T00:00 2028-05-01T00:00"),
        ("this year", "2028-01-01T00:00 2029-01-01T00:00"),
    ],
)
def test_date_resolve_returns_an_instant_or_a_range(agent, expr, expected):
    times = [f"{time}:00.000Z" for time in expected.split()]
    shape = {"start": times[0], "end": times[1]} if times[1:] else {"iso": times[0], "date": expected[:10]}
    assert run_builtin_script(agent, "date-resolve", expr=expr, now=NOW) == shape


@pytest.mark.parametrize("expr", ["", "2027-02-30", "2027-01-01 later", "in 3 days ago", "5m ago", "week", "9999y"])
def test_date_resolve_rejects_invalid_or_ambiguous_expressions(agent, expr):
    assert_names(
        run_expecting_error(agent, "date-resolve", expr=expr, now=NOW), 9999 if expr == "9999y" else f'"{expr}"'
    )


@settings(max_examples=40)
@given(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), st.integers(-720, 840), st.integers(0, 500))
def test_dates_agree_with_pythons_calendar(agent, utc, offset, count):
    utc = utc.replace(microsecond=0)
    local = (utc + timedelta(minutes=offset)).replace(tzinfo=timezone(timedelta(minutes=offset))).isoformat()
    year, month = divmod(utc.year * 12 + utc.month - 1 + count, 12)
    later = utc.replace(year=year, month=month + 1, day=min(utc.day, calendar.monthrange(year, month + 1)[1]))
    monday = utc.date() - timedelta(days=utc.weekday())
    for expr, expected in {
        local: utc,
        f"{count} days ago": utc - timedelta(days=count),
        f"in {count} months": later,
        "this week": datetime.combine(monday, datetime.min.time()),
    }.items():
        resolved = run_builtin_script(agent, "date-resolve", expr=expr, now=local)
        assert resolved.get("iso", resolved.get("start")) == f"{expected.isoformat()}.000Z"


def test_text_diff_shows_changes_in_their_context(agent):
    diff = run_builtin_script(agent, "text-diff", a="\n".join("abcdefgh"), b="\n".join("aXcdefghi"), context=1)
    assert diff == {
        "added": 2,
        "removed": 1,
        "unchanged": 7,
        "identical": False,
        "diff": " a\n-b\n+X\n c\n@@\n h\n+i",
    }
    same = run_builtin_script(agent, "text-diff", a="a\nb", b="a\nb")
    assert same == {"added": 0, "removed": 0, "unchanged": 2, "identical": True, "diff": ""}


def compute_full_diff(agent, a, b):
    diff = run_builtin_script(agent, "text-diff", a=a, b=b, context=10**6)
    for text, signs in ((a, " -"), (b, " +")):
        assert a == b or "\n".join(line[1:] for line in diff["diff"].split("\n") if line[0] in signs) == text
    return diff


@settings(max_examples=80)
@given(texts, texts)
def test_diff_reconstructs_both_texts_and_is_minimal(agent, a, b):
    left, right = (text.split("\n") if text else [] for text in (a, b))

    @cache
    def count_common_lines(i, j):
        if i == len(left) or j == len(right):
            return 0
        return (
            1 + count_common_lines(i + 1, j + 1)
            if left[i] == right[j]
            else max(count_common_lines(i + 1, j), count_common_lines(i, j + 1))
        )

    diff, common_count = compute_full_diff(agent, a, b), count_common_lines(0, 0)
    assert (diff["unchanged"], diff["removed"], diff["added"]) == (
        common_count,
        len(left) - common_count,
        len(right) - common_count,
    )


def test_large_texts_are_compared_within_a_runs_limits(agent):
    lines = [f"line {n}" if n % 3 else "}" for n in range(60_000)]
    moved = lines[3000:30_000] + lines[:3000] + lines[30_000:]
    diff = compute_full_diff(agent, "\n".join(lines), "\n".join(moved))
    assert (diff["added"], diff["removed"]) == (3000, 3000)
    generator = random.Random(1)
    compute_full_diff(agent, *("\n".join(generator.choices("01", k=60_000)) for _ in range(2)))
