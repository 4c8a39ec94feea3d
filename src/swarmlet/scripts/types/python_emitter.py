"""Emits Python stubs from the type model of `core.type_model`. An object with fields must be a named model."""

import json
import keyword
from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent

from swarmlet.core.schemas import Schema

_PRIMITIVES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_PRIMITIVES |= {"bigint": "int", "blob": "bytes", "bytes": "bytes"}
_TYPE_NAMES = {*_PRIMITIVES.values(), "list", "dict", "Any", "Literal", "Number", "NotRequired", "Sequence"}
"""In a class body, a field with one of these names would shadow the type."""


def emit_docstring(text: str) -> list[str]:
    """Return the lines of a docstring, or no lines if `text` is empty."""
    return [f'""{json.dumps(" ".join(text.split()), ensure_ascii=False)}""'] if text else []


def emit_block(heading: str, lines: Iterable[str]) -> str:
    return heading + ":\n" + indent("\n".join(lines) or "...", "    ")


def emit_method(name: str, parameters: Iterable[str], result_type: str, description: str = "") -> str:
    return emit_block(
        f"async def {name}({', '.join(['self', *parameters])}) -> {result_type}", emit_docstring(description)
    )


def emit_overloads(signatures: Sequence[str]) -> str:
    return "\n".join(f"@overload\n{signature}" for signature in signatures) if signatures[1:] else signatures[0]


def is_valid_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name != "self"


class PythonEmitter:
    """Emits types, and collects the declarations of the named models that they reference."""

    def __init__(self) -> None:
        self._referenced_names: set[str] = set()
        self._declaration_queue: list[str] = []
        self._models: dict[str, Schema] = {}

    def emit_declarations(self) -> list[str]:
        """Return a declaration for each referenced model. Emitting one can append to the queue."""
        return [self._emit_declaration(name, self._models[name]) for name in self._declaration_queue]

    def define_models(self, models: Mapping[str, Schema]) -> None:
        self._models |= models

    def emit_result(self, schema: Schema) -> str:
        self._models |= schema.get("$defs", {})
        if "$ref" in schema:
            return self.emit_type(schema)
        self._models[schema["title"]] = schema
        return self._emit_reference(schema["title"])

    def emit_keywords(self, schema: Schema, aliases: Mapping[str, str]) -> list[str]:
        """Return the keyword parameters for the fields of `schema`. A field that has an alias is optional."""
        self._models |= schema.get("$defs", {})
        fields = dict(schema["properties"])
        fields |= {alias: fields[name] for alias, name in aliases.items() if name in fields}
        required = set(schema.get("required", ())).difference(aliases.values())
        parameters = [
            f"{name}: {self.emit_type(field, is_input=True)}{'' if name in required else ' | None = ...'}"
            for name, field in fields.items()
            if is_valid_name(name)
        ]
        variadic = [] if len(parameters) == len(fields) else ["**more: Any"]
        return ["*", *parameters, *variadic] if parameters else variadic

    def emit_type(self, schema: Schema, *, is_input: bool = False) -> str:
        """With `is_input`, the type also accepts a variable that was inferred as a plain dict or list."""
        if "python" in schema:
            return str(schema["python"])
        if "$ref" in schema:
            name = self._emit_reference(schema["$ref"].rpartition("/")[2])
            return f"{name} | dict[str, Any]" if is_input and "properties" in self._models[name] else name
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(dict.fromkeys(self.emit_type(member, is_input=is_input) for member in members))
        if "const" in schema or "enum" in schema:
            values = schema.get("enum") or [schema["const"]]
            literals = ", ".join(repr(value) for value in values if type(value) is not float)
            has_float = float in map(type, values)
            return " | ".join(filter(None, [literals and f"Literal[{literals}]", "float" if has_float else ""]))
        if schema.get("type") == "array":
            return f"{'Sequence' if is_input else 'list'}[{self.emit_type(schema.get('items', {}), is_input=is_input)}]"
        if schema.get("type") == "object":
            values = schema.get("additionalProperties")
            return f"dict[str, {self.emit_type(values) if isinstance(values, dict) and not is_input else 'Any'}]"
        return _PRIMITIVES.get(schema.get("type", ""), "Any")

    def _emit_reference(self, name: str) -> str:
        if name not in self._referenced_names:
            self._referenced_names.add(name)
            self._declaration_queue.append(name)
        return name

    def _emit_declaration(self, name: str, model: Schema) -> str:
        if "properties" not in model:
            return f"type {name} = {self.emit_type(model)}"
        fields, required = model["properties"], model.get("required", ())
        types = {key: self.emit_type(field) for key, field in fields.items()}
        types = {key: text if key in required else f"NotRequired[{text}]" for key, text in types.items()}
        if not all(map(is_valid_name, fields)) or not _TYPE_NAMES.isdisjoint(fields):
            return f"{name} = TypedDict({name!r}, {types!r})"
        lines = emit_docstring(model.get("description", ""))
        for key, text in types.items():
            lines += [f"{key}: {text}", *emit_docstring(fields[key].get("description", ""))]
        return emit_block(f"class {name}(TypedDict)", lines)
