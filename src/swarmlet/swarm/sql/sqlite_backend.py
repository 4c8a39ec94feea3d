"""Runs a query against the server's SQLite file, opened read-only."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from swarmlet.core import clock
from swarmlet.swarm.sql import timestamp_rewriter
from swarmlet.swarm.sql.authorizer import ReadOnlyAuthorizer, create_empty_tables
from swarmlet.swarm.sql.protocol import ATTACHED_SCHEMA, QueryRequest, QuerySetup
from swarmlet.swarm.sql.result_encoder import EncodedResult, connect_in_memory, execute_and_encode


class SqliteBackend:
    def __init__(self, setup: QuerySetup, redact_text: Callable[[str], str]) -> None:
        self._request: QueryRequest
        self._connection = connection = connect_in_memory()
        connection.execute(f"ATTACH ? AS {ATTACHED_SCHEMA}", [f"file:{quote(setup['address'])}?mode=ro"])
        # SQLite calls a deterministic function without arguments once per query, not once per row.
        connection.create_function("caller_id", 0, lambda: self._request["caller_id"], deterministic=True)
        connection.create_function("caller_role", 0, lambda: self._request["caller_role"], deterministic=True)
        connection.create_function("now_ms", 0, clock.now_ms, deterministic=True)
        connection.create_function("redact_text", 1, redact_text, deterministic=True)
        timestamp_rewriter.register_function(connection)
        # These tables only populate `sqlite_master`. The views in `temp` take precedence in name resolution.
        create_empty_tables(connection, "main", setup["views"])
        for name, view in setup["views"].items():
            connection.execute(f"CREATE TEMP VIEW {name} AS {view['select']}")
        self._authorizer = ReadOnlyAuthorizer(connection, setup["views"])

    def execute_query(self, request: QueryRequest, sql: str, params: Sequence[Any]) -> EncodedResult:
        self._request = request
        try:
            return execute_and_encode(self._connection, sql, params, request["row_limit"])
        except sqlite3.Error as error:
            raise self._authorizer.translate_error(error, request["sql"]) from None
