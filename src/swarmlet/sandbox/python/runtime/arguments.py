"""A dataclass or a Pydantic model as the schema of `args`.

Dataclasses and JSON types are validated here, strictly and without the milliseconds that building a Pydantic validator
takes. Every other type is passed to Pydantic.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any, ForwardRef, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from swarmlet.sandbox.python.runtime.failures import RunError
from swarmlet.sandbox.python.runtime.json_codec import to_json

type _Path = tuple[str | int, ...]

_JSON_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BUILTIN_ORIGINS = (Any, Literal, Union, list, dict, *_JSON_TYPE_NAMES)
_MAX_PROBLEMS = 20


def find_schema(annotation: Any, module_globals: dict[str, Any]) -> Any:
    """Return the type that validates `args`, or None if `annotation` contains no dataclass or Pydantic model."""
    if isinstance(annotation, str):
        try:
            annotation = ForwardRef(annotation).evaluate(globals=module_globals)
        except NameError:  # Imported only for the type checker.
            return None
    while isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    return annotation if _contains_model(annotation) else None


def build_json_schema(annotation: Any) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **_build_schema(annotation, (), definitions)}
    return {**schema, "$defs": definitions} if definitions else schema


def parse_arguments(annotation: Any, value: Any) -> Any:
    """Return `value` as an instance of `annotation`. Raises RunError with a line for each problem."""
    problems: list[str] = []
    parsed = _parse_value(annotation, value, (), problems)
    if problems:
        raise RunError("ArgsError", "\n".join(["argsSchema validation failed:", *problems[:_MAX_PROBLEMS]]))
    return parsed


def _contains_model(annotation: Any) -> bool:
    is_model = isinstance(annotation, type) and (is_dataclass(annotation) or issubclass(annotation, BaseModel))
    return is_model or any(map(_contains_model, get_args(annotation)))


def _is_plain_dataclass(annotation: Any) -> bool:
    return is_dataclass(annotation) and isinstance(annotation, type) and not hasattr(annotation, "__pydantic_fields__")


def _split_type(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the origin and the arguments: `list` and `(int,)` for `list[int]`. The origin is None for Pydantic."""
    origin, members = get_origin(annotation) or annotation, get_args(annotation) or (str, Any)
    is_builtin = any(origin is each for each in _BUILTIN_ORIGINS) and not (origin is dict and members[0] is not str)
    return origin if is_builtin or _is_plain_dataclass(annotation) else None, members


_get_adapter = cache(TypeAdapter)


@cache
def _list_fields(dataclass: Any) -> list[tuple[Field[Any], Any, bool]]:
    """Return each field with its type, and whether it is required."""
    hints = get_type_hints(dataclass, include_extras=True)
    return [
        (field, hints[field.name], field.default is MISSING and field.default_factory is MISSING)
        for field in fields(dataclass)
        if field.init
    ]


