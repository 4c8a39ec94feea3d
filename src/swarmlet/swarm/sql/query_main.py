"""The query subprocess. It has few imports, so that it starts quickly."""

import os
import time
from functools import lru_cache
from typing import TYPE_CHECKING

import orjson

from swarmlet.core.errors import InvalidError, SwarmError, TooLargeError
from swarmlet.core.secret_patterns import SecretMatcher
from swarmlet.core.subprocess_main import serve_requests
from swarmlet.swarm.sql import lexer, timestamp_rewriter
from swarmlet.swarm.sql.authorizer import ValidationDatabase
from swarmlet.swarm.sql.parameters import convert_parameters
from swarmlet.swarm.sql.protocol import HEAP_LIMIT, SETUP_VARIABLE, QueryError, QueryRequest, QuerySetup, QuerySummary
from swarmlet.swarm.sql.result_encoder import execute_and_encode
from swarmlet.swarm.sql.sqlite_backend import SqliteBackend

if TYPE_CHECKING:
    from swarmlet.swarm.sql.postgres.backend import PostgresBackend


class QueryHandler:
    def __init__(self, setup: QuerySetup) -> None:
        self._validation_database = ValidationDatabase(setup["views"])
        self._rewriter = timestamp_rewriter.TimestampRewriter(setup["views"], adds_planner_hints=setup["is_sqlite"])
        self._matcher = SecretMatcher({})
        self._backend = self._create_backend(setup)
        self._prepare_sql = lru_cache(maxsize=256)(self._validate_and_rewrite)

    def _create_backend(self, setup: QuerySetup) -> SqliteBackend | PostgresBackend:
        if setup["is_sqlite"]:
            return SqliteBackend(setup, self._redact_text)
        from swarmlet.swarm.sql.postgres.backend import PostgresBackend

        return PostgresBackend(setup, self._validation_database, self._redact_text)

    def _redact_text(self, text: str) -> str:
        return self._matcher.redact_text(text)

    def handle_request(self, frame: bytes) -> bytes:
        request: QueryRequest = orjson.loads(frame)
        if request["secrets"] != self._matcher.names:
            self._matcher = SecretMatcher(request["secrets"], self._matcher)
        failure: SwarmError
        try:
            return self._run_query(request)
        except UnicodeDecodeError as error:
            # sqlite3 raises this instead of an SQL error if the error message is not valid UTF-8.
            failure = InvalidError(f"SQL error: {error.object.decode(errors='replace')}.", code="invalid_sql")
        except MemoryError:
            failure = TooLargeError(
                f"The query exceeded the memory limit of {HEAP_LIMIT >> 20} MiB. Sort, group or select fewer rows."
            )
        except SwarmError as error:
            failure = error
        return orjson.dumps(QueryError(status=failure.status, code=failure.code, message=failure.message[:2000]))

    def _run_query(self, request: QueryRequest) -> bytes:
        started_at = time.perf_counter()
        params = convert_parameters(request["sql"], request["params"])
        sql = self._prepare_sql(request["sql"], len(params))
        if lexer.is_pragma(sql):
            # A view has no types for its computed columns, but the validation database does.
            columns, rows, total = execute_and_encode(
                self._validation_database.connection, sql, params, request["row_limit"]
            )
        else:
            columns, rows, total = self._backend.execute_query(request, sql, params)
        elapsed = round((time.perf_counter() - started_at) * 1000, 2)
        return b"".join([orjson.dumps(QuerySummary(columns=columns, total=total, elapsed=elapsed)), b"\n", *rows])

    def _validate_and_rewrite(self, sql: str, param_count: int) -> str:
        """Return the SQL to execute. Both the original and the rewritten SQL are validated."""
        sql = lexer.number_parameters(sql)
        requoted = lexer.requote_identifiers(sql)
        self._validation_database.validate_query(requoted, param_count)
        rewritten = self._rewriter.rewrite_comparisons(sql)
        if rewritten != requoted:
            self._validation_database.validate_query(rewritten, param_count)
        return rewritten


if __name__ == "__main__":
    serve_requests(QueryHandler(orjson.loads(os.environ[SETUP_VARIABLE])).handle_request)
