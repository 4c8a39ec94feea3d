"""Compiles a `View` to the SQL that a query subprocess runs on each database."""

from typing import Any

from sqlalchemy import Boolean, Column, ColumnElement, Integer, Join, cast, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect
from sqlalchemy.sql.functions import Function

from swarmlet.swarm.sql.protocol import ATTACHED_SCHEMA, ViewDefinition
from swarmlet.swarm.sql.views import View, is_text_column

_LITERAL_BINDS = {"literal_binds": True}


def compile_sqlite_view(view: View) -> ViewDefinition:
    compiled = view.build_select().compile(
        dialect=sqlite.dialect(),
        schema_translate_map={None: ATTACHED_SCHEMA},
        render_schema_translate=True,
        compile_kwargs=_LITERAL_BINDS,
    )
    return ViewDefinition(select=str(compiled), columns=_get_column_types(view), redacted=[], required=[], order=[])


def compile_postgres_view(view: View) -> ViewDefinition:
    """The SQL neither redacts nor guards values, because only conditions that cannot fail are run against it."""
    columns, first_table = view.named_columns, view.source
    while isinstance(first_table, Join):
        first_table = first_table.left
    order = {f"order {index}": key for index, key in enumerate(first_table.primary_key)}
    labeled_columns = [_apply_sqlite_semantics(column).label(name) for name, column in (columns | order).items()]
    query = (
        select(*labeled_columns).select_from(view.source).where(*([] if view.row_filter is None else [view.row_filter]))
    )
    base_columns = {name: getattr(column, "element", column) for name, column in columns.items()}
    dialect = _ViewDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    return ViewDefinition(
        select=str(query.compile(dialect=dialect, compile_kwargs=_LITERAL_BINDS)),
        columns=_get_column_types(view),
        redacted=[name for name in columns if view.is_redacted(name)],
        required=[
            name
            for name, column in base_columns.items()
            if isinstance(column, Column) and column.table is first_table and not column.nullable
        ],
        order=list(order),
    )


def _get_column_types(view: View) -> dict[str, str]:
    return {name: column.type.compile(sqlite.dialect()) for name, column in view.named_columns.items()}


def _apply_sqlite_semantics(column: ColumnElement[Any]) -> ColumnElement[Any]:
    if isinstance(column.type, Boolean):
        return cast(column, Integer)
    return column.collate("C") if is_text_column(column) else column


class _ViewCompiler(PGCompiler):
    """Implements the functions that a view can use and that PostgreSQL lacks."""

    def visit_caller_id_func(self, function: Function[Any], **options: Any) -> str:
        return "CAST(%(caller_id)s AS text)"

    def visit_caller_role_func(self, function: Function[Any], **options: Any) -> str:
        return "CAST(%(caller_role)s AS integer)"

    def visit_now_ms_func(self, function: Function[Any], **options: Any) -> str:
        return "CAST(%(now_ms)s AS bigint)"

    def visit_json_extract_func(self, function: Function[Any], **options: Any) -> str:
        """Supports only string values, at `$` or at a path of unquoted keys."""
        document, path = (self.process(argument, **options) for argument in function.clauses)
        keys = ",".join(path.strip("'").split(".")[1:])
        return f"(CAST({document} AS json) #>> '{{{keys}}}')"


class _ViewDialect(PGDialect):
    statement_compiler = _ViewCompiler
    _backslash_escapes = False
