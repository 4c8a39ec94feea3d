"""Removes empty and repeated fields from the tool results that a model reads. Users' own values are never changed."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from swarmlet.core.operations import ENVELOPE, Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.schemas import Schema, get_json_schema, list_variants

type Fields = dict[str, Any]

_EMPTY_VALUES: tuple[object, ...] = (None, "", [], {})
_USER_DATA_FIELDS = ("value", "result")
"""An empty value of these fields is data."""
_FIELDS_QUOTED_IN_MESSAGE = ("error", "message", "stdout", "stderr", "diagnostics")
_TEXT_FIELD_BY_STRUCTURED_FIELD = {"runtimeError": "message", "structured": "diagnostics"}
"""The fields that have the same content as a text field, in a form for programs."""


def compact_tool_fields(response: OperationResponse) -> Fields:
    """Return `response.get_tool_fields()` with its lists compacted, and its failure report stated only once."""
    fields, is_envelope = response.get_tool_fields(), response.operation.mcp_result_key == ENVELOPE
    body: Fields = fields[ENVELOPE] if is_envelope else fields
    if not (response.success or response.is_absent):
        body = _compact_failure(body, response.message)
    if not response.error:
        body = _compact_lists(body, _get_row_fields(response.operation))
    return fields | {ENVELOPE: body} if is_envelope else body


def _compact_failure(body: Fields, message: str) -> Fields:
    message_lines = {line.strip() for line in message.splitlines()}

    def is_quoted(name: str) -> bool:
        value = body.get(name)
        texts = value if isinstance(value, list) else [value]
        return all(
            isinstance(text, str) and message_lines.issuperset(line.strip() for line in text.splitlines())
            for text in texts
        )

    def is_redundant(name: str, value: Any) -> bool:
        if name in _TEXT_FIELD_BY_STRUCTURED_FIELD:
            return is_quoted(_TEXT_FIELD_BY_STRUCTURED_FIELD[name])
        if name == "error" and value == body.get("code"):
            return True
        if name == "truncated" and isinstance(value, dict):
            return not any(value.values())
        return _is_empty(name, value) or (name in _FIELDS_QUOTED_IN_MESSAGE and is_quoted(name))

    return {name: value for name, value in body.items() if not is_redundant(name, value)}


def _compact_lists(body: Fields, row_fields: Mapping[str, Collection[str]]) -> Fields:
    """Omit the rows' empty fields. Move a field that is equal in all rows of a list to `commonFields`."""
    lists, common_fields = {}, {}
    for list_name, field_names in row_fields.items():
        rows = body.get(list_name)
        if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
            continue
        common = {
            name: value
            for name, value in rows[0].items()
            if len(rows) > 1 and name in field_names and not _is_empty(name, value)
            if all(name in row and row[name] == value for row in rows)
        }
        lists[list_name] = [
            {
                name: value
                for name, value in row.items()
                if name not in field_names or not (name in common or _is_empty(name, value))
            }
            for row in rows
        ]
        if common:
            common_fields[list_name] = common
    return ({"commonFields": common_fields} if common_fields else {}) | body | lists


def _is_empty(name: str, value: Any) -> bool:
    return name not in _USER_DATA_FIELDS and value in _EMPTY_VALUES


@cache
def _get_row_fields(operation: Operation) -> dict[str, set[str]]:
    """Return the typed fields of the rows of each list in the result. An untyped field holds a user's JSON."""
    root = get_json_schema(operation.result, "serialization")

    def list_properties(schema: Schema) -> list[tuple[str, Schema]]:
        return [item for variant in list_variants(schema, root) for item in variant.get("properties", {}).items()]

    return {
        list_name: field_names
        for list_name, field in list_properties(root)
        for variant in list_variants(field, root)
        if (
            field_names := {
                name
                for name, row_field in list_properties(variant.get("items", {}))
                if all("type" in member for member in list_variants(row_field, root))
            }
        )
    }