def _build_schema(annotation: Any, ancestors: tuple[Any, ...], definitions: dict[str, Any]) -> dict[str, Any]:
    origin, members = _split_type(annotation)
    if origin is None:
        schema: dict[str, Any] = _get_adapter(annotation).json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema
    if origin is Any:
        return {}
    if origin is Literal:
        return {"enum": list(members)}
    if origin is Union:
        return {"anyOf": [_build_schema(member, ancestors, definitions) for member in members]}
    if origin is list:
        return {"type": "array", "items": _build_schema(members[-1], ancestors, definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _build_schema(members[-1], ancestors, definitions)}
    if origin in _JSON_TYPE_NAMES:
        return {"type": _JSON_TYPE_NAMES[origin]}
    return _describe_dataclass(annotation, ancestors, definitions)


def _describe_dataclass(dataclass: Any, ancestors: tuple[Any, ...], definitions: dict[str, Any]) -> dict[str, Any]:
    name = dataclass.__name__
    if dataclass in ancestors:
        definitions[name] = None
        return {"$ref": f"#/$defs/{name}"}
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    # A class without a docstring gets its signature as one.
    if dataclass.__doc__ and not dataclass.__doc__.startswith(f"{name}("):
        schema["description"] = dataclass.__doc__.strip()
    for field, hint, is_required in _list_fields(dataclass):
        field_schema = schema["properties"][field.name] = _build_schema(hint, (*ancestors, dataclass), definitions)
        if is_required:
            schema["required"].append(field.name)
        elif field.default is not MISSING:
            field_schema["default"] = field.default
    if name in definitions:
        definitions[name] = schema
    return schema


def _parse_value(annotation: Any, value: Any, path: _Path, problems: list[str]) -> Any:
    origin, members = _split_type(annotation)
    if origin is None:
        return _parse_with_pydantic(annotation, value, path, problems)
    if origin is Union and (candidates := [member for member in members if _has_matching_type(member, value)]):
        return _parse_union(candidates, value, path, problems)
    if not _has_matching_type(annotation, value):
        _add_problem(problems, path, f"expected {_format_type(annotation)}, received {to_json(value)[:60]}")
    elif origin is list:
        return [_parse_value(members[-1], item, (*path, index), problems) for index, item in enumerate(value)]
    elif origin is dict:
        return {key: _parse_value(members[-1], item, (*path, key), problems) for key, item in value.items()}
    elif is_dataclass(origin):
        return _parse_dataclass(origin, value, path, problems)
    elif origin is int or origin is float:
        return origin(value)
    return value


def _parse_with_pydantic(annotation: Any, value: Any, path: _Path, problems: list[str]) -> Any:
    try:
        return _get_adapter(annotation).validate_json(to_json(value))
    except ValidationError as error:
        for problem in error.errors():
            _add_problem(problems, (*path, *problem["loc"]), problem["msg"])
        return None


def _parse_union(members: list[Any], value: Any, path: _Path, problems: list[str]) -> Any:
    """Return `value` as the first member that accepts it, or report the member with the fewest problems."""
    attempts = []
    for member in members:
        member_problems: list[str] = []
        parsed = _parse_value(member, value, path, member_problems)
        if not member_problems:
            return parsed
        attempts.append(member_problems)
    fewest_problems = min(attempts, key=len)
    problems.extend(fewest_problems)
    return None


def _parse_dataclass(dataclass: Any, value: dict[str, Any], path: _Path, problems: list[str]) -> Any:
    problem_count, field_values = len(problems), {}
    for field, hint, is_required in _list_fields(dataclass):
        if field.name in value:
            field_values[field.name] = _parse_value(hint, value[field.name], (*path, field.name), problems)
        elif is_required:
            _add_problem(problems, (*path, field.name), f"expected {_format_type(hint)}, received nothing")
    for key in value:
        if key not in field_values:
            names = ", ".join(field.name for field, _, _ in _list_fields(dataclass))
            _add_problem(problems, (*path, key), f"no such field. There are: {names}")
    return dataclass(**field_values) if len(problems) == problem_count else None


def _has_matching_type(annotation: Any, value: Any) -> bool:
    """Return whether `value` has the JSON type of `annotation`, regardless of its contents."""
    origin, members = _split_type(annotation)
    if origin is Literal:
        return any(type(member) is type(value) and member == value for member in members)
    if origin is int and type(value) is float:
        return value.is_integer()
    expected = dict if is_dataclass(origin) else origin
    return expected in (Any, None) or type(value) is expected or (expected is float and type(value) is int)


def _format_type(annotation: Any) -> str:
    origin, members = _split_type(annotation)
    if origin is None:
        return str(getattr(annotation, "__name__", annotation))
    if origin is Union or origin is Literal:
        return " or ".join(map(_format_type if origin is Union else to_json, members))
    return "any value" if origin is Any else "array" if origin is list else _JSON_TYPE_NAMES.get(origin, "object")


def _add_problem(problems: list[str], path: _Path, problem: str) -> None:
    problems.append(f"{'.'.join(map(str, path)) or '(root)'}: {problem}")
