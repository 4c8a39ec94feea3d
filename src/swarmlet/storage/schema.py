"""The shared `MetaData`, and column types that behave the same on SQLite and PostgreSQL."""

import operator
import sqlite3
from functools import reduce
from typing import Any

import orjson
from sqlalchemy import BigInteger, Column, ColumnElement, Dialect, Integer, MetaData, Text, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from swarmlet.storage.large_payloads import LARGE_PAYLOAD_BYTES

metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s", "pk": "pk_%(table_name)s"})

String = Text().with_variant(Text(collation="C"), "postgresql")
"""Text with byte-order collation on both databases."""

Serial = BigInteger().with_variant(Integer(), "sqlite")


class Json(TypeDecorator[Any]):
    """A JSON value, stored as text to preserve key order and NUL characters. `None` is stored as NULL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else orjson.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else orjson.loads(value)


class PassthroughJson(Json):
    """Like `Json`, for a value that is only forwarded. A large one is read as an unparsed `orjson.Fragment`."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        if value and len(value) > LARGE_PAYLOAD_BYTES:
            return orjson.Fragment(value.encode())
        return super().process_result_value(value, dialect)


class _IntegerList(FunctionElement[int]):
    inherit_cache = True


@compiles(_IntegerList)
def _compile_integer_list(numbers: _IntegerList, compiler: SQLCompiler, **options: Any) -> str:
    array = compiler.process(numbers.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"(SELECT value FROM json_each({array}))"
    return f"(SELECT CAST(value AS bigint) FROM json_array_elements_text(CAST({array} AS json)))"


def is_in_list(column: ColumnElement[int], name: str) -> ColumnElement[bool]:
    """Return `column IN (...)` for a list of integers of any length, bound as the single parameter `name`."""
    return column.bool_op("IN")(_IntegerList(bindparam(name, type_=Json)))


class _ByteLength(FunctionElement[int]):
    inherit_cache = True
    type = Integer()


@compiles(_ByteLength)
def _compile_byte_length(length: _ByteLength, compiler: SQLCompiler, **options: Any) -> str:
    # SQLite has `octet_length` only since 3.43.
    is_missing = compiler.dialect.name == "sqlite" and sqlite3.sqlite_version_info < (3, 43)
    template = "length(CAST({} AS BLOB))" if is_missing else "octet_length({})"
    return f"coalesce({template.format(compiler.process(length.clauses, **options))}, 0)"


def sum_byte_lengths(*columns: ColumnElement[Any]) -> ColumnElement[int]:
    """The size of these text columns together in UTF-8, where SQL's `length` counts characters. NULL is 0."""
    return reduce(operator.add, map(_ByteLength, columns))


class _SubstringIndex(FunctionElement[int]):
    inherit_cache = True
    type = Integer()


@compiles(_SubstringIndex)
def _compile_substring_index(index: _SubstringIndex, compiler: SQLCompiler, **options: Any) -> str:
    function_name = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{function_name}({compiler.process(index.clauses, **options)})"


def find_substring(text: ColumnElement[str], substring: str) -> ColumnElement[int]:
    """The index of `substring` in `text`, counted from 1, or 0 if it is absent."""
    return _SubstringIndex(text, substring)


def create_sequence_column() -> Column[int]:
    """Return an auto-incrementing primary key. It records insertion order, which timestamps cannot."""
    return Column("seq", Serial, primary_key=True)
