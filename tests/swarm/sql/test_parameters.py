import pytest

from tests.errors import assert_error
from tests.swarm.sql.support import query_expecting_error


def send_query(client, sql, params):
    return client.request("POST", "/api/db-query", {"sql": sql, "params": params})


@pytest.mark.parametrize(
    ("sql", "params", "expected"),
    [
        ("SELECT $2, $1, $2, '$1'", ["a", "b"], ["b", "a", "b", "$1"]),
        ("SELECT $10, $1", list(range(10)), [9, 0]),
        ("SELECT $2, ?1, ?", ["a", "b", "c"], ["b", "a", "c"]),
        ("SELECT :b, :a, :b", ["first", "second"], ["first", "second", "first"]),
        ("SELECT :b, @a, $b, :b -- :c", {"a": 1, "b": None}, [None, 1, None, None]),
        ("SELECT $name, :other", {"$name": "x", ":other": "y"}, ["x", "y"]),
    ],
)
def test_each_parameter_gets_its_value(worker, sql, params, expected):
    assert send_query(worker, sql, params).json()["rows"] == [expected]


def test_numbered_parameters_filter_a_view_by_quoted_columns(worker):
    sql = 'SELECT id FROM agents WHERE "createdAt" > $2 AND id = $1'
    assert send_query(worker, sql, [worker.id, "2020-01-01 00:00"]).json()["rows"] == [[worker.id]]


@pytest.mark.parametrize(
    ("sql", "params", "name"),
    [("SELECT :a, :b", {"a": 1}, ":b"), ("SELECT :a", {"a": 1, "typo": 2}, "typo"), ("SELECT $1", {"1": 1}, "$1")],
)
def test_named_values_that_do_not_match_the_query_are_rejected(worker, sql, params, name):
    assert_error(send_query(worker, sql, params).json(), "invalid_request", name)


@pytest.mark.parametrize("sql", ["SELECT $1::text", "SELECT $0", "SELECT $2", f"SELECT ${'9' * 5000}"], ids=range(4))
def test_a_postgresql_cast_or_a_number_out_of_range_is_rejected(worker, sql):
    assert query_expecting_error(worker, sql, "a")["code"] == "invalid_sql"
