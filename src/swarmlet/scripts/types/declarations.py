"""Builds `swarm-sdk.d.ts` and `swarm_sdk.pyi`. Their SDK methods are generated from the operations."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

from pydantic.alias_generators import to_pascal, to_snake

from swarmlet.core.errors import InvalidError, format_suggestion
from swarmlet.core.features import Registry
from swarmlet.core.operations import ENVELOPE, Operation, Shape
from swarmlet.core.schemas import Schema, get_json_schema
from swarmlet.core.type_sources import Narrowing, Stub, TypeSource
from swarmlet.sandbox.models import Language
from swarmlet.scripts.journal.models import StepArguments
from swarmlet.scripts.models import RunEnvelope
from swarmlet.scripts.types.excerpts import CONTEXT_TOPICS
from swarmlet.scripts.types.models import TypeFile
from swarmlet.scripts.types.python_emitter import PythonEmitter, emit_block, emit_method, emit_overloads
from swarmlet.scripts.types.typescript_emitter import TypeScriptEmitter, emit_comment, indent_text


class _StubBuilder:
    def __init__(self, registry: Registry) -> None:
        self._methods = registry.methods
        calls = registry.runtime_calls.items()
        self._steps = {name: operation for name, operation in calls if issubclass(operation.arguments, StepArguments)}

    @cached_property
    def full_text(self) -> str:
        return self.build_text(list(self._methods))

    def build_text(self, methods: Sequence[str], generated: Sequence[Stub] = (), *, has_steps: bool = True) -> str:
        emitter = PythonEmitter()
        narrowings = [narrowing for stub in generated for narrowing in stub.narrowings]
        swarm = [
            "config: SwarmConfig",
            *(_emit_python_method(name, self._methods[name], emitter, narrowings) for name in methods),
        ]
        steps = [_emit_python_step(name, operation, emitter) for name, operation in self._steps.items() if has_steps]
        members = {"ScriptSwarm": swarm, "ScriptSteps": steps, "ScriptApis": [], "ScriptMcps": []}
        for class_name, line in chain.from_iterable(stub.members for stub in generated):
            members[class_name].append(line)
        context = read_context_declarations("python")
        classes = [emit_block(f"class {name}", lines) for name, lines in members.items()]
        texts = [stub.text for stub in generated if stub.text]
        return "\n\n".join([context, *classes, *emitter.emit_declarations(), *texts]) + "\n"


def _emit_python_method(
    name: str, operation: Operation, emitter: PythonEmitter, narrowings: Sequence[Narrowing]
) -> str:
    shape, schema = operation.sdk[name], get_json_schema(operation.result, "serialization")
    title, result = to_pascal(to_snake(name)), emitter.emit_result(schema)
    if shape is Shape.TOOL:
        result = emitter.emit_result(schema := _build_tool_data_schema(f"{title}Data", operation, schema, result))
    arguments, aliases = get_json_schema(operation.arguments), operation.arguments.aliases
    parameters = emitter.emit_keywords(arguments, aliases)
    general = _emit_documented_function(
        name, parameters, f"{result} | None" if shape is Shape.BARE else result, operation, arguments
    )
    narrowed = []
    for number, narrowing in enumerate((narrowing for narrowing in narrowings if name in narrowing.methods), 1):
        emitter.define_models(narrowing.definitions)
        narrowed_arguments = _replace_fields(
            arguments, {key: {"const": value} for key, value in narrowing.literals.items()}
        )
        narrowed_result = _replace_fields(schema, narrowing.fields) | {"title": f"{title}Result{number}"}
        narrowed.append(
            emit_method(name, emitter.emit_keywords(narrowed_arguments, aliases), emitter.emit_result(narrowed_result))
        )
    return emit_overloads([*narrowed, general])


def _replace_fields(schema: Schema, fields: Mapping[str, Schema]) -> Schema:
    return schema | {"properties": {key: fields.get(key, field) for key, field in schema["properties"].items()}}


def _emit_python_step(name: str, operation: Operation, emitter: PythonEmitter) -> str:
    schema = get_json_schema(operation.arguments)
    config = schema | {"properties": {key: field for key, field in schema["properties"].items() if key != "label"}}
    parameters = ["label: str", *emitter.emit_keywords(config, operation.arguments.aliases)]
    return _emit_documented_function(name.rpartition(".")[2], parameters, "Any", operation, config)


def _emit_documented_function(
    name: str, parameters: list[str], result: str, operation: Operation, arguments: Schema
) -> str:
    fields = arguments["properties"].items()
    notes = [f"`{key}`: {field['description']}" for key, field in fields if "description" in field]
    description = " ".join([operation.description.partition("\n\n")[0], *notes])
    return emit_method(name, parameters, result, description)


def _build_tool_data_schema(title: str, operation: Operation, schema: Schema, result: str) -> Schema:
    """Return the schema of `data` in the response of a tool method."""
    reference = {"$ref": result}
    if "$ref" in schema:
        schema = schema["$defs"][result]
    fields, required = schema["properties"], set(schema.get("required", ()))
    added: Schema = {"success": {"type": "boolean"}, "message": {"type": "string"}}
    if operation.mcp_result_key == ENVELOPE:
        added |= {ENVELOPE: reference, "status": {"type": "integer"}}
    elif operation.mcp_result_key:
        fields, added = (
            {key: fields[key] for key in operation.mcp_top_level_keys},
            added | {operation.mcp_result_key: reference},
        )
    properties = fields | added | {"yourAgentId": {"type": "string"}}
    return {"title": title, "type": "object", "properties": properties, "required": [*required, *added]}


_EMPTY_STEP_INTERFACES = "export interface ScriptRunContext {}\nexport interface ScriptWorkflowSteps {}"
_ERROR_NOTES = {
    Shape.BARE: " Returns null if there is none. Throws on an error.",
    Shape.BODY_OR_THROW: " Throws on an error.",
}


class Declarations:
    def __init__(self, registry: Registry) -> None:
        self._methods = registry.methods
        calls = registry.runtime_calls.values()
        self._steps = [operation.arguments for operation in calls if issubclass(operation.arguments, StepArguments)]
        self._tools = registry.tools
        self._sources = registry.list_contributions(TypeSource)
        self._stubs = _StubBuilder(registry)

    @cached_property
    def files(self) -> list[TypeFile]:
        """The declaration files of every TypeScript check."""
        return [TypeFile.from_text("swarm-sdk", self._full_typescript), TypeFile.from_text("stdlib", self.stdlib_types)]

    @cached_property
    def stdlib_types(self) -> str:
        return _read_resource("stdlib.d.ts")

    def build_typescript(self, only: Sequence[str] = ()) -> str:
        """Return `swarm-sdk.d.ts` with all methods, or `only` with these methods, tools and topics."""
        if not only:
            return self._full_typescript
        return self._emit_typescript(self._select_methods(only), has_steps=self._selects_steps(only))

    def build_python_stub(self, only: Sequence[str] = (), generated: Sequence[Stub] = ()) -> str:
        """Return `swarm_sdk.pyi`, filtered like `build_typescript`, with the `generated` stubs."""
        if not (only or generated):
            return self._stubs.full_text
        if not only:
            return self._stubs.build_text(list(self._methods), generated)
        return self._stubs.build_text(self._select_methods(only), generated, has_steps=self._selects_steps(only))

    def build_index(self) -> str:
        """Return a line for each topic, with its methods."""
        entries = {topic: [entry.summary] for topic, entry in CONTEXT_TOPICS.items()}
        for method, operation in self._methods.items():
            entries.setdefault(operation.topic, []).append(method)
        return "\n".join(f"{topic}: {', '.join(names)}" for topic, names in entries.items())

    def _selects_steps(self, only: Sequence[str]) -> bool:
        return "script_launchRun" in self._select_methods(only) or "steps" in self.get_topics(only)

    def _select_methods(self, only: Sequence[str]) -> list[str]:
        selected = {method for name in only for method in self._resolve_name(name)}
        return [method for method in self._methods if method in selected]

    def has_name(self, name: str) -> bool:
        return bool(self._find_methods(name) or self.find_topics(name))

    def get_topics(self, names: Sequence[str]) -> set[str]:
        """Return the topics in `names`, and the topics of the methods in `names`."""
        topics = {self._methods[method].topic for name in names for method in self._resolve_name(name)}
        return topics.union(*map(self.find_topics, names))

    @cached_property
    def _full_typescript(self) -> str:
        return self._emit_typescript(list(self._methods))

    def _emit_typescript(self, methods: Sequence[str], *, has_steps: bool = True) -> str:
        emitter = TypeScriptEmitter()
        sources = [source for source in self._sources if not source.signatures.keys().isdisjoint(methods)]
        custom_signatures = {method: signature for source in sources for method, signature in source.signatures.items()}
        signatures = "\n".join(
            _emit_typescript_method(method, self._methods[method], emitter, custom_signatures.get(method))
            for method in methods
        )
        sdk = f"export interface SwarmSdk {{\n{indent_text(signatures)}\n}}"
        steps = self._emit_step_types(emitter) if has_steps else _EMPTY_STEP_INTERFACES
        declared = *emitter.declarations.values(), *(source.common_declarations for source in sources)
        return "\n".join([read_context_declarations("typescript"), sdk, "", steps, *declared, ""])

    def _emit_step_types(self, emitter: TypeScriptEmitter) -> str:
        emitter.emit_result(get_json_schema(RunEnvelope, "serialization"))
        types = [_read_resource("steps.d.ts")]
        for config in self._steps:
            schema = get_json_schema(config)
            fields = {name: field for name, field in schema["properties"].items() if name != "label"}
            config_type = emitter.emit_arguments(schema | {"properties": fields}, config.aliases, None)
            types.append(f"export type {config.__name__} = {config_type};")
        return "\n".join(types)

    def _find_methods(self, name: str) -> list[str]:
        requested = _normalize_name(name.strip().removeprefix("ctx.").removeprefix("swarm."))
        methods = self._methods
        exact = [method for method in methods if _normalize_name(method) == requested]
        return exact or [
            method for method in methods if requested in map(_normalize_name, _get_group_names(method, methods[method]))
        ]

    @cached_property
    def _topics(self) -> list[str]:
        method_topics = {operation.topic for operation in self._methods.values()}
        return sorted(method_topics.union(CONTEXT_TOPICS, (source.topic for source in self._sources)))

    def find_topics(self, name: str) -> set[str]:
        """Return the topics that `name` matches. A topic may have no SDK method."""
        return {topic for topic in self._topics if _normalize_name(topic) == _normalize_name(name)}

    def _resolve_name(self, name: str) -> list[str]:
        if self.has_name(name):
            return self._find_methods(name)
        if name in self._tools:
            raise InvalidError(
                f"The tool `{name}` has no SDK method. In a script, POST `{{tool, args}}` to `/api/mcp-bridge` at "
                "`ctx.swarm.config.mcpBaseUrl`, with `ctx.swarm.config.apiKey` as the bearer token. "
                "`ctx.stdlib.Redacted.value` unwraps both.",
                code="no_sdk_method",
            )
        topics = self._topics
        hint = format_suggestion(name, [*self._methods, *topics])
        raise InvalidError(f"`{name[:100]}` is not an SDK method or topic.{hint} The topics are: {', '.join(topics)}.")


def read_context_declarations(language: Language) -> str:
    """Return the hand-written declarations, with which the SDK's types start."""
    return _read_resource("context.pyi.in").rstrip() if language == "python" else _read_resource("context.d.ts")


