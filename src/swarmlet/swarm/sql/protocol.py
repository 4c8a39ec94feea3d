"""Messages between the server and a query subprocess.

A response is one line of JSON, a `QuerySummary` or a `QueryError`, followed by the rows as a JSON array.
"""

from typing import Any, TypedDict

from swarmlet.core.errors import SwarmError

SETUP_VARIABLE = "SWARMLET_QUERY_SETUP"
MEMORY_LIMIT = 1 << 30
HEAP_LIMIT = MEMORY_LIMIT // 2
"""SQLite's `hard_heap_limit`."""
ATTACHED_SCHEMA = "store"
"""The schema name under which a query subprocess attaches the server's SQLite database."""


class DisconnectedError(SwarmError):
    status = 503


class ViewDefinition(TypedDict):
    select: str
    columns: dict[str, str]
    """Each column's SQL type, by its name."""
    redacted: list[str]
    """Columns that `select` does not redact, so the query subprocess must."""
    required: list[str]
    """Columns that are never NULL."""
    order: list[str]
    """Additional columns of `select` that sort the rows in storage order."""


Views = dict[str, ViewDefinition]
Parameters = list[Any] | dict[str, Any]


class QuerySetup(TypedDict):
    is_sqlite: bool
    address: str
    """The path of the SQLite file, or a libpq connection string."""
    timeout_seconds: float
    views: Views


class QueryRequest(TypedDict):
    sql: str
    params: Parameters
    row_limit: int | None
    """Return at most this many rows, and only count the rest."""
    caller_id: str
    caller_role: int
    secrets: dict[str, str]
    """The name of each secret to redact, by its value."""


class QuerySummary(TypedDict):
    columns: list[str]
    total: int
    elapsed: float


class QueryError(TypedDict):
    status: int
    code: str
    message: str
