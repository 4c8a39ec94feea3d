"""The types of the `swarm-extension` module, and of `swarm_extension` in Python."""

from functools import cache
from pathlib import Path

from swarmlet.core.events import PreEvent
from swarmlet.core.features import Registry
from swarmlet.core.schemas import get_json_schema
from swarmlet.scripts.types.models import PythonTarget, TypeFile, TypeScriptTarget
from swarmlet.scripts.types.python_emitter import PythonEmitter, emit_block, emit_docstring, emit_overloads
from swarmlet.scripts.types.typescript_emitter import TypeScriptEmitter, indent_text

MODULE = "swarm-extension"
PYTHON_MODULE = "swarm_extension"
_TYPES_WITH_UNSET_FIELDS = ("CreateTaskOptions", "TaskCreateModify", "Task")


@cache
def _build_module_source(registry: Registry) -> str:
    emitter, entries = TypeScriptEmitter(), []
    for name, event in registry.events.items():
        emitter.emit_result(get_json_schema(event.model, "serialization"))
        # With `unknown` among the result types, TypeScript would widen a pre handler's literal `action` to `string`.
        modify, result = "never", "{} | null | undefined | void"
        if isinstance(event, PreEvent):
            if event.modify:
                emitter.emit_result(get_json_schema(event.modify))
                modify = event.modify.__name__
            result = f"PreResult<{modify}> | void"
        entries.append(f'  "{name}": {{ event: {event.model.__name__}; modify: {modify}; result: {result} }};')
    for name in _TYPES_WITH_UNSET_FIELDS:
        emitter.declarations[name] = emitter.declarations[name].replace(f"type {name} = ", f"type {name} = NeverSet & ")
    static_source = Path(__file__).with_name("module.d.ts").read_text(encoding="utf-8")
    return "\n".join(
        [static_source, "export interface SwarmEventMap {", *entries, "}", "", *emitter.declarations.values()]
    )


def build_type_definitions(registry: Registry) -> str:
    return f'declare module "{MODULE}" {{\n{indent_text(_build_module_source(registry))}\n}}\n'


def build_typescript_target(registry: Registry, path: str) -> TypeScriptTarget:
    return TypeScriptTarget(
        noun="An extension",
        file=path,
        imports=(MODULE, "zod", "stdlib"),
        modules=[TypeFile.from_text(MODULE, _build_module_source(registry))],
        exports=(MODULE, "HooksModule"),
    )


@cache
def build_python_stub(registry: Registry) -> str:
    """Return the text of `swarm_extension.pyi`."""
    emitter, overloads = PythonEmitter(), []
    for name, event in registry.events.items():
        event_type = emitter.emit_result(get_json_schema(event.model, "serialization"))
        options, description = "priority: float = ...", event.description
        if isinstance(event, PreEvent):
            options += ', onError: Literal["continue", "block"] = ...'
        if isinstance(event, PreEvent) and event.modify:
            description += f" `modify` takes the keys of {emitter.emit_result(get_json_schema(event.modify))}."
        handler_type = f"{'PreHandler' if isinstance(event, PreEvent) else 'PostHandler'}[{event_type}]"
        heading = f'def on(self, event: Literal["{name}"], /, *, {options}) -> Callable[[{handler_type}], Any]'
        overloads.append(emit_block(heading, emit_docstring(description)))
    static_source = Path(__file__).with_name("module.pyi.in").read_text(encoding="utf-8").rstrip()
    api_class = emit_block("class ExtensionApi", [emit_overloads(overloads)])
    return "\n\n".join([static_source, api_class, *emitter.emit_declarations()]) + "\n"


def build_python_target(registry: Registry, path: str) -> PythonTarget:
    handler_parameters = {
        name: [f"_extension.{event.model.__name__}", "_extension.ExtensionContext[{Config}]"]
        for name, event in registry.events.items()
    }
    return PythonTarget(
        file=path,
        modules={PYTHON_MODULE: build_python_stub(registry)},
        implicit_types={
            "entry_name": "register",
            "entry_parameters": ["_extension.ExtensionApi"],
            "handler_parameters": handler_parameters,
            "imports": f"import {PYTHON_MODULE} as _extension",
        },
    )
