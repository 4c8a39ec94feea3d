"""Renders docs/operations.md, the reference of every operation and event."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from swarmlet.core.events import Event, PostEvent, PreEvent
from swarmlet.core.features import Registry
from swarmlet.core.identity import Role
from swarmlet.core.operations import Access, Operation
from swarmlet.core.schemas import Schema, describe_with_limits, get_json_schema, list_variants

_INTRODUCTION = """# Operations and events

Generated from the code by `make docs`. [API](api.md) explains the response formats, and `/openapi.json` or
`swarmlet script types` gives every field of every result. The [events](#events) come last."""
_EVENTS_INTRODUCTION = """The events that an [extension](extensions.md#events) can handle. A required field is in
every event. A task has the fields that `get-tasks` returns, and `GET /api/extensions/type-defs` has all the types."""


_ROLE_DESCRIPTIONS = {Role.ANYONE: "anyone, without a token", Role.WORKER: "any caller"}


def _render_table(heading: str, schema: Schema, aliases: Mapping[str, str]) -> str:
    rows = [f"| {heading} | Type | Description |", "|---|---|---|"]
    for name, field in schema["properties"].items():
        accepted_names = [name, *(alias for alias, target in aliases.items() if target == name)]
        required = ", required" if name in schema.get("required", ()) else ""
        description = describe_with_limits(field).replace("|", "\\|")
        rows.append(f"| {_format_names(accepted_names)} | {_format_type(field, schema)}{required} | {description} |")
    return "\n".join(rows)


def _format_type(field: Schema, root: Schema) -> str:
    choices = list_variants(field, root)
    if len(choices) > 1 and any("items" in choice for choice in choices):
        return f"{_format_type(choices[-1], root)}, or a list of them"
    (choice, *_) = choices
    if "enum" in choice:
        return _format_names(choice["enum"])
    return f"list of {_format_type(choice['items'], root)}" if "items" in choice else str(choice.get("type", "any"))


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _render_events(registry: Registry) -> Iterator[str]:
    yield "## Events"
    yield _EVENTS_INTRODUCTION
    for name, event in registry.events.items():
        yield f"### {name}"
        yield " ".join([event.description, *_describe_event_options(event)])
        yield _render_table("Field", _flatten_schema(get_json_schema(event.model, "serialization")), {})
        if isinstance(event, PreEvent) and event.modify:
            yield _render_table("`modify` takes", _flatten_schema(get_json_schema(event.modify)), {})


def _describe_event_options(event: Event[Any]) -> Iterator[str]:
    if isinstance(event, PreEvent):
        yield f"By default, `onError` is `{event.default_on_error}`."
    elif isinstance(event, PostEvent) and event.build_notification:
        yield f"A notification channel {'receives it by default' if event.notifies_by_default else 'can select it'}."


def _flatten_schema(schema: Schema) -> Schema:
    """Add the fields of nested objects other than a task, and remove the defaults, which events do not use."""
    fields: dict[str, Schema] = {}
    required = list(schema.get("required", ()))
    for name, field in schema["properties"].items():
        fields[name] = field
        if (inner_schema := list_variants(field, schema)[0]).get("title") != "Task":
            fields |= {f"{name}.{key}": value for key, value in inner_schema.get("properties", {}).items()}
            required += [f"{name}.{key}" for key in inner_schema.get("required", ()) if name in required]
    properties = {name: field | {"default": None} for name, field in fields.items()}
    return schema | {"properties": properties, "required": required}


def _render_operations(registry: Registry) -> Iterator[str]:
    for topic, operations in groupby(registry.operations, lambda operation: operation.topic):
        yield f"## {topic}"
        for operation in operations:
            yield from _render_operation(operation)


def _render_operation(operation: Operation) -> Iterator[str]:
    yield f"### {operation.tool or operation.routes[0]}"
    yield operation.description
    routes = [route.replace(":path", "") for route in operation.routes]
    effect = "writes" if operation.access is Access.WRITE else "reads"
    allowed_callers = _ROLE_DESCRIPTIONS.get(operation.role, f"the {operation.role.name.lower()}")
    lines = [f"- REST: {_format_names(routes)}", f"- For {allowed_callers}; {effect}."]
    if operation.sdk:
        lines.insert(0, f"- SDK: {_format_names(list(operation.sdk))}")
    yield "\n".join(lines)
    schema = get_json_schema(operation.arguments)
    if schema["properties"]:
        yield _render_table("Argument", schema, operation.arguments.aliases)


def render_reference(registry: Registry) -> str:
    return "\n\n".join([_INTRODUCTION, *_render_operations(registry), *_render_events(registry)])
