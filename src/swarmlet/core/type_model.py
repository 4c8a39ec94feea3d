"""The model of script types, from which `scripts.types` emits both TypeScript and Python.

A type is JSON Schema restricted to `type`, `const`, `enum`, `anyOf`, `oneOf`, `allOf`, `items`, `properties`,
`required`, `additionalProperties`, `description`, `default` and `$ref`, whose last segment is a type name. `{}` is any
value. The model adds the types `bigint`, `blob`, `bytes` and `never`, the flag `readonly` on an array, the flag `open`
on an object that allows undeclared fields, and `python`, which overrides the Python type.
"""

from collections.abc import Iterable, Mapping

import orjson

from swarmlet.core.schemas import Schema

STRING: Schema = {"type": "string"}
NO_FIELDS: Schema = {"type": "object", "additionalProperties": {"type": "never"}}
NUMBER: Schema = {"type": "number", "python": "Number"}
"""A received number that may be an integer. Python would reject a `float` as an index."""


def build_object(fields: Mapping[str, Schema], required: Iterable[str] | None = None) -> Schema:
    """Return an object type. If `required` is None, all fields are required."""
    return {"type": "object", "properties": fields, "required": list(fields if required is None else required)}


def build_union(members: Iterable[Schema]) -> Schema:
    """Return the flattened union of `members`, or `{}` if there are none or one of them is `{}`."""
    flattened = [option for member in members for option in member.get("anyOf", [member])]
    return _combine_types("anyOf", flattened) if all(flattened) else {}


def build_intersection(members: Iterable[Schema]) -> Schema:
    """Return the intersection of `members`, or `{}` if none of them restricts the value."""
    return _combine_types("allOf", list(filter(None, members)))


def _combine_types(keyword: str, members: list[Schema]) -> Schema:
    if len(members) > 1:
        members = list({orjson.dumps(member): member for member in members}.values())
    return {keyword: members} if len(members) > 1 else next(iter(members), {})
