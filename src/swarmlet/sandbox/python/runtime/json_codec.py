"""Encodes a script's values as JSON for the server."""

import json
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from inspect import isawaitable
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from swarmlet.sandbox import protocol

MASK = "<redacted>"


class Redacted:
    """A value that is printed and serialized as `MASK`."""

    def __init__(self, value: Any, meta: dict[str, Any]) -> None:
        self.contents = value, meta

    def __repr__(self) -> str:
        return MASK


def _convert_value(value: Any) -> Any:
    match value:
        case Redacted():
            return MASK
        case BaseModel():
            return value.model_dump(mode="json", by_alias=True)
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID() | PurePath():
            return str(value)
        case Enum():
            return value.value
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    advice = "Is an `await` missing?" if isawaitable(value) else "Use dicts, lists, text, numbers and dataclasses."
    raise TypeError(f"A value of type {type(value).__name__} cannot be sent as JSON. {advice}")


to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert_value).encode


def encode_payload(value: Any, description: str) -> bytes:
    """Return `value` as JSON. Raises ValueError, naming `description`, if it exceeds the payload limit."""
    payload = protocol.encode_text(to_json(value))
    if len(payload) > protocol.MAX_PAYLOAD_BYTES:
        raise ValueError(f"{description} is over the limit of {protocol.MAX_PAYLOAD_BYTES >> 20} MiB.")
    return payload
