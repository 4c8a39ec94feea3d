"""Migrates an app's rows to a new definition. Stored values are never modified or deleted."""

import orjson
from sqlalchemy import bindparam, case, delete, func, insert, select, update

from swarmlet.storage.database import Transaction
from swarmlet.swarm.apps import json_expressions, repository
from swarmlet.swarm.apps.models import AppColumn, AppModel, IssueCollector, Layout
from swarmlet.swarm.apps.tables import app_models, app_row_keys, app_rows

_row_columns = app_rows.c
_INSERT_MODEL = insert(app_models)
_DELETE_MODEL = delete(app_models).where(app_models.c.seq == bindparam("model"))


def migrate_rows(tx: Transaction, app_id: str, old: Layout, new: Layout) -> list[str]:
    """Return the non-empty models, and the columns of non-empty models, that are in `old` but not in `new`."""
    issues = IssueCollector(
        "The stored rows are invalid under this definition. Nothing was changed.", "rows_do_not_fit"
    )
    stored_models = repository.list_stored_models(tx, app_id)
    for name in new.models.keys() - stored_models:
        tx.run(_INSERT_MODEL, app_id=app_id, name=name, row_count=0)
    set_aside: list[str] = []
    for name, row in stored_models.items():
        old_columns = _get_visible_columns(old.models.get(name))
        new_columns = _get_visible_columns(new.models.get(name))
        if not row["row_count"]:
            if name not in new.models:
                tx.run(_DELETE_MODEL, model=row["seq"])
            continue
        for column in {**old_columns, **new_columns}:
            with issues.catch_value_error(f"models.{name}.columns.{column}"):
                _migrate_column(tx, row["seq"], column, old_columns.get(column), new_columns.get(column))
        if name in new.models:
            set_aside += [f"{name}.{column}" for column in old_columns if column not in new_columns]
        elif name in old.models:
            set_aside.append(name)
    issues.raise_if_any()
    return set_aside


def delete_models(tx: Transaction, app_id: str) -> None:
    for row in repository.list_stored_models(tx, app_id).values():
        for table in (app_row_keys, app_rows):
            tx.run(delete(table).where(table.c.model_seq == row["seq"]))
        tx.run(_DELETE_MODEL, model=row["seq"])


def _get_visible_columns(model: AppModel | None) -> dict[str, AppColumn]:
    return model.visible_columns if model else {}


def _migrate_column(tx: Transaction, model_seq: int, name: str, old: AppColumn | None, new: AppColumn | None) -> None:
    has_backfilled = False
    if new:
        if not (old and _accepts_all_values(new, old)):
            _check_values(tx, model_seq, name, new)
        if not old or (new.required and not old.required):
            has_backfilled = _backfill_default(tx, model_seq, name, new)
    # A change of kind does not invalidate the keys: a value that is valid for both kinds is text in both.
    had_index, needs_index = bool(old and old.index), bool(new and new.index)
    if had_index and (has_backfilled or not needs_index):
        repository.drop_column_index(tx, model_seq, name)
    if new and needs_index and (has_backfilled or not had_index):
        repository.create_column_index(tx, model_seq, name, new.kind)


def _accepts_all_values(new: AppColumn, old: AppColumn) -> bool:
    if new.kind == old.kind:
        return set(old.enum or ()) <= set(new.enum or ())
    return new.kind == "string" and old.kind in ("enum", "date")


def _check_values(tx: Transaction, model_seq: int, name: str, column: AppColumn) -> None:
    """Validate the stored values. A new column can have values from an earlier definition."""
    values = (
        select(json_expressions.extract_as_array(_row_columns.cells, name).label("array"))
        .where(_row_columns.model_seq == model_seq)
        .distinct()
    )
    for row in tx.all(values):
        if (value := orjson.loads(row["array"])[0]) is None:
            continue
        try:
            if column.normalize_value(value) != value:
                raise ValueError(f"must be written as {column.normalize_value(value)}")
        except ValueError as error:
            description = f"A row has the value {orjson.dumps(value).decode()[:100]}"
            raise ValueError(
                f"{description}. Update it first, or add a column with another name: a value {error}"
            ) from None


def _backfill_default(tx: Transaction, model_seq: int, name: str, column: AppColumn) -> bool:
    """Set the default in rows that have no value. Return whether any row was updated."""
    is_unset = (
        _row_columns.model_seq == model_seq,
        json_expressions.extract_value(_row_columns.cells, name, "string").is_(None),
    )
    if column.default is None:
        if column.required and (count := tx.count_rows(app_rows, *is_unset)):
            raise ValueError(f"Rows without a value: {count:,}. Set a `default` for the column, or update them first")
        return False
    prefix = orjson.dumps({name: column.normalize_value(column.default)}).decode().removesuffix("}")
    suffix = case(
        (_row_columns.cells == "{}", "}"), else_="," + func.substr(_row_columns.cells, 2, type_=_row_columns.cells.type)
    )
    return tx.run(update(app_rows).where(*is_unset).values(cells=prefix + suffix)) > 0
