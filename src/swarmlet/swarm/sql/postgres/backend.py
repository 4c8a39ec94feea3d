"""Runs a query against one read-only snapshot of PostgreSQL."""

import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from typing import Any

import psycopg
from sqlglot import exp

from swarmlet.core import clock
from swarmlet.core.errors import InvalidError, SwarmError, TooLargeError
from swarmlet.swarm.sql import lexer, timestamp_rewriter
from swarmlet.swarm.sql.authorizer import ReadOnlyAuthorizer, ValidationDatabase, create_empty_tables
from swarmlet.swarm.sql.postgres.planner import Planner, TopNPlan, build_view_table
from swarmlet.swarm.sql.protocol import HEAP_LIMIT, DisconnectedError, QueryRequest, QuerySetup
from swarmlet.swarm.sql.result_encoder import EncodedResult, connect_in_memory, encode_rows, execute_and_encode

_MAX_BATCH_SIZE = 500
_JOIN_COLUMN = re.compile(r"id|.*Id")

Rows = Iterator[tuple[Any, ...]]


class PostgresBackend:
    def __init__(
        self, setup: QuerySetup, validation_database: ValidationDatabase, redact_text: Callable[[str], str]
    ) -> None:
        self._setup = setup
        self._views = setup["views"]
        self._validation_database = validation_database
        self._redact_text = redact_text
        self._connection: psycopg.Connection[Any] | None = None
        self._cursor_numbers = count()
        with closing(sqlite3.connect(":memory:")) as empty:
            create_empty_tables(empty, "main", self._views)
            self._empty_tables = empty.serialize()

    def execute_query(self, request: QueryRequest, sql: str, params: Sequence[Any]) -> EncodedResult:
        statement = lexer.split_statement(sql)[1]
        columns_by_view = self._validation_database.list_read_columns(statement, len(params))
        planner = Planner(self._views, self._validation_database.connection, statement, params)
        planner.parameters.update(
            caller_id=request["caller_id"], caller_role=request["caller_role"], now_ms=clock.now_ms()
        )
        aggregate = planner.plan_aggregate()
        top_n = None if aggregate else planner.plan_top_n()
        selects = {
            view: aggregate or planner.plan_copy(view, columns, top_n.order if top_n and top_n.view == view else [])
            for view, columns in columns_by_view.items()
        }
        if lexer.is_explain(sql):
            steps = [
                (number, 0, 0, f"POSTGRESQL {select.sql('postgres')}")
                for number, select in enumerate(selects.values(), 1)
            ]
            columns = ["id", "parent", "notused", "detail"]
            return EncodedResult(columns, *encode_rows(iter(steps), columns, request["row_limit"]))
        with self._open_snapshot() as connection:
            if aggregate:
                columns = execute_and_encode(self._validation_database.connection, sql, params, 0).columns
                rows = self._fetch_rows(connection, aggregate, planner.parameters, _MAX_BATCH_SIZE)
                return EncodedResult(columns, *encode_rows(rows, columns, request["row_limit"]))
            batch_size = min(top_n.limit + top_n.offset + 1, _MAX_BATCH_SIZE) if top_n else _MAX_BATCH_SIZE
            copies = {
                view: self._fetch_rows(
                    connection,
                    select,
                    planner.parameters,
                    batch_size if top_n and top_n.view == view else _MAX_BATCH_SIZE,
                )
                for view, select in selects.items()
            }
            return self._execute_on_copies(
                columns_by_view, copies, top_n, lambda copy: execute_and_encode(copy, sql, params, request["row_limit"])
            )

    def _execute_on_copies(
        self,
        columns: dict[str, list[str]],
        copies: dict[str, Rows],
        top_n: TopNPlan | None,
        execute: Callable[[sqlite3.Connection], EncodedResult],
    ) -> EncodedResult:
        with closing(connect_in_memory()) as copy:
            copy.deserialize(self._empty_tables)
            timestamp_rewriter.register_function(copy)
            create_empty_tables(copy, "temp", {view: self._views[view] for view in copies})
            top_n_rows = top_n and copies.pop(top_n.view, None)
            for view, rows in copies.items():
                self._insert_rows(copy, view, columns[view], rows)
                for column in filter(_JOIN_COLUMN.fullmatch, columns[view] if len(columns) > 1 else ()):
                    copy.execute(f"CREATE INDEX temp.[{view} {column}] ON {view} ({column})")
            batch_size = top_n.limit + top_n.offset if top_n else 0
            while True:
                has_more = (
                    top_n
                    and top_n_rows
                    and self._insert_rows(copy, top_n.view, columns[top_n.view], top_n_rows, batch_size) == batch_size
                )
                authorizer = ReadOnlyAuthorizer(copy, self._views)
                try:
                    result = execute(copy)
                except sqlite3.Error as error:
                    raise authorizer.translate_error(error, "") from None
                if not (top_n and has_more and result.total < top_n.limit):
                    return result
                authorizer.allow_writes()
                batch_size *= 3

    def _insert_rows(
        self, copy: sqlite3.Connection, view: str, columns: list[str], rows: Rows, max_rows: int = -1
    ) -> int:
        redacted_indexes = [index for index, column in enumerate(columns) if column in self._views[view]["redacted"]]

        def redact_row(row: tuple[Any, ...]) -> list[Any]:
            values = list(row)
            for index in redacted_indexes:
                values[index] = values[index] and self._redact_text(values[index])
            return values

        batch = rows if max_rows < 0 else islice(rows, min(max_rows, sys.maxsize))
        insert = f"INSERT INTO temp.{view} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        try:
            with copy:
                copy.execute("BEGIN")
                return copy.executemany(insert, map(redact_row, batch) if redacted_indexes else batch).rowcount
        except MemoryError:
            raise TooLargeError(
                f"The query reads rows of `{view}` that exceed the memory limit of {HEAP_LIMIT >> 20} MiB. "
                "Filter by a timestamp, an id or a status, or select fewer columns."
            ) from None

    def _fetch_rows(
        self, connection: psycopg.Connection[Any], select: exp.Select, parameters: dict[str, Any], batch_size: int
    ) -> Rows:
        table_names = {table.name for table in select.find_all(exp.Table)}
        views = ", ".join(
            f"{build_view_table(name).sql('postgres')} AS NOT MATERIALIZED ({view['select']})"
            for name, view in self._views.items()
            if build_view_table(name).name in table_names
        )
        with connection.cursor(f"rows_{next(self._cursor_numbers)}") as cursor:
            cursor.execute(f"WITH {views} {select.sql('postgres')}", parameters)
            while rows := cursor.fetchmany(batch_size):
                yield from rows
                batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)

    @contextmanager
    def _open_snapshot(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            connection = self._begin_transaction()
            try:
                yield connection
            finally:
                connection.rollback()
        except psycopg.errors.NumericValueOutOfRange:
            raise InvalidError("SQL error: integer overflow.", code="invalid_sql") from None
        except psycopg.Error as error:
            if self._connection is None or self._connection.closed:
                raise DisconnectedError("PostgreSQL cannot be reached.") from None
            # PostgreSQL's message could quote an unredacted row.
            raise SwarmError(f"The query failed on PostgreSQL ({type(error).__name__}). Retry it.") from None

    def _begin_transaction(self) -> psycopg.Connection[Any]:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        if self._connection:
            with suppress(psycopg.OperationalError):
                return self._connection.execute(begin).connection
        self._connection = psycopg.connect(self._setup["address"], autocommit=True, prepare_threshold=None)
        # The server kills this process at the timeout, which would not stop the statement on PostgreSQL.
        self._connection.execute(
            f"SET statement_timeout = {round(self._setup['timeout_seconds'] * 1000) + 1000}; "
            "SET jit = off; SET standard_conforming_strings = on; SET extra_float_digits = 3"
        )
        return self._connection.execute(begin).connection
