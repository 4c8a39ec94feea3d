from typing import Annotated, Any, ClassVar

from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError
from swarmlet.core.models import Arguments, Id, Offset, Pattern, Result
from swarmlet.core.operations import Access, ArgumentPolicy, QuotaCharge, Shape, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.apps import query_planner, repository
from swarmlet.swarm.apps.events import emit_row_event
from swarmlet.swarm.apps.models import AppModel, AppQuery, CellValue, IssueCollector, Sort, describe_unknown_name
from swarmlet.swarm.apps.operations.definitions import AppArguments
from swarmlet.swarm.apps.repository import StoredModel

_ROWS_PATH = "/api/apps/{appId}/models/{model}/rows"

Values = dict[str, Any]

_SORT_PATTERN = Pattern(r"^\w{1,40}(:(asc|desc))?$", "a column name, optionally followed by `:asc` or `:desc`")


class QueryArguments(AppArguments):
    query: Id
    """The name of one of the app's queries."""
    params: Values = {}
    """A value for each `$param` of its filter."""
    offset: Offset = 0


class AppQueryResult(Result):
    rows: list[Values]
    count: int
    """The length of `rows`."""
    has_more: bool
    """Whether more rows match than the query's limit. Use `offset` to read them."""


@operation(
    "GET /api/apps/{appId}/queries/{query}",
    name="query_app",
    topic="apps",
    access=Access.READ,
    tool="app-query",
    sdk={"app_query": Shape.TOOL},
    format_message=lambda result: f"Rows: {result.count}.{' There are more.' if result.has_more else ''}",
)
def query_app(call: CallContext, args: QueryArguments, tx: Transaction) -> AppQueryResult:
    """Run one of an app's named queries. In a script, a literal `appId` and `query` give typed rows."""
    queries = repository.get_layout(tx, args.app_id).queries
    if args.query not in queries:
        raise NotFoundError(describe_unknown_name("query", args.query, queries), code="unknown_query")
    query = queries[args.query]
    stored_model = repository.get_stored_model(tx, args.app_id, query.model)
    filters = _bind_params(stored_model.model, query, args.params)
    rows = query_planner.select_page(tx, stored_model, filters, query.sort, query.limit + 1, args.offset)
    return AppQueryResult(rows=rows[: query.limit], count=min(len(rows), query.limit), has_more=len(rows) > query.limit)


def _bind_params(model: AppModel, query: AppQuery, params: Values) -> dict[str, CellValue]:
    issues = IssueCollector("The query was not run.", "invalid_params")
    names = dict.fromkeys(query.params_by_column.values())
    for name in params:
        if name not in names:
            issues.add_issue(f"params.{name}", describe_unknown_name("parameter", name, names))
    missing = [name for name in names if params.get(name) is None]
    for name in missing:
        issues.add_issue(f"params.{name}", "is missing")
    issues.raise_if_any(missingParams=missing)
    filters = {}
    for column, value in query.filter.items():
        param = query.params_by_column.get(column)
        with issues.catch_value_error(f"params.{param}"):
            filters[column] = model.get_column(column).normalize_filter_value(value if param is None else params[param])
    issues.raise_if_any()
    return filters


class ModelArguments(AppArguments):
    model: Id


class ListArguments(ModelArguments):
    aliases: ClassVar = {**ModelArguments.aliases, "equals": "filter"}

    filter: Values = {}
    """Only rows that have these values in these columns."""
    sort: Annotated[str, _SORT_PATTERN] | None = None
    """`column`, `column:asc` or `column:desc`. Defaults to oldest first."""
    limit: int = Field(200, ge=1, le=1000)
    offset: Offset = 0


class RowPage(Result):
    rows: list[Values]
    total: int
    """The number of matching rows on all pages."""


