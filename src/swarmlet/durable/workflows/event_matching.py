"""Decides whether an event trigger or a `wait` node receives an event."""

from collections.abc import Mapping
from typing import Any

from swarmlet.core.errors import ArgumentsError
from swarmlet.core.events import EventBody, PostEvent
from swarmlet.core.identity import Caller
from swarmlet.durable.workflows.conditions import is_equal
from swarmlet.durable.workflows.templates import ABSENT, resolve_path
from swarmlet.storage.statements import Row

SUBSCRIPTIONS_CHANGED = "workflow-subscriptions"

_PATHS_BY_MATCH_FIELD = {
    "repo": ["repo", "task.vcsRepo"],
    "label": ["label", "labels", "task.tags"],
    "assignee": ["assignee", "assignees", "task.agentId"],
    "status": ["status", "task.status", "after.status"],
    "appId": ["appId"],
    "model": ["model"],
    "changed": ["changed"],
}
"""A `match` field is compared with the first of these paths that the event has."""


def require_event_access(owner: Caller, event: PostEvent[Any]) -> None:
    owner.require_role(event.read_role, f"receive the event `{event.short_name}`")


def validate_match(event: PostEvent[Any], match: Row) -> None:
    """Raise if `match` has a field that `event` never has, or lacks a required one."""
    if event.short_name.startswith("app.row.") and "appId" not in match:
        raise ArgumentsError(f"A trigger on `{event.short_name}` requires `match.appId`.")
    event_fields = {field.alias for field in event.model.model_fields.values()}
    paths_by_name = {name: _PATHS_BY_MATCH_FIELD[name] for name in match if name != "where"}
    paths_by_name |= {f"where.{path}": [path] for path in match.get("where", ())}
    for name, paths in paths_by_name.items():
        if event_fields.isdisjoint(path.partition(".")[0] for path in paths):
            raise ArgumentsError(
                f"`match.{name}` never matches `{event.short_name}`, whose fields are "
                f"{', '.join(sorted(map(str, event_fields)))}."
            )


def matches_trigger(body: EventBody, match: Row) -> bool:
    return matches_filter(body, match.get("where")) and all(
        _matches_field(body, name, expected) for name, expected in match.items() if name != "where"
    )


def _matches_field(body: EventBody, name: str, expected: str | list[str]) -> bool:
    values = (resolve_path(body, tuple(path.split("."))) for path in _PATHS_BY_MATCH_FIELD[name])
    actual = next((value for value in values if value is not ABSENT and value is not None), None)
    return not _normalize_names(actual).isdisjoint(_normalize_names(expected))


def _normalize_names(value: Any) -> set[str]:
    return {name.strip().casefold() for name in (value if isinstance(value, list) else [value]) if type(name) is str}


def matches_filter(payload: Any, expected_values: Mapping[str, Any] | None) -> bool:
    """Return whether `payload` has the expected value at each dotted path. A missing value equals null."""
    return all(
        is_equal(None if (actual := resolve_path(payload, tuple(path.split(".")))) is ABSENT else actual, expected)
        for path, expected in (expected_values or {}).items()
    )
