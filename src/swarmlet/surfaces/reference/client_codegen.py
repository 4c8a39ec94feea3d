"""Generates the client's route table (`routes.json`) and type stub (`methods.pyi`) from the operations."""

import json

from swarmlet.client.requests import ROUTE_TABLE_PATH, RouteEntry
from swarmlet.core.identity import Role
from swarmlet.core.operations import Operation
from swarmlet.core.schemas import get_json_schema
from swarmlet.scripts.types.python_emitter import PythonEmitter, emit_block, emit_docstring
from swarmlet.server import registry

_METHOD_NAMES = {"close": "mark_offline"}
"""By operation name, where that name would collide with a method of `Client`."""
_HEADER = """# Generated from the operations by `make docs`.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict"""


def list_client_operations() -> dict[str, Operation]:
    """Return the operations by method name: the tool name with underscores, or else the operation name."""
    return {
        _METHOD_NAMES.get(operation.name) or (operation.tool or operation.name).replace("-", "_"): operation
        for operation in registry.operations
        if operation.routes and operation.role is not Role.ANYONE and not operation.returns_document
    }


def render_route_table() -> str:
    """Return JSON with one line for each method."""
    lines = []
    for name, operation in list_client_operations().items():
        entry = RouteEntry(
            routes=list(operation.routes),
            aliases=dict(operation.arguments.aliases),
            body_argument=operation.body_argument,
            description=operation.description,
        )
        lines.append(f'  "{name}": {json.dumps(entry)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def render_stub() -> str:
    emitter = PythonEmitter()
    methods = [_render_method(name, operation, emitter) for name, operation in list_client_operations().items()]
    return "\n\n".join([_HEADER, emit_block("class Methods", methods), *emitter.emit_declarations()]) + "\n"


def _render_method(name: str, operation: Operation, emitter: PythonEmitter) -> str:
    schema = get_json_schema(operation.result, "serialization")
    result = (
        "None" if operation.status == 204 else "list[Any]" if operation.rest_body_key else emitter.emit_result(schema)
    )
    parameters = emitter.emit_keywords(get_json_schema(operation.arguments), operation.arguments.aliases)
    docstring = emit_docstring(operation.description.partition("\n\n")[0])
    return emit_block(f"def {name}({', '.join(['self', *parameters])}) -> {result}", docstring)


if __name__ == "__main__":
    ROUTE_TABLE_PATH.write_text(render_route_table(), encoding="utf-8")
    ROUTE_TABLE_PATH.with_name("methods.pyi").write_text(render_stub(), encoding="utf-8")
