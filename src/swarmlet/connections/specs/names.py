"""Assigns the method names by which scripts call operations."""

import itertools
import re
from collections.abc import Container, Mapping, Sequence

from swarmlet.connections.specs.models import OperationPlan

PreviousNames = Mapping[str, Sequence[str | None]]
"""The method name and the remote's own name from the previous import, by operation key."""

# JavaScript would treat a client with a `then` method as a promise.
_RESERVED_NAMES = ("then",)


def to_camel_case(text: str) -> str:
    """Convert `issues/list-for-repo` to `issuesListForRepo`. Returns "" if `text` has no ASCII letter."""
    joined = "".join(map(capitalize_first, re.findall(r"[A-Za-z0-9]+", text[:300]))).lstrip("0123456789")
    return joined[:1].lower() + joined[1:]


def capitalize_first(word: str) -> str:
    return word[:1].upper() + word[1:]


def make_unique_name(name: str, used_names: Container[str]) -> str:
    numbered = (f"{name}{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in used_names)


def get_tool_aliases(plans: Mapping[str, OperationPlan]) -> dict[str, str]:
    """Map each MCP tool's exact name to its method name, where the exact name is not a method, reserved or private."""
    return {
        plan["key"]: name
        for name, plan in plans.items()
        if "arguments" in plan
        and not (plan["key"] in plans or plan["key"] in _RESERVED_NAMES or plan["key"].startswith("_"))
    }


def _get_naming_priority(plan: OperationPlan) -> int:
    """Exact names are assigned first, then converted names, then names derived from a route."""
    name = plan["given_name"]
    return 2 if name is None else 0 if name == to_camel_case(name) else 1


def assign_method_names(plans: Sequence[OperationPlan], previous_names: PreviousNames) -> list[str]:
    """Return a name for each plan. A previous name is reused unless the remote has renamed the operation."""
    names: dict[str, str] = {}
    for plan in plans:
        name, previous_remote_name = previous_names.get(plan["key"], (None, None))
        if name and previous_remote_name in (None, plan["given_name"]):
            names[plan["key"]] = name
    used_names = {*names.values(), *_RESERVED_NAMES}
    for plan in sorted(plans, key=_get_naming_priority):
        if plan["key"] not in names:
            method, _, path = plan["key"].partition(" ")
            route_name = to_camel_case(f"{method.lower()} {path}") if "request" in plan else ""
            name = to_camel_case(plan["given_name"] or "") or route_name or "tool"
            name = names[plan["key"]] = make_unique_name(
                name + capitalize_first(route_name) if name in used_names else name, used_names
            )
            used_names.add(name)
    return [names[plan["key"]] for plan in plans]
