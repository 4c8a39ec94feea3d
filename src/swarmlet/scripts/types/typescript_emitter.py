"""Emits TypeScript from the type model of `core.type_model`."""

import json
from collections.abc import Container, Mapping

from swarmlet.core.schemas import Schema

_TYPE_NAMES = {"integer": "number", "blob": "Blob", "bytes": "Uint8Array"}
"""Any other primitive type has the same name in the model and in TypeScript."""
_TYPE_KEYWORDS = {"$ref", "allOf", "anyOf", "oneOf", "const", "enum", "type"}
_MAX_LINE_LENGTH = 100


def emit_comment(text: str) -> str:
    return f"/** {' '.join(text.split()).replace('*/', '* /')} */" if text else ""


def indent_text(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())


class TypeScriptEmitter:
    """Emits types, and collects the declarations of the named models that they reference.

    A result model with exactly one untyped field, its own or else a nested model's, is generic in that field.
    Models are declared as aliases, which unlike interfaces are assignable to `Record<string, unknown>`.
    """

    def __init__(self, *, single_line: bool = False) -> None:
        self.declarations: dict[str, str] = {}
        self._models: dict[str, Schema] = {}
        self._single_line = single_line

    def emit_result(self, schema: Schema) -> tuple[str, str | None]:
        """Return the type of a result and, if it is generic, the name of the field that has the type `T`."""
        self._models |= schema.get("$defs", {})
        name = _find_reference(schema) if "$ref" in schema else schema["title"]
        if "$ref" not in schema:
            self._models[name] = schema
        return self._emit_reference(name, "T"), self._find_generic_field(name)

    def emit_arguments(self, schema: Schema, aliases: Mapping[str, str], generic_field: str | None) -> str:
        """Return the type of an operation's arguments, in which `generic_field` has the type `T`."""
        self._models |= schema.get("$defs", {})
        fields, required = dict(schema["properties"]), set(schema.get("required", ()))
        types = {name: self.emit_type(fields[name], "T" if name == generic_field else "unknown") for name in fields}
        parts = []
        for name in [name for name in fields if name in aliases.values()]:
            spellings = [alias for alias, target in aliases.items() if target == name]
            if name in required:
                options = [{name: fields.pop(name)}, *({alias: {}} for alias in spellings)]
                texts = [self._emit_object(option, dict.fromkeys(option, types[name]), option) for option in options]
                parts.append(f"({' | '.join(texts)})")
            else:
                fields |= {alias: {"description": f"The same as `{name}`."} for alias in spellings}
                types |= dict.fromkeys(spellings, types[name])
        if fields:
            parts.append(self._emit_object(fields, types, required))
        return " & ".join(parts) or "Record<string, never>"

    def emit_type(self, schema: Schema, any_type: str = "any") -> str:
        """Return `schema` as TypeScript, with `any_type` for an untyped value."""
        # `T` is the type of a whole field, and never of the members of a collection.
        member_any_type = "any" if any_type == "T" else any_type
        if "$ref" in schema:
            return self._emit_reference(_find_reference(schema), any_type)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(dict.fromkeys(self.emit_type(member, any_type) for member in members))
        if members := schema.get("allOf"):
            return " & ".join(_parenthesize_type(self.emit_type(member, any_type)) for member in members)
        if "const" in schema or "enum" in schema:
            return " | ".join(dict.fromkeys(map(json.dumps, schema.get("enum") or [schema["const"]])))
        if "type" not in schema:
            return any_type
        if schema["type"] == "array":
            items = schema.get("items", {})
            item_type = self.emit_type(items, member_any_type if _is_untyped(items) else any_type)
            return f"{'readonly ' if schema.get('readonly') else ''}{_parenthesize_type(item_type)}[]"
        if (fields := schema.get("properties")) is not None:
            generic = _list_untyped_fields(fields) or fields if any_type == "T" else ()
            types = {key: self.emit_type(fields[key], "T" if key in generic else member_any_type) for key in fields}
            return self._emit_object(fields, types, set(schema.get("required", ())), is_open="open" in schema)
        if schema["type"] == "object":
            return f"Record<string, {self.emit_type(schema.get('additionalProperties') or {}, member_any_type)}>"
        return _TYPE_NAMES.get(schema["type"]) or str(schema["type"])

    def _find_generic_field(self, name: str, ancestors: tuple[str, ...] = ()) -> str | None:
        if name in ancestors:
            return None
        fields = self._models[name].get("properties", {})
        nested_models = filter(None, map(_find_reference, fields.values()))
        nested_fields = (self._find_generic_field(model, (*ancestors, name)) for model in nested_models)
        candidates = _list_untyped_fields(fields) or list(filter(None, nested_fields))
        return candidates[0] if len(candidates) == 1 else None

    def _emit_reference(self, name: str, any_type: str) -> str:
        """A `name` that is not a known model is declared by the caller."""
        if not (model := self._models.get(name)):
            return name
        is_generic = self._find_generic_field(name) is not None
        if name not in self.declarations:
            self.declarations[name] = ""  # Ends the recursion of a model that references itself.
            heading = (
                f"{emit_comment(model.get('description', ''))}\nexport type {name}{'<T = any>' if is_generic else ''}"
            )
            self.declarations[name] = f"{heading} = {self.emit_type(model, 'T' if is_generic else 'any')};".lstrip()
        return f"{name}<T>" if is_generic and any_type == "T" else name

    def _emit_object(
        self, fields: Mapping[str, Schema], types: Mapping[str, str], required: Container[str], *, is_open: bool = False
    ) -> str:
        """Fields without a comment share lines."""
        lines = [""]
        for name, field in fields.items():
            key = name if name.isascii() and name.isidentifier() else json.dumps(name)
            member = f"{key}{'' if name in required else '?'}: {types[name]};"
            if field_comment := emit_comment(_describe_field(field)):
                lines += [f"{field_comment} {member}", ""]
            elif len(lines[-1]) + len(member) > _MAX_LINE_LENGTH:
                lines.append(member)
            else:
                lines[-1] = f"{lines[-1]} {member}".lstrip()
        lines = [*filter(None, lines), *(["[key: string]: any;"] if is_open else [])]
        if self._single_line or len(lines) == 1:
            return f"{{ {' '.join(lines).removesuffix(';')} }}"
        return f"{{\n{indent_text('\n'.join(lines))}\n}}"


def _is_untyped(schema: Schema) -> bool:
    return _TYPE_KEYWORDS.isdisjoint(schema)


def _list_untyped_fields(fields: Mapping[str, Schema]) -> list[str]:
    return [name for name, field in fields.items() if _is_untyped(field)]


def _parenthesize_type(text: str) -> str:
    return f"({text})" if " | " in text or " & " in text or text.startswith("readonly ") else text


def _find_reference(schema: Schema) -> str:
    """Return the name of the model that `schema` references, directly or in a union or array. Empty if none."""
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    members = schema.get("anyOf") or ([schema["items"]] if "items" in schema else [])
    return next(filter(None, map(_find_reference, members)), "")


def _describe_field(field: Schema) -> str:
    default = field.get("default")
    return f"{field.get('description', '')} {f'Default: {json.dumps(default)}.' if default else ''}".strip()
