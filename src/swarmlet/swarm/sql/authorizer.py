"""Restricts a query to reading the views, and translates SQLite's errors.

An authorizer cannot distinguish a view's read of a table from the caller's: it receives the view's name, and a CTE can
have any name. So each query must first compile in a database that has no real tables.
"""

import re
import sqlite3

from swarmlet.core.absent_features import ABSENT_FEATURE_CODE, find_feature_of_column, find_feature_of_table
from swarmlet.core.errors import InvalidError, SwarmError, format_suggestion
from swarmlet.swarm.sql import lexer, timestamp_rewriter
from swarmlet.swarm.sql.protocol import Views
from swarmlet.swarm.sql.result_encoder import build_size_error

_READ_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION)
_DENIED_FUNCTIONS = ("load_extension", "fts3_tokenizer", "rtreecheck", "sqlite_log")
_ALLOWED_MODULES = ("json_each", "json_tree")
_ALLOWED_PRAGMAS = ("table_info", "table_xinfo")
_UNKNOWN_TABLE = re.compile(r"no such table: (.*)|view (.*) is circularly defined", re.DOTALL)
_UNKNOWN_COLUMN = re.compile(r"no such column: (.*)", re.DOTALL)


def create_empty_tables(connection: sqlite3.Connection, schema: str, views: Views) -> None:
    for name, view in views.items():
        columns = ", ".join(f"{column} {column_type}" for column, column_type in view["columns"].items())
        connection.execute(f"CREATE TABLE {schema}.{name} ({columns})")


