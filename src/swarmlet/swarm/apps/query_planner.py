"""Selects an app's rows, through `app_row_keys` if a filter or sort column is indexed, otherwise by a scan."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Select, bindparam, func, select

from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import String
from swarmlet.storage.statements import Row
from swarmlet.swarm.apps import json_expressions, repository
from swarmlet.swarm.apps.models import AppModel, CellValue, ColumnKind, Sort
from swarmlet.swarm.apps.repository import StoredModel
from swarmlet.swarm.apps.tables import app_row_keys, app_rows

Query = Select[*tuple[Any, ...]]

_key_columns, _row_columns = app_row_keys.c, app_rows.c
# Filter values are passed as JSON, so that the database parses numbers on both sides identically.
_FILTER_JSON = bindparam("filters", type_=String)
_OLDEST_FIRST = Sort(column="createdAt")


class _Column(NamedTuple):
    """The column properties that determine the SQL. Used as a cache key."""

    name: str
    kind: ColumnKind
    indexed: bool
    required: bool

    @classmethod
    def from_model(cls, model: AppModel, name: str) -> _Column:
        column = model.readable_columns[name]
        return cls(name, column.kind, column.index, column.required)

    @property
    def value(self) -> ColumnElement[Any]:
        field = repository.SYSTEM_FIELDS.get(self.name)
        return (
            _row_columns[field] if field else json_expressions.extract_value(_row_columns.cells, self.name, self.kind)
        )


class _Segment(NamedTuple):
    """A contiguous part of the sorted result."""

    page_query: Query
    count_query: Query


def select_page(
    tx: Transaction,
    stored_model: StoredModel,
    filters: Mapping[str, CellValue],
    sort: Sort | None,
    limit: int,
    offset: int,
) -> list[Row]:
    rows: list[Row] = []
    segments, values = _plan_query(stored_model, filters, sort or _OLDEST_FIRST)
    for segment in segments:
        rows += tx.all(segment.page_query, **values, limit=limit - len(rows), offset=offset)
        if len(rows) == limit or segment is segments[-1]:
            break
        offset = offset - tx.scalar(segment.count_query, **values) if offset and not rows else 0
    return [repository.decode_row(stored_model.model, row) for row in rows]


def count_rows(tx: Transaction, stored_model: StoredModel, filters: Mapping[str, CellValue]) -> int:
    if not filters:
        return stored_model.row_count
    (segment,), values = _plan_query(stored_model, filters, _OLDEST_FIRST)
    return int(tx.scalar(segment.count_query, **values))


def _plan_query(stored_model: StoredModel, filters: Mapping[str, CellValue], sort: Sort) -> tuple[list[_Segment], Row]:
    filter_columns = tuple(_Column.from_model(stored_model.model, name) for name in filters)
    segments = _build_segments(filter_columns, _Column.from_model(stored_model.model, sort.column), sort.dir == "desc")
    return segments, {"model": stored_model.seq, "filters": orjson.dumps(filters).decode()}


@lru_cache(maxsize=256)
def _build_segments(filter_columns: tuple[_Column, ...], sort_column: _Column, descending: bool) -> list[_Segment]:
    """Rows without a sort value are last in both directions. Ties are in creation order, reversed if `descending`."""
    conditions = [
        column.value == json_expressions.extract_value(_FILTER_JSON, column.name, column.kind)
        for column in filter_columns
    ]

    def build_segment(query: Query, *order: ColumnElement[Any]) -> _Segment:
        query = query.where(*conditions)
        terms = [term.desc() if descending else term.asc() for term in order]
        if order[0] is sort_value:
            terms[0] = terms[0].nulls_last()
        page_query = query.order_by(*terms).limit(bindparam("limit")).offset(bindparam("offset"))
        return _Segment(page_query, query.with_only_columns(func.count().label("size"), maintain_column_froms=True))

    sort_value = sort_column.value
    order = [] if sort_column.name == "createdAt" else [sort_value]
    all_rows = select(app_rows).where(_row_columns.model_seq == bindparam("model"))
    if indexed := [column for column in filter_columns if column.indexed]:
        # Prefer other kinds to booleans and enums, which have low selectivity.
        name, kind, *_ = best = min(indexed, key=lambda column: column.kind in ("boolean", "enum"))
        number, text = json_expressions.extract_index_key(_FILTER_JSON, name, kind)
        query = _select_by_index(best).where(_key_columns.number == number, _key_columns.text == text)
        return [build_segment(query, *order, _key_columns.row_seq)]
    if not sort_column.indexed:
        return [build_segment(all_rows, *order, _row_columns.seq)]
    key_order = [
        _key_columns.number,
        _key_columns.text,
        *(order if sort_column.kind == "string" else []),
        _key_columns.row_seq,
    ]
    with_value = build_segment(_select_by_index(sort_column), *key_order)
    return (
        [with_value]
        if sort_column.required
        else [with_value, build_segment(all_rows.where(sort_value.is_(None)), _row_columns.seq)]
    )


def _select_by_index(column: _Column) -> Query:
    joined = select(app_rows).select_from(app_row_keys.join(app_rows, _row_columns.seq == _key_columns.row_seq))
    return joined.where(_key_columns.model_seq == bindparam("model"), _key_columns.column_name == column.name)
