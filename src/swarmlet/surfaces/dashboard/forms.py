"""Builds form fields from a JSON Schema, and parses the submitted form back into a value."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from swarmlet.core import json_codec
from swarmlet.core.errors import InvalidError
from swarmlet.surfaces.dashboard.formatters import format_json
from swarmlet.swarm.config.key_names import has_secret_suffix

FieldKind = Literal["text", "number", "choice", "json"]
_ABSENT: Any = object()
_ROOT = "whole"
_SERIALIZERS: dict[FieldKind, Callable[[Any], str]] = {
    "text": str,
    "number": str,
    "choice": json.dumps,
    "json": format_json,
}


@dataclass(frozen=True)
class FormField:
    name: str
    """Encodes the kind and the key, so that the form can be parsed without its schema."""
    label: str
    kind: FieldKind
    value: str
    hint: str
    placeholder: str
    required: bool
    choices: dict[str, str] = field(default_factory=dict)
    """Option labels by JSON-encoded value."""
    null_name: str | None = None
    """For a nullable text or number: the name of the checkbox that makes an empty field null."""
    is_null: bool = False

    @property
    def is_secret(self) -> bool:
        return has_secret_suffix(self.label)


def build_form_fields(schema: Any, label: str, current: Any = _ABSENT) -> list[FormField]:
    """Return one field for each property of an object schema, or else a single field named `label`."""
    schema = _coerce_schema(schema)
    properties, required = schema.get("properties"), schema.get("required")
    current_object = {} if current is _ABSENT else current
    if isinstance(properties, dict) and isinstance(current_object, dict) and (properties or current_object):
        # Include keys that are not in the schema, or saving would drop them.
        return [
            _build_field(
                f"key:{key}",
                key,
                properties.get(key),
                current_object.get(key, _ABSENT),
                isinstance(required, list) and key in required,
            )
            for key in properties | current_object
        ]
    return [_build_field(f"{_ROOT}:", label, schema, current, False)]


def parse_form_value(form: Mapping[str, str], default: Any = None) -> Any:
    """Return the value that `form` represents, or `default` if all its fields are empty."""
    value: dict[str, Any] = {}
    is_root = False
    for name, text in form.items():
        match name.split(":", 3):
            case ["field", kind, location, key]:
                value[key] = _parse_field(kind, text, key)
            case ["null", _, location, key]:
                value.setdefault(key, None)
            case _:
                continue
        is_root = location == _ROOT
    return value[""] if is_root else value or default


def _parse_field(kind: str, text: str, key: str) -> Any:
    if kind == "text":
        return strip_final_newline(text)
    if kind == "number":
        # HTML allows `.5` and `007`, and JSON does not.
        text = re.sub(r"^(-?)0*(\d)", r"\1\2", re.sub(r"^(-?)\.", r"\g<1>0.", text))
    return _parse_json_field(text, key)


def strip_final_newline(text: str) -> str:
    """Remove the newline that pasting adds to a single line. Text of several lines, such as a PEM key, is unchanged."""
    stripped = text.rstrip("\n")
    return text if "\n" in stripped else stripped


def _build_field(location: str, label: str, schema: Any, current: Any, required: bool) -> FormField:
    schema, is_nullable = _unwrap_nullable(_coerce_schema(schema))
    options = [True, False] if schema.get("type") == "boolean" else schema.get("enum")
    if is_nullable and isinstance(options, list):
        options = [*options, None]
    choices = {json.dumps(option): _format_choice(option) for option in options} if isinstance(options, list) else {}
    has_null_checkbox = is_nullable and not choices and schema.get("type") in ("string", "number", "integer")
    is_null = has_null_checkbox and (current is None or (required and current is _ABSENT))
    if is_null:
        current = _ABSENT
    kind = _select_field_kind(schema.get("type"), choices, current)
    text = "" if current is _ABSENT else _SERIALIZERS[kind](current)
    placeholder = (
        _format_choice(schema["default"])
        if "default" in schema
        else _get_json_example(schema)
        if kind == "json"
        else ""
    )
    hint = str(schema.get("description", ""))
    null_name = f"null:{kind}:{location}" if has_null_checkbox else None
    return FormField(
        f"field:{kind}:{location}", label, kind, text, hint, placeholder, required, choices, null_name, is_null
    )


def _unwrap_nullable(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """For a schema of one type or null, return that type's schema and True."""
    match schema:
        case {"anyOf": [dict(inner), {"type": "null"}] | [{"type": "null"}, dict(inner)]}:
            return inner | schema, True
        case {"type": [str(type_name), "null"] | ["null", str(type_name)]}:
            return schema | {"type": type_name}, True
    return schema, False


def _select_field_kind(declared_type: Any, choices: dict[str, str], current: Any) -> FieldKind:
    """Fall back to `json` if a simpler control would not round-trip `current`."""
    is_new = current is _ABSENT
    if choices and (is_new or json.dumps(current) in choices):
        return "choice"
    if declared_type == "string" and (is_new or _survives_textarea(current)):
        return "text"
    if declared_type in ("number", "integer") and (is_new or type(current) in (int, float)):
        return "number"
    return "json"


def _survives_textarea(value: Any) -> bool:
    return isinstance(value, str) and value != "" and "\r" not in value and value == strip_final_newline(value)


def _coerce_schema(schema: Any) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {}


def _format_choice(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else json.dumps(value)


def _get_json_example(schema: dict[str, Any]) -> str:
    return '["one", "two"]' if schema.get("type") == "array" else '{"key": "value"}'


def _parse_json_field(text: str, key: str) -> Any:
    try:
        return json_codec.parse_json(text.encode())
    except InvalidError as error:
        raise InvalidError(
            f"{f'`{key}`' if key else 'The value'} must be JSON, with strings in quotes. {error.message}"
        ) from None
