"""Converts untrusted JSON Schema to the type model. An unsupported construct becomes `{}`, which allows any value."""

from typing import Any

import orjson

from swarmlet.connections.specs.document import (
    Node,
    SpecDocument,
    allows_extra_fields,
    get_dict,
    get_list,
    get_schema_types,
    get_string,
)
from swarmlet.connections.specs.models import TypeDeclaration
from swarmlet.connections.specs.names import capitalize_first, make_unique_name, to_camel_case
from swarmlet.core.json_codec import MAX_EXACT_INTEGER
from swarmlet.core.schemas import Schema
from swarmlet.core.type_model import STRING, build_intersection, build_object, build_union
from swarmlet.scripts.types.typescript_emitter import TypeScriptEmitter, emit_comment

BINARY_INPUT = build_union([{"type": "blob"}, {"type": "bytes"}, STRING])
LONG_INTEGER_INPUT = build_union([{"type": "number"}, {"type": "bigint"}, STRING])

_MAX_DEPTH = 24
_MAX_ENUM_VALUES = 300
_MAX_DESCRIPTION_LENGTH = 140
_RESERVED_NAMES = ("Blob", "Client", "Promise", "Record", "Uint8Array", "ScriptApiMethod", "ScriptMcpMethod")
"""The emitted TypeScript uses these names, so a schema must not shadow them."""
_PRIMITIVES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_ANY_OBJECT: Schema = {"type": "object", "additionalProperties": {}}


