"""The Python class of a connection's client. A type that Python cannot express is `Any`, so no valid call fails."""

import re
from collections.abc import Collection

import orjson

from swarmlet.connections.specs.models import CatalogTypes
from swarmlet.connections.specs.names import make_unique_name
from swarmlet.core.schemas import Schema
from swarmlet.core.type_model import NUMBER, build_object
from swarmlet.scripts.types.python_emitter import PythonEmitter, emit_block, emit_method, emit_overloads, is_valid_name

_POSITIONAL_PARAMETERS = ("arguments: dict[str, Any] | None", "options: dict[str, Any] = ...", "/", "**more: Any")
_FALLBACK_METHOD = "def __getattr__(self, name: str) -> Any: ..."
_STRUCTURE_KEYWORDS = {"$ref", "properties", "allOf", "items"}
_MAX_DEPTH = 24
"""Merging an intersection inlines named types, which would not terminate for a recursive type."""


def emit_client_class(
    class_name: str,
    types: CatalogTypes,
    operations: Collection[str],
    max_length: int,
    *,
    is_mcp: bool,
    is_complete: bool,
) -> str:
    """Return a class with `operations`, and about `max_length` characters of the named types that they reference.

    Unless `is_complete`, the class also allows any other operation.
    """
    builder, emitter, methods = _ModelBuilder(class_name, types, max_length), PythonEmitter(), []
    signatures = {name: builder.build_signature(name) for name in operations if is_valid_name(name)}
    emitter.define_models(builder.build_models())
    for name, (arguments, result, description) in signatures.items():
        keywords = emitter.emit_keywords(arguments, {}) if arguments else ["**arguments: Any"]
        result_type = f"ToolResult[{emitter.emit_type(result)}]" if is_mcp else emitter.emit_type(result)
        keyword_call = emit_method(name, keywords, result_type, description)
        methods.append(emit_overloads([keyword_call, emit_method(name, _POSITIONAL_PARAMETERS, "Any")]))
    members = methods if is_complete else [*methods, _FALLBACK_METHOD]
    return "\n\n".join([emit_block(f"class {class_name}", members), *emitter.emit_declarations()])


class _ModelBuilder:
    """Merges intersections and gives each object a name, as `TypedDict` requires."""

    def __init__(self, prefix: str, types: CatalogTypes, max_length: int) -> None:
        self._prefix, self._types, self._remaining_length = prefix, types, max_length
        self._models: dict[str, Schema] = {}
        self._named_type_queue: list[tuple[str, str, bool]] = []

    def build_signature(self, name: str) -> tuple[Schema, Schema, str]:
        """Return the arguments, the result and the description of the operation `name`."""
        signature, title = orjson.loads(self._types["operations"][name]["schema"]), f"{self._prefix}_{name}"
        arguments = self._build_object(signature["arguments"], title, True, 0)
        return arguments, self._extract_models(signature["result"], title, False, 0), signature.get("description", "")

    def build_models(self) -> dict[str, Schema]:
        """Return all models. Named types are loaded breadth-first, and those beyond `max_length` are `Any`."""
        for title, name, is_input in self._named_type_queue:
            schema = self._load_named_type(name)
            merged = ("properties" in schema or "allOf" in schema) and self._build_object(schema, title, is_input, 0)
            self._models[title] = merged or self._extract_models(schema, title, is_input, 0)
        return self._models

    def _load_named_type(self, name: str) -> Schema:
        declaration = self._types["named"][name]
        if len(declaration["text"]) > self._remaining_length:
            return {}
        self._remaining_length -= len(declaration["text"])
        schema: Schema = orjson.loads(declaration["schema"])
        return schema

    def _build_object(self, schema: Schema, title: str, is_input: bool, depth: int) -> Schema:
        if not (merged := self._merge_objects(schema, depth)):
            return {}
        fields = merged["properties"]
        fields = {key: self._extract_models(fields[key], f"{title}_{key}", is_input, depth + 1) for key in fields}
        return build_object(fields, merged["required"])

    def _merge_objects(self, schema: Schema, depth: int) -> Schema:
        """Return `schema` as one object with all of its fields, or `{}` if that is impossible."""
        if depth > _MAX_DEPTH or "open" in schema:
            return {}
        if "properties" in schema:
            return schema
        if "$ref" in schema:
            return self._merge_objects(self._load_named_type(schema["$ref"]), depth + 1)
        parts = [self._merge_objects(part, depth + 1) for part in schema.get("allOf", ())]
        if not (parts and all(parts)):
            return {}
        fields = {key: field for part in parts for key, field in part["properties"].items()}
        return build_object(fields, (key for part in parts for key in part["required"]))

    def _extract_models(self, schema: Schema, title: str, is_input: bool, depth: int) -> Schema:
        """Return `schema` with each object replaced by a reference to a model whose name starts with `title`."""
        if "open" in schema:
            return {"type": "object"}
        if "$ref" in schema:
            if (title := f"{self._prefix}__{schema['$ref']}") not in self._models:
                self._models[title] = {}
                self._named_type_queue.append((title, schema["$ref"], is_input))
            # An input must also accept a variable that was inferred as a plain dict or list.
            return {"anyOf": [{"$ref": title}, {}]} if is_input else {"$ref": title}
        if "allOf" in schema or "properties" in schema:
            title = make_unique_name(re.sub(r"[^A-Za-z0-9_]", "_", title)[:120], self._models)
            self._models[title] = {}  # Reserves the name while the nested models are built.
            self._models[title] = self._build_object(schema, title, is_input, depth)
            return {"$ref": title}
        if members := schema.get("anyOf"):
            # The type checker rejects a key that is missing from any one of several objects.
            if sum(not _STRUCTURE_KEYWORDS.isdisjoint(member) for member in members if "open" not in member) > 1:
                return {}
            return {"anyOf": [self._extract_models(member, title, is_input, depth + 1) for member in members]}
        if schema.get("type") == "number" and not is_input:
            return NUMBER
        nested_keys = [key for key in ("items", "additionalProperties") if key in schema]
        return schema | {key: self._extract_models(schema[key], title, is_input, depth + 1) for key in nested_keys}
