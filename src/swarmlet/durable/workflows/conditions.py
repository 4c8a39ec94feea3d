"""The comparisons of a `property-match` node."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import orjson

from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Arguments
from swarmlet.durable.workflows.models import DottedPath
from swarmlet.durable.workflows.templates import format_value

Comparison = Literal["eq", "neq", "contains", "not_contains", "gt", "lt", "exists"]
Mode = Literal["all", "any"]

_NUMERIC_TEXT = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")


class Condition(Arguments):
    field: DottedPath
    op: Comparison
    value: Any = None


def evaluate_conditions(conditions: Sequence[Condition], actual_values: Sequence[Any], mode: Mode) -> dict[str, Any]:
    """Return the node's output. Raises `InvalidError` if it depends on a `gt` or `lt` with a non-numeric operand."""
    results: list[dict[str, Any]] = [
        {"field": condition.field, "op": condition.op, "expected": condition.value, "actual": actual}
        | {"passed": _compare_values(condition.op, actual, condition.value)}
        for condition, actual in zip(conditions, actual_values, strict=True)
    ]
    outcomes, decisive_outcome = [result["passed"] for result in results], mode == "any"
    if decisive_outcome in outcomes:
        return {"passed": decisive_outcome, "results": results}
    if None in outcomes:
        result = results[outcomes.index(None)]
        raise InvalidError(
            f"`{result['op']}` compares numbers, but `{result['field']}` is {_format_operand(result['actual'])} "
            f"and `value` is {_format_operand(result['expected'])}. For an optional field, add an `exists` condition."
        )
    return {"passed": not decisive_outcome, "results": results}


def _compare_values(comparison: Comparison, actual: Any, expected: Any) -> bool | None:
    """Return None for `gt` or `lt` with a non-numeric operand."""
    match comparison:
        case "eq" | "neq":
            return is_equal(actual, expected) == (comparison == "eq")
        case "contains" | "not_contains":
            return _contains_value(actual, expected) == (comparison == "contains")
        case "gt" | "lt":
            left, right = _parse_number(actual), _parse_number(expected)
            if left is None or right is None:
                return None
            return left > right if comparison == "gt" else left < right
        case "exists":
            return actual is not None


def is_equal(left: Any, right: Any) -> bool:
    """A number equals its text, since every field of a form is text. A boolean equals no number."""
    if isinstance(left, str) != isinstance(right, str):
        return (number := _parse_number(left)) is not None and number == _parse_number(right)
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _contains_value(container: Any, value: Any) -> bool:
    if isinstance(container, list):
        return any(is_equal(member, value) for member in container)
    return value is not None and format_value(value) in format_value(container)


def _parse_number(value: Any) -> Decimal | None:
    """`Decimal` keeps a 64-bit id that arrived as text exact."""
    text = str(value).strip() if type(value) in (str, int, float) else ""
    return Decimal(text) if _NUMERIC_TEXT.fullmatch(text) else None


def _format_operand(value: Any) -> str:
    return "missing or null" if value is None else orjson.dumps(value).decode()[:100]