@operation(
    f"GET {_ROWS_PATH}",
    name="list_rows",
    topic="apps",
    access=Access.READ,
    tool="app-list-rows",
    sdk={"app_listRows": Shape.BODY, "app_rows_list": Shape.TOOL},
    format_message=lambda page: f"Rows: {len(page.rows)} of {page.total}.",
)
def list_rows(call: CallContext, args: ListArguments, tx: Transaction) -> RowPage:
    """List the rows of an app's model."""
    stored_model = repository.get_stored_model(tx, args.app_id, args.model)
    issues, sort = IssueCollector("The rows were not listed.", "invalid_filter"), None
    filters = _normalize_filters(stored_model.model, args.filter, "filter", issues)
    if args.sort:
        name, _, direction = args.sort.partition(":")
        sort = Sort(column=name, dir="desc" if direction == "desc" else "asc")
        with issues.catch_value_error("sort"):
            stored_model.model.get_column(name)
    issues.raise_if_any()
    rows = query_planner.select_page(tx, stored_model, filters, sort, args.limit, args.offset)
    is_complete = not args.offset and len(rows) < args.limit
    return RowPage(rows=rows, total=len(rows) if is_complete else query_planner.count_rows(tx, stored_model, filters))


def _normalize_filters(model: AppModel, values: Values, argument: str, issues: IssueCollector) -> dict[str, CellValue]:
    filters = {}
    for name, value in values.items():
        with issues.catch_value_error(f"{argument}.{name}"):
            filters[name] = model.get_column(name).normalize_filter_value(value)
    return filters


class NewRow(Arguments):
    values: Values
    """A value for each column to set. Null leaves a column unset."""


class CreateArguments(NewRow, ModelArguments):
    pass


class RowResult(Result):
    row: Values


@operation(
    f"POST {_ROWS_PATH}",
    name="create_row",
    topic="apps",
    access=Access.WRITE,
    allows_quoted_masks=True,
    quota=QuotaCharge(extra_bytes=repository.MAX_ROW_BYTES),
    tool="app-create-row",
    sdk={"app_createRow": Shape.BODY, "app_row_create": Shape.TOOL},
    status=201,
    format_message=lambda created: f"Created row {created.row['id']}.",
)
def create_row(call: CallContext, args: CreateArguments, tx: Transaction) -> RowResult:
    """Add a row to an app's model."""
    (row,) = _insert_rows(tx, call, args, {"values": args.values})
    return RowResult(row=row)


def _insert_rows(
    tx: Transaction, call: CallContext, args: ModelArguments, values_by_path: dict[str, Values]
) -> list[Values]:
    rows = repository.insert_rows(tx, _get_model_for_update(tx, args), values_by_path, call.caller.id)
    for row in rows:
        emit_row_event(tx, args.app_id, args.model, None, row)
    return rows


class BulkArguments(ModelArguments):
    rows: list[NewRow] = Field(max_length=500)


class CreatedRows(Result):
    rows: list[Values]


@operation(
    f"POST {_ROWS_PATH}/bulk",
    name="create_rows",
    topic="apps",
    access=Access.WRITE,
    allows_quoted_masks=True,
    quota=QuotaCharge(extra_bytes=500 * repository.MAX_ROW_BYTES),
    tool="app-create-rows",
    sdk={"app_createRows": Shape.BODY},
    format_message=lambda created: f"Rows created: {len(created.rows)}.",
)
def create_rows(call: CallContext, args: BulkArguments, tx: Transaction) -> CreatedRows:
    """Add several rows to an app's model atomically."""
    by_path = {f"rows.{index}.values": row.values for index, row in enumerate(args.rows)}
    return CreatedRows(rows=_insert_rows(tx, call, args, by_path))


class BulkValuesArguments(ModelArguments):
    rows: list[Values] = Field(max_length=500)
    """The values of each row."""


@operation(
    f"POST {_ROWS_PATH}/bulk-values",
    name="create_rows_from_values",
    topic="apps",
    access=Access.WRITE,
    allows_quoted_masks=True,
    quota=create_rows.quota,
    sdk={"app_rows_create": Shape.TOOL},
    format_message=create_rows.format_message,
)
def create_rows_from_values(call: CallContext, args: BulkValuesArguments, tx: Transaction) -> CreatedRows:
    """Like `app_createRows`, but each row is its values."""
    by_path = {f"rows.{index}": values for index, values in enumerate(args.rows)}
    return CreatedRows(rows=_insert_rows(tx, call, args, by_path))


