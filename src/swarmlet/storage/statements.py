"""Compiles SQLAlchemy Core statements once, and executes them directly on the driver.

SQLAlchemy's per-call overhead is several times the cost of a SQLite query. A statement in a module constant, with
`bindparam` for its values, is compiled once. A statement that is built per call is compiled each time.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Delete, Dialect, Float, Insert, Select, Table, Update
from sqlalchemy.dialects import postgresql, sqlite

Row = dict[str, Any]
Converter = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Upsert:
    """Inserts a row, or sets `update_columns` if its primary key exists. As a query, it returns the stored row."""

    table: Table
    update_columns: Sequence[str]

    def build_insert(self, dialect: Dialect, is_query: bool) -> Insert:
        insert = (sqlite.insert if dialect.name == "sqlite" else postgresql.insert)(self.table)
        changes = {name: insert.excluded[name] for name in self.update_columns}
        upsert = insert.on_conflict_do_update(index_elements=self.table.primary_key, set_=changes)
        return upsert.returning(self.table) if is_query else upsert


Statement = Select[*tuple[Any, ...]] | Insert | Update | Delete | Upsert


class PreparedStatement:
    """The SQL of one statement, with the encoders of its parameters and the decoders of its columns."""

    def __init__(self, statement: Statement, names: tuple[str, ...], dialect: Dialect, is_query: bool) -> None:
        clause = statement.build_insert(dialect, is_query) if isinstance(statement, Upsert) else statement
        compiled: Any = clause.compile(dialect=dialect, column_keys=list(names))
        expanded = compiled.construct_expanded_state(dict.fromkeys(names))
        self.sql: str = expanded.statement
        self.is_write: bool = clause.is_dml
        self._constant_values = {name: value for name, value in expanded.parameters.items() if name not in names}
        self._parameter_names: Sequence[str] = expanded.positiontup
        self._encoders: list[tuple[int, Converter]] = [
            (index, encoder)
            for index, name in enumerate(self._parameter_names)
            if (bind := compiled.binds.get(name)) is not None
            and (encoder := bind.type.dialect_impl(dialect).bind_processor(dialect))
        ]
        columns: Any = clause.exported_columns
        self._column_names: list[str] = columns.keys()
        self._decoders: dict[str, Converter] = {
            name: decoder
            for name, column in columns.items()
            # Both drivers return floats directly, and PostgreSQL's result processor would need a cursor.
            if not isinstance(column.type, Float)
            and (decoder := column.type.dialect_impl(dialect).result_processor(dialect, None))
        }

    def encode_parameters(self, values: Mapping[str, Any]) -> list[Any]:
        all_values = {**self._constant_values, **values} if self._constant_values else values
        parameters = [all_values[name] for name in self._parameter_names]
        for index, encode in self._encoders:
            parameters[index] = encode(parameters[index])
        # PostgreSQL text cannot contain NUL, so it is replaced on both databases.
        return [
            value.replace("\0", "\ufffd") if type(value) is str and "\0" in value else value for value in parameters
        ]

    def decode_row(self, values: Sequence[Any]) -> Row:
        row = dict(zip(self._column_names, values, strict=True))
        for name, decode in self._decoders.items():
            row[name] = decode(row[name])
        return row


_MAX_VARIANTS = 256
_statement_cache: WeakKeyDictionary[Statement, dict[tuple[tuple[str, ...], Dialect, bool], PreparedStatement]] = (
    WeakKeyDictionary()
)
"""Weak keys, so that statements that are built per call are not retained."""


def prepare_statement(
    statement: Statement, names: tuple[str, ...], dialect: Dialect, *, is_query: bool
) -> PreparedStatement:
    variants = _statement_cache.get(statement) or _statement_cache.setdefault(statement, {})
    if (prepared := variants.get((names, dialect, is_query))) is None:
        if len(variants) >= _MAX_VARIANTS:
            variants.clear()
        prepared = variants[names, dialect, is_query] = PreparedStatement(statement, names, dialect, is_query)
    return prepared
