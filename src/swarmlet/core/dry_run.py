"""Placeholder results for the writes that a dry run skips."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


def build_placeholder_result[M: BaseModel](model: type[M]) -> M:
    """Return an instance of `model` in which each required field has an empty value."""
    required_fields = {name: field for name, field in model.model_fields.items() if field.is_required()}
    values: dict[str, Any] = {name: _build_empty_value(field.annotation) for name, field in required_fields.items()}
    return model.model_construct(**values)


def _build_empty_value(annotation: Any) -> Any:
    origin, type_arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return type_arguments[0]
    if origin in (Union, UnionType, Annotated):
        return None if NoneType in type_arguments else _build_empty_value(type_arguments[0])
    if isinstance(origin, type) and issubclass(origin, BaseModel):
        return build_placeholder_result(origin)
    return origin() if origin in (str, int, float, bool, list, dict) else None
