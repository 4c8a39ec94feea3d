"""Validates a client's raw arguments against an operation's `Arguments` model."""

from functools import cached_property
from typing import Any, cast

import orjson
from pydantic import ValidationError
from pydantic_core import ErrorDetails, SchemaValidator

from swarmlet.core import json_codec
from swarmlet.core.errors import ArgumentsError, format_suggestion
from swarmlet.core.large_requests import is_large_request
from swarmlet.core.models import Arguments
from swarmlet.core.schemas import Schema, get_json_schema, list_variants

_MAX_REPORTED_ERRORS = 10
_MAX_LISTABLE_ERRORS = 10_000
"""Pydantic lists either all errors or none, and allocates about 1 KB for each."""
_NUMERIC_TYPES = ("integer", "number")


class ArgumentParser[A: Arguments]:
    """Also accepts null for an omitted argument, and a list or object that is encoded as a string."""

    def __init__(self, model: type[A]) -> None:
        schema = self._schema = get_json_schema(model)
        self._model = model
        self._known_names = schema["properties"].keys()
        self._required_names = set(schema.get("required", ()))
        self._structured_names: set[str] = set()
        self._string_list_names: set[str] = set()
        self._numeric_names = {name for name, field in schema["properties"].items() if _may_hold_number(field)}
        for name, field in schema["properties"].items():
            for variant in list_variants(field, schema):
                if variant.get("type") in ("object", "array"):
                    self._structured_names.add(name)
                if variant.get("items", {}).get("type") == "string":
                    self._string_list_names.add(name)

    def parse(self, raw: Any) -> A:
        if not isinstance(raw, dict):
            raise ArgumentsError("The arguments must be a JSON object.")
        values: dict[str, Any] = {}
        for spelling, value in raw.items():
            name = self._model.aliases.get(spelling, spelling)
            if name not in self._known_names:
                raise self._build_unknown_argument_error(spelling)
            if value is None and name not in self._required_names and name not in self._model.clearable:
                continue
            if type(value) is str and name in self._structured_names:
                value = self._parse_text_value(name, value)
            if name in self._numeric_names:
                self._reject_booleans(name, value, [self._schema["properties"][name]])
            if values.get(name, value) != value:
                raise ArgumentsError(f"`{name}` was passed twice, under two aliases, with different values.")
            values[name] = value
        try:
            if is_large_request():
                return cast(A, self._fail_fast_validator.validate_python(values))
            return self._model.model_validate(values)
        except ValidationError as error:
            if error.error_count() > _MAX_LISTABLE_ERRORS:
                field_name = max(values, key=lambda name: len(orjson.dumps(values[name])))
                raise ArgumentsError(
                    f"Invalid arguments. {error.error_count():,} values do not match the schema. Check `{field_name}`."
                ) from None
            messages = dict.fromkeys(
                _format_validation_error(error_details) for error_details in error.errors()[:_MAX_REPORTED_ERRORS]
            )
            raise ArgumentsError(f"Invalid arguments. {' '.join(messages)}") from None

    @cached_property
    def _fail_fast_validator(self) -> SchemaValidator:
        """Stops at the first error in each collection. Validation holds the GIL, and an error is slow to build."""
        self._model.model_rebuild()
        return SchemaValidator(_set_fail_fast(self._model.__pydantic_core_schema__), _use_prebuilt=False)

    def _reject_booleans(self, path: str, value: Any, schemas: list[Schema]) -> None:
        """Reject a boolean in a numeric field.

        Pydantic's strict mode would also reject the numeric strings of a URL.
        """
        if not isinstance(value, bool | dict | list):
            return
        variants = [variant for schema in schemas for variant in list_variants(schema, self._schema)]
        types = {variant.get("type") for variant in variants}
        if not types or None in types:
            return
        if isinstance(value, bool):
            if "boolean" not in types and not types.isdisjoint(_NUMERIC_TYPES):
                raise ArgumentsError(
                    f"Invalid arguments. `{path}`: Input should be a number, not the boolean {str(value).lower()}."
                )
            return
        if all(len(value) > variant.get("maxItems", len(value)) for variant in variants):
            return  # Validation rejects it for exceeding `maxItems`.
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            member_schemas = [
                member_schema
                for variant in variants
                if isinstance(member_schema := _get_member_schema(variant, key), dict)
            ]
            self._reject_booleans(f"{path}.{str(key)[:100]}", member, member_schemas)

    def _parse_text_value(self, name: str, text: str) -> Any:
        if text.lstrip().startswith(("[", "{")):
            return json_codec.parse_json(text.encode(), framing=-1)
        if name in self._string_list_names:
            return [word.strip() for word in text.split(",") if word.strip()]
        return text

    def _build_unknown_argument_error(self, name: str) -> ArgumentsError:
        hint = f" The arguments are: {', '.join(self._known_names)}." if self._known_names else " It takes none."
        return ArgumentsError(f"Unknown argument `{name[:100]}`.{format_suggestion(name, self._known_names) or hint}")


def _set_fail_fast(schema: Any) -> Any:
    """Return a copy of a Pydantic core schema in which every list and dict has `fail_fast`."""
    if type(schema) is list:
        return list(map(_set_fail_fast, schema))
    if type(schema) is not dict:
        return schema
    copy = {key: _set_fail_fast(value) for key, value in schema.items()}
    return copy | {"fail_fast": True} if "items_schema" in schema or "values_schema" in schema else copy


def _may_hold_number(schema: Schema) -> bool:
    schema_text = repr(schema)
    return any(f"'{word}'" in schema_text for word in (*_NUMERIC_TYPES, "$ref"))


def _get_member_schema(schema: Schema, key: str | int) -> Any:
    if isinstance(key, int):
        return schema.get("items")
    fallback_schema = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
    return schema.get("properties", {}).get(key, fallback_schema)


def _format_validation_error(error_details: ErrorDetails) -> str:
    # Pydantic adds union member names such as `literal['a']` to the path. They are not part of the input.
    path = ".".join(str(step)[:100] for step in error_details["loc"] if "[" not in str(step))
    message = error_details["msg"].removeprefix("Value error, ").rstrip(".")
    return f"`{path}`: {message}." if path else f"{message}."
