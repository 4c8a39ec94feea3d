"""JSON Schema for arguments and results, restricted to what all MCP clients accept."""

from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

Schema = dict[str, Any]


class PlainSchemaGenerator(GenerateJsonSchema):
    """Omits titles, and the `null` variant of a field that is omitted when unset."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default", ...) is not None:
            return super().default_schema(schema)
        inner = schema["schema"]
        return self.generate_inner(inner["schema"] if inner["type"] == "nullable" else inner)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        # Some clients reject the whole tool list if one schema is a bare `true`.
        generated = super().dict_schema(schema)
        if generated.get("additionalProperties") is True:
            generated["additionalProperties"] = {}
        return generated

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


@cache
def get_json_schema(model: type[BaseModel], mode: JsonSchemaMode = "validation") -> Schema:
    """The result is cached, so callers must not modify it."""
    return model.model_json_schema(mode=mode, schema_generator=PlainSchemaGenerator)


def list_variants(schema: Schema, root: Schema) -> list[Schema]:
    """Return the alternatives of `schema`, with unions and references resolved."""
    if "$ref" in schema:
        return list_variants(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [variant for member in members for variant in list_variants(member, root)]
    return [schema]


_LIMIT_PHRASES = {
    "minimum": "at least {:,}",
    "exclusiveMinimum": "above {:,}",
    "maximum": "at most {:,}",
    "maxLength": "at most {:,} characters",
    "maxItems": "at most {:,} items",
    "pattern": "matching {}",
    "format": "as {}",
}


def describe_with_limits(schema: Schema) -> str:
    """Return a property's description with its bounds and default appended, since some clients strip those keywords."""
    constraints = [phrase.format(schema[keyword]) for keyword, phrase in _LIMIT_PHRASES.items() if keyword in schema]
    if schema.get("default") not in (None, "", []):
        default = schema["default"]
        constraints.append(f"default {str(default).lower() if isinstance(default, bool) else default}")
    description: str = schema.get("description", "").replace("\n", " ")
    return f"{description} ({', '.join(constraints)})".lstrip() if constraints else description
