"""Queries on apps, their rows, and the index keys in `app_row_keys`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from uuid import uuid4

import orjson
from sqlalchemy import Insert, bindparam, delete, insert, literal, select, update

from swarmlet.core import clock
from swarmlet.core.errors import AbsentError, ConflictError, NotFoundError, format_suggestion
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.apps import json_expressions
from swarmlet.swarm.apps.models import (
    SYSTEM_COLUMNS,
    AppModel,
    ColumnKind,
    IssueCollector,
    Layout,
    describe_unknown_name,
)
from swarmlet.swarm.apps.tables import app_models, app_row_keys, app_rows, apps

APPS_CHANNEL = "apps"
MAX_ROWS = 100_000
MAX_ROW_BYTES = 48 * 1024

SYSTEM_FIELDS = dict(zip(SYSTEM_COLUMNS, ("id", "created_at", "updated_at", "created_by", "updated_by"), strict=True))

_HAS_APP_ID = apps.c.id == bindparam("id")
_SELECT_APP = select(apps).where(_HAS_APP_ID)
_SELECT_LAYOUT = select(apps.c.layout).where(_HAS_APP_ID)
_SELECT_APP_IDS = select(apps.c.id)
_SELECT_MODELS = select(app_models).where(app_models.c.app_id == bindparam("id"))
_SELECT_MODEL = _SELECT_MODELS.where(app_models.c.name == bindparam("name"))
_key_columns, _row_columns = app_row_keys.c, app_rows.c
_DELETE_ROW_KEYS = delete(app_row_keys).where(_key_columns.row_seq == bindparam("row"))
_DELETE_COLUMN_KEYS = delete(app_row_keys).where(
    _key_columns.model_seq == bindparam("model"), _key_columns.column_name == bindparam("name")
)
_SELECT_ROW = select(app_rows).where(_row_columns.id == bindparam("id"))
_INSERT_ROW = insert(app_rows).returning(app_rows)
_UPDATE_ROW = update(app_rows).where(_row_columns.seq == bindparam("row")).returning(app_rows)
_DELETE_ROW = delete(app_rows).where(_row_columns.seq == bindparam("row"))
_UPDATE_ROW_COUNT = update(app_models).where(app_models.c.seq == bindparam("model"))


@dataclass(frozen=True)
class StoredModel:
    seq: int
    row_count: int
    model: AppModel


def lock_app(tx: Transaction, app_id: str) -> None:
    """Serialize writes to an app's rows and definition, so that no row is validated against a stale definition."""
    tx.acquire_lock(f"app:{app_id}")


def find_app(tx: Transaction, app_id: str) -> Row | None:
    return tx.first(_SELECT_APP, id=app_id)


def get_app(tx: Transaction, app_id: str) -> Row:
    if app := find_app(tx, app_id):
        return app
    raise build_unknown_app_error(tx, app_id)


def build_unknown_app_error(tx: Transaction, app_id: str) -> NotFoundError:
    hint = format_suggestion(app_id, (app["id"] for app in tx.all(_SELECT_APP_IDS))) or " Use app-list."
    return NotFoundError(f"No app has the id `{app_id}`.{hint}", code="unknown_app")


@lru_cache(maxsize=128)
def parse_layout(text: str) -> Layout:
    return Layout.model_validate_json(text)


def get_layout(tx: Transaction, app_id: str) -> Layout:
    if text := tx.scalar(_SELECT_LAYOUT, id=app_id):
        return parse_layout(text)
    raise build_unknown_app_error(tx, app_id)


def list_stored_models(tx: Transaction, app_id: str) -> dict[str, Row]:
    """Return the models by name, including those that were removed from the definition but still have rows."""
    return {row["name"]: row for row in tx.all(_SELECT_MODELS, id=app_id)}


def get_stored_model(tx: Transaction, app_id: str, name: str) -> StoredModel:
    models = get_layout(tx, app_id).models
    if name not in models:
        raise NotFoundError(describe_unknown_name("model", name, models), code="unknown_model")
    row = tx.one(_SELECT_MODEL, id=app_id, name=name)
    return StoredModel(row["seq"], row["row_count"], models[name])


@lru_cache(maxsize=512)
def _build_key_insert(name: str, kind: ColumnKind) -> Insert:
    keys = select(
        _row_columns.model_seq,
        literal(name),
        *json_expressions.extract_index_key(_row_columns.cells, name, kind),
        _row_columns.seq,
    ).where(
        _row_columns.model_seq == bindparam("model"),
        _row_columns.seq.between(bindparam("first"), bindparam("last")),
        json_expressions.extract_value(_row_columns.cells, name, kind).is_not(None),
    )
    return insert(app_row_keys).from_select(list(_key_columns), keys)


def _index_rows(tx: Transaction, stored_model: StoredModel, first_seq: int, last_seq: int) -> None:
    for name, column in stored_model.model.indexed_columns.items():
        tx.run(_build_key_insert(name, column.kind), model=stored_model.seq, first=first_seq, last=last_seq)


