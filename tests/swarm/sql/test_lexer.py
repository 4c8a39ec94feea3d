"""Checks that the lexer tokenizes SQL as SQLite does."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from swarmlet.swarm.sql import lexer, parser

PARAMETERS = ["?", "?2", ":p", "@p", "#p", "$p", "$p::q", "$p(?)", ":é", ":😀", ":1"]
NON_PARAMETERS = ["'?'", "'it''s :p'", "1 AS 😀$p", "1 AS [?]", '1 AS "?"""', "1 /* ? */", "1 -- :p\n"]


@given(st.lists(st.sampled_from(PARAMETERS + NON_PARAMETERS), min_size=1, max_size=6))
def test_parameters_get_the_numbers_that_sqlite_gives_them(columns):
    sql = f"SELECT {', '.join(columns)}"
    parameters = [(sql[start:end], number) for start, end, number in lexer.find_parameters(sql)]
    with closing(sqlite3.connect(":memory:")) as connection:
        max_number = max((number for _, number in parameters), default=0)
        row = connection.execute(lexer.number_parameters(sql), range(1, max_number + 1)).fetchone()
        program = connection.execute(f"EXPLAIN {sql}", defaultdict(int)) if not has_unnamed_parameter(columns) else None
        sqlite_numbers = program and [step[2] for step in program if step[1] == "Variable"]
    assert parameters == [(column, value) for column, value in zip(columns, row, strict=True) if column in PARAMETERS]
    assert sqlite_numbers in (None, [number for _, number in parameters])


def has_unnamed_parameter(columns):
    """sqlite3 can bind SQL with named parameters only if it has no unnamed one."""
    return not {"?", "?2"}.isdisjoint(columns)


def test_parsing_logs_nothing(caplog):
    parser.parse_query("SELECT value ->> 'it''s' FROM kv_entries")
    assert caplog.records == []