class RowArguments(ModelArguments):
    aliases: ClassVar = {"id": "rowId"}

    row_id: Id


@operation(
    f"GET {_ROWS_PATH}/{{rowId}}",
    name="get_row",
    topic="apps",
    access=Access.LOOKUP,
    sdk={"app_getRow": Shape.BODY, "app_row_get": Shape.TOOL},
)
def get_row(call: CallContext, args: RowArguments, tx: Transaction) -> RowResult:
    """Read one row of an app's model."""
    stored_model = repository.get_stored_model(tx, args.app_id, args.model)
    return RowResult(row=repository.decode_row(stored_model.model, repository.get_row(tx, stored_model, args.row_id)))


class UpdateArguments(RowArguments):
    values: Values
    """The columns to update. Null unsets a column."""


@operation(
    f"PATCH {_ROWS_PATH}/{{rowId}}",
    name="update_row",
    topic="apps",
    access=Access.WRITE,
    quota=QuotaCharge(extra_bytes=repository.MAX_ROW_BYTES),
    tool="app-update-row",
    sdk={"app_updateRow": Shape.BODY, "app_row_patch": Shape.TOOL},
    format_message=lambda _: "Updated.",
)
def update_row(call: CallContext, args: UpdateArguments, tx: Transaction) -> RowResult:
    """Update columns of a row."""
    stored_model = _get_model_for_update(tx, args)
    before, after = repository.update_row(tx, stored_model, args.row_id, args.values, call.caller.id)
    emit_row_event(tx, args.app_id, args.model, before, after)
    return RowResult(row=after)


class RowDeletion(Result):
    deleted: bool
    ok: bool


@operation(
    f"DELETE {_ROWS_PATH}/{{rowId}}",
    name="delete_row",
    topic="apps",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="app-delete-row",
    sdk={"app_deleteRow": Shape.BODY, "app_row_delete": Shape.TOOL},
    format_message=lambda _: "Deleted.",
)
def delete_row(call: CallContext, args: RowArguments, tx: Transaction) -> RowDeletion:
    """Delete one row."""
    (row,) = repository.delete_rows(tx, _get_model_for_update(tx, args), [args.row_id])
    emit_row_event(tx, args.app_id, args.model, row, None)
    return RowDeletion(deleted=True, ok=True)


class BulkDeleteArguments(ModelArguments):
    equals: Values = Field(min_length=1)
    """Only rows that have these values in these columns."""
    limit: int = Field(1000, ge=1, le=1000)


class BulkDeletion(Result):
    deleted: int
    has_more: bool
    """Whether rows beyond `limit` still match."""


@operation(
    f"POST {_ROWS_PATH}/delete",
    name="delete_rows",
    topic="apps",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    sdk={"app_rows_delete": Shape.TOOL},
    format_message=lambda deletion: f"Rows deleted: {deletion.deleted}.",
)
def delete_rows(call: CallContext, args: BulkDeleteArguments, tx: Transaction) -> BulkDeletion:
    """Delete the matching rows atomically, oldest first."""
    stored_model, issues = _get_model_for_update(tx, args), IssueCollector("No row was deleted.", "invalid_filter")
    filters = _normalize_filters(stored_model.model, args.equals, "equals", issues)
    issues.raise_if_any()
    matches = query_planner.select_page(tx, stored_model, filters, None, args.limit + 1, 0)
    for row in repository.delete_rows(tx, stored_model, [match["id"] for match in matches[: args.limit]]):
        emit_row_event(tx, args.app_id, args.model, row, None)
    return BulkDeletion(deleted=min(len(matches), args.limit), has_more=len(matches) > args.limit)


def _get_model_for_update(tx: Transaction, args: ModelArguments) -> StoredModel:
    repository.lock_app(tx, args.app_id)
    return repository.get_stored_model(tx, args.app_id, args.model)
