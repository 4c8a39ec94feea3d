"""Decodes and validates the arguments of a client call. Values that JSON cannot represent arrive as tagged objects."""

import base64
import binascii
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from swarmlet.connections.specs.models import WILDCARD, ValueShape
from swarmlet.core.errors import ArgumentsError, format_suggestion
from swarmlet.core.json_codec import MAX_EXACT_INTEGER

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_MAX_LISTED_KEYS = 30


@dataclass(frozen=True)
class FileArgument:
    content: bytes
    name: str | None = None
    media_type: str | None = None


def decode_tagged_values(value: Any) -> Any:
    """Decode `{"$bigint": digits}` to an integer, and `{"$bytes": base64, name?, type?}` to a `FileArgument`."""
    if type(value) is list:
        return list(map(decode_tagged_values, value))
    if type(value) is not dict:
        return value
    if len(value) == 1 and _INTEGER.fullmatch(str(value.get("$bigint"))):
        return int(value["$bigint"])
    if "$bytes" in value and all(type(member) is str for member in value.values()):
        try:
            return FileArgument(base64.b64decode(value["$bytes"], validate=True), value.get("name"), value.get("type"))
        except binascii.Error, ValueError:
            raise ArgumentsError("`$bytes` must be base64.") from None
    return {key: decode_tagged_values(member) for key, member in value.items()}


def coerce_integers(value: Any, shape: ValueShape) -> Any:
    """Convert digit strings at the integer paths of `shape`, so that an id received as a string round-trips."""
    for path in shape["integers"]:
        value = _coerce_integer_at(value, path)
    return value


def _coerce_integer_at(value: Any, path: Sequence[str]) -> Any:
    if not path:
        return int(value) if type(value) is str and _INTEGER.fullmatch(value) else value
    segment, remaining_path = path[0], path[1:]
    if type(value) is list and segment == WILDCARD:
        value[:] = [_coerce_integer_at(item, remaining_path) for item in value]
    elif type(value) is dict:
        for key in value if segment == WILDCARD else value.keys() & {segment}:
            value[key] = _coerce_integer_at(value[key], remaining_path)
    return value


def stringify_long_integers(value: Any) -> Any:
    """Convert the integers that JavaScript would round to strings."""
    if type(value) is dict:
        return {key: stringify_long_integers(member) for key, member in value.items()}
    if type(value) is list:
        return list(map(stringify_long_integers, value))
    return str(value) if type(value) is int and abs(value) > MAX_EXACT_INTEGER else value


def reject_files(value: Any) -> Any:
    if isinstance(value, FileArgument):
        raise ArgumentsError("Bytes are allowed only in a multipart or binary body. Pass a base64 string instead.")
    for member in value.values() if type(value) is dict else value if type(value) is list else ():
        reject_files(member)
    return value


def encode_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        reject_files(value)
        raise ArgumentsError("An integer has more than 64 bits. Send it as a string.") from None


def build_unknown_key_error(key: str, allowed_keys: Collection[str], container_name: str) -> ArgumentsError:
    key_list = ", ".join(list(allowed_keys)[:_MAX_LISTED_KEYS]) + (
        " and more" if len(allowed_keys) > _MAX_LISTED_KEYS else ""
    )
    hint = format_suggestion(key, allowed_keys) or (
        f" Allowed keys: {key_list}." if allowed_keys else " It accepts no keys."
    )
    return ArgumentsError(f"{container_name} has no `{key[:100]}`.{hint}")