def _unindex_row(tx: Transaction, row_seq: int) -> None:
    tx.run(_DELETE_ROW_KEYS, row=row_seq)


def create_column_index(tx: Transaction, model_seq: int, name: str, kind: ColumnKind) -> None:
    tx.run(_build_key_insert(name, kind), model=model_seq, first=0, last=2**63 - 1)


def drop_column_index(tx: Transaction, model_seq: int, name: str) -> None:
    tx.run(_DELETE_COLUMN_KEYS, model=model_seq, name=name)


def decode_row(model: AppModel, row: Row) -> Row:
    values = orjson.loads(row["cells"])
    system = {name: row[field] for name, field in SYSTEM_FIELDS.items()}
    return system | {name: values[name] for name in model.visible_columns if name in values}


def get_row(
    tx: Transaction, stored_model: StoredModel, row_id: str, error_class: type[NotFoundError] = AbsentError
) -> Row:
    """The default `error_class`, AbsentError, does not fail the calling run."""
    row = tx.first(_SELECT_ROW, id=row_id)
    if row is None or row["model_seq"] != stored_model.seq:
        raise error_class(f"The model has no row `{row_id}`.")
    return row


def insert_rows(
    tx: Transaction, stored_model: StoredModel, values_by_path: Mapping[str, Row], author: str
) -> list[Row]:
    """Insert all rows or none. The keys of `values_by_path` identify the rows in validation errors."""
    row_count = stored_model.row_count + len(values_by_path)
    if row_count > MAX_ROWS:
        raise ConflictError(f"The limit is {MAX_ROWS:,} rows per model. Delete rows first.", code="model_full")
    model, issues = stored_model.model, _create_issue_collector()
    defaults = {
        name: column.normalize_value(column.default)
        for name, column in model.visible_columns.items()
        if column.default is not None
    }
    encoded = [_merge_cells(model, defaults, values, path, issues) for path, values in values_by_path.items()]
    issues.raise_if_any()
    now = clock.now()
    common = {
        "model_seq": stored_model.seq,
        "created_at": now,
        "updated_at": now,
        "created_by": author,
        "updated_by": author,
    }
    # Each returned copy of `cells` is replaced, so that it is freed at once.
    rows = [{**tx.one(_INSERT_ROW, id=str(uuid4()), cells=cells, **common), "cells": cells} for cells in encoded]
    if rows:
        _index_rows(tx, stored_model, rows[0]["seq"], rows[-1]["seq"])
        tx.run(_UPDATE_ROW_COUNT, model=stored_model.seq, row_count=row_count)
    return [decode_row(model, row) for row in rows]


def update_row(tx: Transaction, stored_model: StoredModel, row_id: str, values: Row, author: str) -> tuple[Row, Row]:
    """Return the row before and after the update."""
    old_row, issues = get_row(tx, stored_model, row_id, NotFoundError), _create_issue_collector()
    cells = _merge_cells(stored_model.model, orjson.loads(old_row["cells"]), values, "values", issues)
    issues.raise_if_any()
    row = tx.one(_UPDATE_ROW, row=old_row["seq"], cells=cells, updated_at=clock.now(), updated_by=author)
    if not values.keys().isdisjoint(stored_model.model.indexed_columns):
        _unindex_row(tx, row["seq"])
        _index_rows(tx, stored_model, row["seq"], row["seq"])
    return decode_row(stored_model.model, old_row), decode_row(stored_model.model, row)


def delete_rows(tx: Transaction, stored_model: StoredModel, row_ids: list[str]) -> list[Row]:
    """Return the deleted rows."""
    rows = [get_row(tx, stored_model, row_id) for row_id in row_ids]
    for row in rows:
        _unindex_row(tx, row["seq"])
        tx.run(_DELETE_ROW, row=row["seq"])
    tx.run(_UPDATE_ROW_COUNT, model=stored_model.seq, row_count=stored_model.row_count - len(rows))
    return [decode_row(stored_model.model, row) for row in rows]


def _create_issue_collector() -> IssueCollector:
    return IssueCollector("Nothing was written.", "invalid_row")


def _merge_cells(model: AppModel, old_cells: Mapping[str, Any], values: Row, path: str, issues: IssueCollector) -> str:
    """Return the JSON of `old_cells` updated with `values`. None unsets a cell."""
    cells = {name: value for name, value in {**old_cells, **values}.items() if value is not None}
    for name, value in values.items():
        try:
            if name in SYSTEM_COLUMNS:
                raise ValueError(f"is read-only: the server sets {', '.join(SYSTEM_COLUMNS)}")
            column = model.get_column(name)
            if value is not None:
                cells[name] = column.normalize_value(value)
        except ValueError as error:
            issues.add_issue(f"{path}.{name}", str(error))
    for name, column in model.visible_columns.items():
        if column.required and name not in cells:
            issues.add_issue(f"{path}.{name}", "is required")
    encoded = orjson.dumps(cells)
    if len(encoded) > MAX_ROW_BYTES:
        issues.add_issue(path, f"The row is {len(encoded):,} bytes as JSON; the limit is {MAX_ROW_BYTES:,}")
    return encoded.decode()
