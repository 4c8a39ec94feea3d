from typing import Any, ClassVar, Literal

import orjson
from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.large_requests import mark_request_size
from swarmlet.core.models import Arguments, Result, SurfaceFlag
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.swarm.sql.protocol import Parameters

_MAX_MCP_ROWS = 100
"""A tool's result is added to a model's context, so it is kept small."""


class QueryArguments(Arguments):
    aliases: ClassVar = {"query": "sql"}

    sql: str = Field(min_length=1, max_length=10_000)
    """One SELECT, in SQLite's dialect."""
    params: Parameters = []
    """A list of values for `?` or `$1`, or an object for `:name`."""
    truncates_rows: SurfaceFlag = False


class QueryResult(Result):
    columns: list[str]
    rows: list[list[Any]]
    """Each row's values, in the order of `columns`."""
    elapsed: float
    """Milliseconds."""
    total: int
    """The number of rows that the query returned."""
    dialect: Literal["sqlite", "postgres"]
    """The SQL that the server accepts. It is `sqlite` on either database."""
    truncated: bool | None = None
    """MCP only: whether `rows` has fewer than `total` rows."""

    def to_body(self) -> dict[str, Any]:
        """Do not serialize `rows`: except for small MCP results, it is an `orjson.Fragment` of encoded JSON."""
        return {name: value for name, value in self if value is not None}


def _format_row_count(result: QueryResult) -> str:
    if result.truncated:
        return (
            f"Truncated to the first {_MAX_MCP_ROWS} of {result.total:,} rows. Aggregate in SQL, "
            "or call ctx.swarm.db_query in a script (script-run), which returns up to 100,000."
        )
    return f"Rows: {result.total:,}."


@operation(
    "POST /api/db-query",
    name="query_database",
    topic="sql",
    access=Access.READ,
    tool="db-query",
    sdk={"db_query": Shape.BODY},
    format_message=_format_row_count,
    surface_defaults={"mcp": {"truncates_rows": True}},
)
async def query_database(call: CallContext, args: QueryArguments) -> QueryResult:
    """Run one read-only SQL query, to count, group or join without fetching lists.

    `SELECT sql FROM sqlite_master` lists the tables and their columns; the main ones are agent_tasks,
    agents, kv_entries and script_runs. Timestamps compare chronologically, as in
    `createdAt > datetime('now', '-1 hour')`. A script gets up to 100,000 rows. The MCP tool returns the first 100.
    """
    row_limit = _MAX_MCP_ROWS if args.truncates_rows else None
    summary, rows = await call.services.query_runner.run_query(call.caller, args.sql, args.params, row_limit=row_limit)
    is_large = mark_request_size(len(rows))
    fields: dict[str, Any] = {
        **summary,
        "dialect": "sqlite",
        "rows": orjson.loads(rows) if row_limit and not is_large else orjson.Fragment(rows),
    }
    if row_limit:
        fields["truncated"] = summary["total"] > row_limit
    return QueryResult.model_construct(**fields)
