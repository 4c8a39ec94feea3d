"""Builds the example request body for an endpoint's `curl` command."""

import math
from typing import Any

_MAX_DEPTH = 4
_MAX_ITEMS = 3
_MAX_TEXT_REPEATS = 50
_FORMAT_EXAMPLES = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "email": "name@example.com",
    "uri": "https://example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def build_example(schema: Any, depth: int = 0) -> Any:
    """Return a placeholder with the required properties of the JSON Schema `schema`. `pattern` is ignored."""
    match schema if depth <= _MAX_DEPTH else None:
        case {"const": value} | {"examples": [value, *_]} | {"default": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": [variant, *_]} | {"oneOf": [variant, *_]}:
            return build_example(variant, depth + 1)
        case {"type": [first_type, *_]}:
            return build_example(schema | {"type": first_type}, depth + 1)
        case {"type": "string"}:
            length = min(max(_get_bound(schema, "minLength", 0), 4), _get_bound(schema, "maxLength", math.inf))
            text = ("text" * _MAX_TEXT_REPEATS)[: int(length)]
            return _FORMAT_EXAMPLES.get(str(schema.get("format")), text)
        case {"type": "number" | "integer"}:
            lower = max(_get_bound(schema, "minimum", 1), _get_bound(schema, "exclusiveMinimum", 0) + 1, 1)
            return min(lower, _get_bound(schema, "maximum", lower))
        case {"type": "boolean"}:
            return False
        case {"type": "array"}:
            item_count = int(min(_get_bound(schema, "minItems", 0), _MAX_ITEMS))
            return [build_example(schema.get("items"), depth + 1)] * item_count
        case {"properties": dict(properties), "required": list(required)}:
            return {name: build_example(properties.get(name), depth + 1) for name in map(str, required)}
    return {}


def _get_bound(schema: dict[str, Any], keyword: str, default: float) -> float:
    bound = schema.get(keyword)
    return bound if isinstance(bound, int | float) else default
