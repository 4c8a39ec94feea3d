"""Encodes a cursor's rows as JSON. Raises an error instead of dropping a row or rounding a number."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple

import orjson

from swarmlet.core.errors import InvalidError, TooLargeError
from swarmlet.core.json_codec import MAX_EXACT_INTEGER
from swarmlet.core.response_size import MAX_RESPONSE_BYTES
from swarmlet.swarm.sql import timestamp_rewriter
from swarmlet.swarm.sql.protocol import HEAP_LIMIT

MAX_ROWS = 100_000
_BATCH_SIZE = 32
"""Small enough that large rows reach the size limit before the memory limit."""

Batch = Sequence[tuple[Any, ...]]


class EncodedResult(NamedTuple):
    columns: list[str]
    rows: list[bytes]
    total: int


def connect_in_memory() -> sqlite3.Connection:
    """Return an in-memory connection with the size and memory limits applied."""
    connection = sqlite3.connect("file::memory:", uri=True, isolation_level=None)
    connection.text_factory = lambda raw: raw.decode("utf-8", "replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RESPONSE_BYTES)
    # Temporary data is kept in memory, which is limited, and never written to disk.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute(f"PRAGMA hard_heap_limit = {HEAP_LIMIT}")
    return connection


def execute_and_encode(
    connection: sqlite3.Connection, sql: str, params: Sequence[Any], row_limit: int | None
) -> EncodedResult:
    with closing(connection.execute(sql, params)) as cursor:
        columns = [timestamp_rewriter.restore_column_name(column[0]) for column in cursor.description or ()]
        return EncodedResult(columns, *encode_rows(cursor, columns, row_limit))


def encode_rows(
    cursor: Iterator[tuple[Any, ...]], columns: Sequence[str], row_limit: int | None
) -> tuple[list[bytes], int]:
    """Return the chunks of a JSON array of up to `row_limit` rows, and the total row count."""
    rows = islice(cursor, row_limit)
    chunks, total, size = [], 0, 0
    while batch := list(islice(rows, _BATCH_SIZE)):
        encoded = _encode_batch(batch, columns)
        chunks += [b",", encoded[1:-1]]
        total += len(batch)
        size += len(encoded) - 1
        if total > MAX_ROWS:
            raise TooLargeError(
                f"The query returns more than the limit of {MAX_ROWS:,} rows. "
                "Aggregate in SQL, or read it in pages with ORDER BY, LIMIT and OFFSET.",
                code="db_query_too_many_rows",
            )
        if size > MAX_RESPONSE_BYTES:
            raise build_size_error()
    return [b"[", *chunks[1:], b"]"], total + sum(1 for _ in cursor)


def build_size_error() -> TooLargeError:
    return TooLargeError(
        f"The result, or one value in the query, exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB. "
        "Select fewer rows or columns, or shorten long values with substr()."
    )


def _encode_batch(batch: Batch, columns: Sequence[str]) -> bytes:
    try:
        encoded = orjson.dumps(batch, default=_encode_blob, option=orjson.OPT_STRICT_INTEGER)
    except orjson.JSONEncodeError as error:
        _reject_inexact_numbers(batch, columns)
        raise build_size_error() from error
    # orjson writes an infinity as null.
    if b"null" in encoded and (math.inf in (values := list(chain.from_iterable(batch))) or -math.inf in values):
        _reject_inexact_numbers(batch, columns)
    return encoded


def _encode_blob(blob: bytes) -> list[int]:
    if 2 * len(blob) > MAX_RESPONSE_BYTES:
        raise OverflowError
    return list(blob)


def _reject_inexact_numbers(batch: Batch, columns: Sequence[str]) -> None:
    for row in batch:
        for column, value in zip(columns, row, strict=True):
            if (type(value) is int and abs(value) > MAX_EXACT_INTEGER) or value in (math.inf, -math.inf):
                raise InvalidError(
                    f"`{column[:100]}` is {value}, which JSON cannot represent exactly: the integer range is "
                    f"±{MAX_EXACT_INTEGER}, and infinity is unsupported. Select it with CAST(… AS TEXT).",
                    code="inexact_integer" if type(value) is int else "infinite_number",
                )
