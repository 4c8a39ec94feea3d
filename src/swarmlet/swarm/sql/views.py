"""Declares the views that `db_query` can read. A feature lists its `View` objects in `Feature.contributions`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic.alias_generators import to_camel
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Integer,
    Select,
    String,
    Table,
    Text,
    TypeDecorator,
    case,
    cast,
    false,
    func,
    null,
    or_,
    select,
)
from sqlalchemy.types import TypeEngine

from swarmlet.core.identity import Role
from swarmlet.core.secret_patterns import MIN_SECRET_LENGTH

# The backend that runs a query implements these SQL functions.
caller_id = func.caller_id(type_=Text)
now_ms = func.now_ms(type_=BigInteger)
_caller_role = func.caller_role(type_=Integer)

Columns = Sequence[ColumnElement[Any]]

_UNREDACTED_COLUMN = re.compile(r"id|.*(Id|_id|At|_at)|status|taskType|offeredTo")
"""These columns hold no free text. They are not redacted, so that queries can use their indexes."""


@dataclass(frozen=True, eq=False)
class View:
    name: str
    source: FromClause
    columns: Columns
    """A text column whose name ends in `At` or `_at` must be in the format of `clock.format_timestamp`."""
    row_filter: ColumnElement[bool] | None = None
    """Selects the rows that the caller can read. None selects all rows."""
    public_columns: Collection[str] = ()
    """Columns that are not confidential even in a filtered row. With a `row_filter`, only these can use an index."""

    @cached_property
    def named_columns(self) -> dict[str, ColumnElement[Any]]:
        return {str(name): column for name, column in select(*self.columns).selected_columns.items()}

    def is_redacted(self, name: str) -> bool:
        return (
            name not in self.public_columns
            and not _UNREDACTED_COLUMN.fullmatch(name)
            and is_text_column(self.named_columns[name])
        )

    def build_select(self) -> Select[*tuple[Any, ...]]:
        columns = {
            name: _redact_column(column).label(name) if self.is_redacted(name) else column
            for name, column in self.named_columns.items()
        }
        if self.row_filter is None:
            return select(*columns.values()).select_from(self.source)
        # The database can evaluate the caller's WHERE before `row_filter`, and an error could then quote a hidden row.
        # So each value is also NULL in hidden rows. The cast preserves the column's type affinity.
        guarded = [
            column if name in self.public_columns else cast(case((self.row_filter, column)), column.type).label(name)
            for name, column in columns.items()
        ]
        return select(*guarded).select_from(self.source).where(self.row_filter)


def is_text_column(column: ColumnElement[Any]) -> bool:
    return isinstance(column.type.impl_instance if isinstance(column.type, TypeDecorator) else column.type, String)


def _redact_column(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Redact inside the view, because `hex` or `substr` could disguise a secret in the result."""
    return cast(case((func.length(column) >= MIN_SECRET_LENGTH, func.redact_text(column)), else_=column), column.type)


def caller_has_role(role: Role) -> ColumnElement[bool]:
    return _caller_role >= role.value


def caller_can_manage(owner: ColumnElement[str]) -> ColumnElement[bool]:
    """The SQL equivalent of `Caller.can_manage`."""
    return or_(caller_has_role(Role.LEAD), owner == caller_id)


def label_in_camel_case(table: Table, *, exclude: Collection[str] = ()) -> Columns:
    """Return the table's columns with camelCase labels, except for `seq` and `exclude`."""
    return [column.label(to_camel(column.name)) for column in table.c if column.name not in ("seq", *exclude)]


def build_empty_view(name: str, source: Table, *column_names: str) -> View:
    """Return a view without rows, for a table of agent-swarm whose records cannot exist in Swarmlet."""
    return View(name, source, build_null_columns(*column_names), row_filter=false())


def build_null_columns(*names: str, column_type: type[TypeEngine[Any]] = Text) -> Columns:
    """Return always-NULL columns, for compatibility with queries that reference `names`."""
    return [cast(null(), column_type).label(name) for name in names]