class ReadOnlyAuthorizer:
    """Makes `connection` read-only."""

    def __init__(self, connection: sqlite3.Connection, views: Views) -> None:
        self._connection, self._views = connection, views
        self.read_columns: set[tuple[str, str]] = set()
        """The lower-case `(view, column)` pairs that statements have referenced."""
        self._denial_error: InvalidError | None = None
        # SQLite initializes a table-valued function on first use, which the authorizer would see as a write.
        for function in (*_ALLOWED_MODULES, *(f"pragma_{pragma}" for pragma in _ALLOWED_PRAGMAS)):
            connection.execute(f"SELECT * FROM {function}(NULL)")
        connection.execute("PRAGMA query_only = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(self._authorize_action)

    def allow_writes(self) -> None:
        self._connection.set_authorizer(None)
        self._connection.execute("PRAGMA query_only = OFF")

    def _authorize_action(
        self, action: int, subject: str | None, detail: str | None, schema: str | None, _: object
    ) -> int:
        subject, detail = (subject or "").lower(), (detail or "").lower()
        if action == sqlite3.SQLITE_PRAGMA and subject in _ALLOWED_PRAGMAS and schema is None:
            if detail in self._views:
                return sqlite3.SQLITE_OK
            self._denial_error = self._build_unknown_table_error(detail)
        elif action == sqlite3.SQLITE_FUNCTION and detail in _DENIED_FUNCTIONS:
            self._denial_error = _build_invalid_sql_error(f"The function `{detail}` is not available.")
        elif action == sqlite3.SQLITE_READ and detail == "rowid" and self._lacks_column(subject, detail):
            self._denial_error = _build_invalid_sql_error(f"`{subject}` has no rowid. Order by a timestamp column.")
        elif action in _READ_ACTIONS:
            if action == sqlite3.SQLITE_READ and subject in self._views:
                self.read_columns.add((subject, detail))
            return sqlite3.SQLITE_OK
        else:
            self._denial_error = _build_read_only_error()
        return sqlite3.SQLITE_DENY

    def _lacks_column(self, table: str, column: str) -> bool:
        return table in self._views and column not in self._views[table]["columns"]

    def translate_error(self, error: sqlite3.Error, sql: str) -> SwarmError:
        denial_error, self._denial_error = self._denial_error, None
        text = str(error)
        if denial_error:
            return denial_error
        if isinstance(error, sqlite3.DataError):
            return build_size_error()
        if match := _UNKNOWN_TABLE.match(text):
            return self._build_unknown_table_error(match[1] or match[2] or "")
        if match := _UNKNOWN_COLUMN.match(text):
            return self._build_unknown_column_error(match[1], sql)
        return _build_invalid_sql_error(f"SQL error: {text.rstrip('.')}.")

    def _build_unknown_table_error(self, name: str) -> InvalidError:
        table = name.rpartition(".")[2]
        if feature := find_feature_of_table(table):
            return InvalidError(f"There is no table `{table[:100]}`. {feature.message}", code=ABSENT_FEATURE_CODE)
        hint = format_suggestion(table, self._views)
        return _build_invalid_sql_error(
            f"There is no table `{name[:100]}`.{hint} The tables are: {', '.join(self._views)}."
        )

    def _build_unknown_column_error(self, name: str, sql: str) -> InvalidError:
        unqualified_name = name.rpartition(".")[2]
        if feature := find_feature_of_column(unqualified_name):
            return InvalidError(f"There is no column `{name[:100]}`. {feature.message}", code=ABSENT_FEATURE_CODE)
        words = lexer.extract_words(sql)
        columns = dict.fromkeys(
            column for table, view in self._views.items() if table in words for column in view["columns"]
        )
        hint = format_suggestion(unqualified_name, columns)
        if f"`{name}`" in sql:
            hint += " If you meant a string, put it in single quotes."
        elif columns and not hint:
            hint = f" The columns are: {', '.join(columns)}."
        return _build_invalid_sql_error(f"There is no column `{name[:100]}`.{hint}")


class ValidationDatabase:
    """A database with an empty table for each view. A query that compiles here references only the views."""

    def __init__(self, views: Views) -> None:
        self.connection = connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
        connection.execute("PRAGMA temp_store = MEMORY")
        timestamp_rewriter.register_function(connection)
        # The views are in `temp` too, so a schema-qualified name resolves identically in both databases.
        create_empty_tables(connection, "temp", views)
        # Built-in tables such as dbstat exist in every database, so shadow them with views that cannot be read.
        connection.execute("PRAGMA writable_schema = ON")
        for (module,) in connection.execute("PRAGMA module_list").fetchall():
            if module not in _ALLOWED_MODULES:
                connection.execute(f"CREATE VIEW {module} AS SELECT * FROM {module}")
        connection.execute("PRAGMA writable_schema = OFF")
        self._views, self._authorizer = views, ReadOnlyAuthorizer(connection, views)

    def validate_query(self, sql: str, param_count: int) -> None:
        verb, statement = lexer.split_statement(sql)
        if verb not in ("SELECT", "WITH", "VALUES", "PRAGMA"):
            raise _build_read_only_error()
        try:
            self.connection.execute(f"EXPLAIN {statement}", [None] * param_count).close()
        except sqlite3.Error as error:
            raise self._authorizer.translate_error(error, sql) from None

    def list_read_columns(self, sql: str, param_count: int) -> dict[str, list[str]]:
        """Return the columns that `sql` can read, by view. Each view has at least one column."""
        self._authorizer.read_columns = reads = set[tuple[str, str]]()
        self.validate_query(sql, param_count)
        words, columns_by_view = lexer.extract_words(sql), {}
        for name, view in self._views.items():
            # SQLite does not report the columns of USING and NATURAL joins to the authorizer.
            has_implicit_join = name in words and not words.isdisjoint(("using", "natural"))
            columns = [
                column
                for column in view["columns"]
                if (name, column.lower()) in reads
                or (has_implicit_join and not words.isdisjoint((column.lower(), "natural")))
            ]
            if columns or (name, "") in reads:
                columns_by_view[name] = columns or list(view["columns"])[:1]
        return columns_by_view


def _build_invalid_sql_error(message: str) -> InvalidError:
    return InvalidError(message, code="invalid_sql")


def _build_read_only_error() -> InvalidError:
    return InvalidError(
        "db_query is read-only. Send one SELECT, WITH … SELECT, or PRAGMA table_info(name).", code="db_query_read_only"
    )