def _read_resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _normalize_name(name: str) -> str:
    """Return a key that is equal for `task` and `Tasks`, and for `kv_get` and `kv-get`."""
    return re.sub(r"[-_ ]", "", name.casefold()).removesuffix("s")


def _get_group_names(method: str, operation: Operation) -> list[str]:
    return [operation.topic, method.partition("_")[0], *filter(None, [operation.tool])]


def _emit_typescript_method(
    method: str, operation: Operation, emitter: TypeScriptEmitter, signature: str | None
) -> str:
    shape = operation.sdk[method]
    description = operation.description.partition("\n\n")[0] + _ERROR_NOTES.get(shape, "")
    return f"{emit_comment(description)}\n{method}{signature or _emit_signature(shape, operation, emitter)};"


def _emit_signature(shape: Shape, operation: Operation, emitter: TypeScriptEmitter) -> str:
    schema = get_json_schema(operation.arguments)
    result, generic_field = emitter.emit_result(get_json_schema(operation.result, "serialization"))
    arguments = emitter.emit_arguments(schema, operation.arguments.aliases, generic_field)
    parameter = f"args{'' if schema.get('required') else '?'}: {arguments}"
    data = _emit_tool_data_type(operation, result) if shape is Shape.TOOL else result
    if operation.rest_body_key and shape is not Shape.TOOL:
        data = f'{result}["{operation.rest_body_key}"]'
    resolved = f"{result} | null" if shape is Shape.BARE else f"SdkResponse<{data}>"
    return f"{'<T = any>' if generic_field else ''}({parameter}): Promise<{resolved}>"


def _emit_tool_data_type(operation: Operation, result: str) -> str:
    """Return the TypeScript type of `data` in the response of a tool method."""
    common = "success: boolean; message: string; yourAgentId?: string"
    if operation.mcp_result_key is None:
        return f"{result} & {{ {common} }}"
    if operation.mcp_result_key == ENVELOPE:
        # The HTTP status replaces the result's own `status`.
        top_level = f'Omit<{result}, "status">' if "status" in operation.result.model_fields else result
        return f"{top_level} & {{ {ENVELOPE}: {result}; status: number; {common} }}"
    if not operation.mcp_top_level_keys:
        return f"{{ {operation.mcp_result_key}: {result}; {common} }}"
    fields = get_json_schema(operation.result, "serialization")["properties"]
    moved_keys = " | ".join(f'"{key}"' for key in operation.mcp_top_level_keys if fields[key].get("type") == "array")
    top_level_keys = " | ".join(f'"{key}"' for key in operation.mcp_top_level_keys)
    nested = f"Omit<{result}, {moved_keys}>" if moved_keys else result
    return f"Pick<{result}, {top_level_keys}> & {{ {operation.mcp_result_key}: {nested}; {common} }}"
