from typing import Any

import pytest

from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.errors import ArgumentsError
from swarmlet.core.models import Arguments
from swarmlet.core.schemas import get_json_schema, list_variants
from swarmlet.server import registry
from tests.errors import expect_error


class Part(Arguments):
    size: float = 0
    is_spare: bool = False


class Order(Arguments):
    count: int | None = None
    parts: list[Part] | None = None
    sizes: dict[str, int] | None = None
    either: int | bool = 0
    notes: dict[str, Any] | None = None


@pytest.mark.parametrize(
    ("arguments", "path", "value"),
    [
        ({"count": False}, "count", "false"),
        ({"parts": [{}, {"size": True}]}, "parts.1.size", "true"),
        ({"sizes": '{"a": true}'}, "sizes.a", "true"),
    ],
)
def test_boolean_in_numeric_field_is_rejected(arguments, path, value):
    with expect_error(ArgumentsError, "invalid_arguments", f"`{path}`", value):
        ArgumentParser(Order).parse(arguments)


def test_numeric_strings_and_booleans_in_boolean_fields_are_accepted():
    order = ArgumentParser(Order).parse(
        {"count": "2", "parts": [{"isSpare": True}], "either": True, "notes": {"a": True}}
    )
    assert (order.count, order.parts[0].is_spare, order.either, order.notes) == (2, True, True, {"a": True})


def test_every_numeric_operation_argument_rejects_a_boolean():
    for operation in registry.all_operations:
        schema = get_json_schema(operation.arguments)
        for name, field in schema["properties"].items():
            if {variant.get("type") for variant in list_variants(field, schema)} <= {"integer", "number"}:
                with expect_error(ArgumentsError, "invalid_arguments", f"`{name}`", "true"):
                    operation.parser.parse({name: True})