class SchemaConverter:
    """Converts each `$ref` once, to a named type, so neither recursion nor reuse increases the size of the output.

    In every method, `is_input` is true for a value that the script sends.
    """

    def __init__(self) -> None:
        self._names: dict[tuple[int, bool], str] = {}
        self._used_names = set(_RESERVED_NAMES)
        self._named_type_queue: list[tuple[str, SpecDocument, Node, bool]] = []
        self._references: dict[str, None] = {}
        """The names that were referenced since the last declaration."""
        self._emitter = TypeScriptEmitter(single_line=True)

    def declare_method(self, generic_name: str, arguments: Schema, result: Schema, description: Any) -> TypeDeclaration:
        """Return the declaration of a client method, whose TypeScript type is `generic_name<arguments, result>`."""
        typescript = f"{generic_name}<{self._emitter.emit_type(arguments)}, {self._emitter.emit_type(result)}>"
        signature = add_description({"arguments": arguments, "result": result}, description)
        return self._build_declaration(signature, typescript)

    def declare_named_types(self) -> dict[str, TypeDeclaration]:
        """Return all directly or indirectly referenced types. Converting one can append to the queue."""
        declarations = {}
        for name, document, source, is_input in self._named_type_queue:
            schema = self.convert_schema(document, source, is_input)
            declarations[name] = self._build_declaration(schema, self._emitter.emit_type(schema))
        return declarations

    def convert_schema(self, document: SpecDocument, source: Any, is_input: bool, depth: int = 0) -> Schema:
        if not isinstance(source, dict) or depth > _MAX_DEPTH:
            return {}

        def convert_members(keyword: str) -> list[Schema]:
            return [self.convert_schema(document, item, is_input, depth + 1) for item in get_list(source.get(keyword))]

        parts = [self._convert_base_type(document, source, is_input, depth), *convert_members("allOf")]
        parts += [build_union(convert_members(keyword)) for keyword in ("anyOf", "oneOf") if keyword in source]
        if reference := get_string(source.get("$ref")):
            parts.append(self._convert_reference(document, reference, is_input))
        # `type: object` beside a combination adds nothing, and would allow any field.
        schema = build_intersection([part for part in parts if part and part != _ANY_OBJECT] or parts)
        is_nullable = True in (source.get("nullable"), source.get("x-nullable"))
        return build_union([schema, {"type": "null"}]) if is_nullable else schema

    def _build_declaration(self, schema: Schema, typescript: str) -> TypeDeclaration:
        references, self._references = list(self._references), {}
        note = f"{emit_comment(schema['description'])} " if "description" in schema else ""
        return {"schema": orjson.dumps(schema).decode(), "note": note, "text": typescript, "uses": references}

    def _convert_reference(self, document: SpecDocument, reference: str, is_input: bool) -> Schema:
        if not isinstance(target := document.find_reference_target(reference), dict):
            return {}
        if (key := (id(target), is_input)) not in self._names:
            stem = capitalize_first(to_camel_case(reference.rpartition("/")[2])) or "Schema"
            self._names[key] = make_unique_name(stem + ("Input" if is_input else ""), self._used_names)
            self._used_names.add(self._names[key])
            self._named_type_queue.append((self._names[key], document, target, is_input))
        self._references[self._names[key]] = None
        return {"$ref": self._names[key]}

    def _convert_base_type(self, document: SpecDocument, source: Node, is_input: bool, depth: int) -> Schema:
        """Convert `source` without its `$ref` and its combinations."""
        values = [source["const"]] if "const" in source else get_list(source.get("enum"))
        if 0 < len(values) <= _MAX_ENUM_VALUES and all(map(_is_literal, values)):
            return {"enum": values}

        def convert_type(type_name: str) -> Schema:
            if type_name == "object":
                return self._convert_object(document, source, is_input, depth)
            if type_name == "array":
                # A tuple becomes an array of any values.
                items = None if "prefixItems" in source else source.get("items")
                array = {"type": "array", "items": self.convert_schema(document, items, is_input, depth + 1)}
                return {**array, "readonly": True} if is_input else array
            if is_input and (type_name == "file" or (type_name == "string" and is_binary(source))):
                return BINARY_INPUT
            if is_input and type_name == "integer" and source.get("format") in ("int64", "uint64"):
                return LONG_INTEGER_INPUT
            return {"type": _PRIMITIVES[type_name]} if type_name in _PRIMITIVES else {}

        implied_types = ["object"] if "properties" in source else ["array"] if "items" in source else []
        return build_union(map(convert_type, dict.fromkeys(get_schema_types(source)) or implied_types))

    def _convert_object(self, document: SpecDocument, source: Node, is_input: bool, depth: int) -> Schema:
        if not (properties := get_dict(source.get("properties"))):
            values = self.convert_schema(document, source.get("additionalProperties"), is_input, depth + 1)
            return {"type": "object", "additionalProperties": values}
        fields = {name: self.convert_schema(document, field, is_input, depth + 1) for name, field in properties.items()}
        if is_input and depth == 0:
            fields = {key: add_description(fields[key], get_dict(properties[key]).get("description")) for key in fields}
        optional_keyword = "readOnly" if is_input else "writeOnly"
        required = [
            name
            for name in map(get_string, get_list(source.get("required")))
            if name in fields and not document.resolve_references(properties[name]).get(optional_keyword)
        ]
        return build_object(fields, required) | ({"open": True} if allows_extra_fields(source) else {})


def add_description(schema: Schema, description: Any) -> Schema:
    """Return `schema` with `description`, truncated to `_MAX_DESCRIPTION_LENGTH`."""
    line = " ".join(get_string(description)[: _MAX_DESCRIPTION_LENGTH * 2].split())
    if len(line) > _MAX_DESCRIPTION_LENGTH:
        line = line[:_MAX_DESCRIPTION_LENGTH] + "…"
    return {**schema, "description": line} if line else schema


def is_binary(source: Node) -> bool:
    is_unencoded = "contentMediaType" in source and "contentEncoding" not in source
    return is_unencoded or source.get("format") == "binary" or source.get("type") == "file"


def _is_literal(value: Any) -> bool:
    return abs(value) <= MAX_EXACT_INTEGER if isinstance(value, int | float) else value is None or type(value) is str
