"""Rewrites comparisons so that timestamps compare chronologically.

The stored format is `2027-01-02T10:00:00.000Z`, and SQLite's `datetime()` returns `2027-01-02 10:00:00`. As text, every
stored timestamp is greater than any `datetime()` of the same day. Where a query compares the two formats, each operand
that is not a stored timestamp is wrapped in a call of `normalize_timestamp`. The stored column is not wrapped, so its
index is still used.
"""

import re
import sqlite3
from datetime import datetime
from typing import Any

from swarmlet.core import clock
from swarmlet.swarm.sql import lexer
from swarmlet.swarm.sql.protocol import Views

FUNCTION_NAME = "as_stored_time"
# Both strings can be removed from a result column's name, and neither merges with an adjacent token.
_CALL_PREFIX, _CALL_SUFFIX = f"[{FUNCTION_NAME}](", f"/*{FUNCTION_NAME}*/)"

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,3}(\d*))?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?")
_DATE_AND_SPACE = re.compile(r"^(\d{4}-\d\d-\d\d) ")
_COMPARISON = re.compile(r"[<>=]|\b(?:between|case|in|is)\b", re.IGNORECASE)


def normalize_timestamp(value: Any) -> Any:
    """Convert a timestamp to text that sorts chronologically among stored timestamps. Return other values unchanged."""
    if type(value) is not str:
        return value
    if match := _TIMESTAMP.fullmatch(value):
        try:
            # Sub-millisecond digits follow the `Z`, which sorts the value between two stored timestamps.
            return clock.format_timestamp(datetime.fromisoformat(value)) + (match[1] or "").rstrip("0")
        except ValueError, OverflowError:
            pass
    # A partial bound such as `2027-01-02 10` or `2027-01-02 24:00` then sorts correctly as text.
    return _DATE_AND_SPACE.sub(r"\1T", value)


def register_function(connection: sqlite3.Connection) -> None:
    connection.create_function(FUNCTION_NAME, 1, normalize_timestamp, deterministic=True)


def restore_column_name(column_name: str) -> str:
    """Return the name that the result column would have in the original query."""
    return lexer.remove_hints(column_name.replace(_CALL_PREFIX, "").replace(_CALL_SUFFIX, ""))


class TimestampRewriter:
    def __init__(self, views: Views, *, adds_planner_hints: bool = False) -> None:
        self._adds_planner_hints = adds_planner_hints
        self._is_timestamp = {
            name.lower(): column_type == "TEXT" and name.endswith(("At", "_at"))
            for view in views.values()
            for name, column_type in view["columns"].items()
        }
        self._trigger_words = {
            "datetime",
            "current_timestamp",
            *(name for name, is_timestamp in self._is_timestamp.items() if is_timestamp),
        }

    def rewrite_comparisons(self, sql: str) -> str:
        if self._trigger_words.isdisjoint(lexer.extract_words(sql)) or not _COMPARISON.search(sql):
            return sql
        # Imported lazily: sqlglot takes longer to import than the rest of the subprocess.
        from swarmlet.swarm.sql.planner_hints import add_selectivity_hints
        from swarmlet.swarm.sql.timestamp_analyzer import find_operands_to_convert

        if self._adds_planner_hints:
            sql = add_selectivity_hints(sql, self._is_timestamp)
        spans = find_operands_to_convert(sql, self._is_timestamp)
        insertions = [(start, _CALL_PREFIX) for start, _ in spans] + [(end, _CALL_SUFFIX) for _, end in spans]
        for position, text in sorted(insertions, reverse=True):
            sql = sql[:position] + text + sql[position:]
        return sql
