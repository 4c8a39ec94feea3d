"""Serializes OpenAPI parameters by their `style`, and request bodies by their media type."""

import mimetypes
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from urllib.parse import quote

from swarmlet.connections.clients.arguments import FileArgument, coerce_integers, encode_json
from swarmlet.connections.specs.models import (
    FORM,
    JSON,
    MULTIPART,
    BodyPlan,
    SerializationStyle,
    get_base_media_type,
    is_json_media_type,
)
from swarmlet.core.errors import ArgumentsError

Escape = Callable[[str], str]
Pairs = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}

percent_encode: Escape = partial(quote, safe="")
# `&`, `#` and `+` are still encoded, since they would end the value or be decoded as a space.
percent_encode_keeping_reserved: Escape = partial(quote, safe=":/?@!$'()*,;=[]")


def format_value(value: Any) -> str:
    return value if type(value) is str else str(value) if type(value) is int else encode_json(value).decode()


def serialize_to_string(name: str, value: Any, style: SerializationStyle, escape: Escape) -> str:
    """Serialize a path or header parameter."""
    style_name, explode = style["style"], style["explode"]
    if style_name == "json":
        return escape(encode_json(value).decode())
    if style_name == "matrix":
        pairs = serialize_to_pairs(name, value, {"style": "form", "explode": explode}, escape)
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs)
    delimiter = "." if style_name == "label" and explode else _get_delimiter(style_name, escape)
    if explode and type(value) is dict:
        items = [f"{key}={text}" for key, text in _serialize_fields(value, escape)]
    else:
        items = _serialize_items(value, escape)
    return ("." if style_name == "label" else "") + delimiter.join(items)


def serialize_to_pairs(name: str, value: Any, style: SerializationStyle, escape: Escape) -> Pairs:
    """Serialize a query parameter, a cookie or a form field."""
    style_name = style["style"]
    if style_name == "json":
        return [(escape(name), escape(encode_json(value).decode()))]
    if style_name == "deepObject":
        return [(escape(key), escape(text)) for key, text in _flatten_deep_object(name, value)]
    if not style["explode"]:
        return [(escape(name), _get_delimiter(style_name, escape).join(_serialize_items(value, escape)))]
    return (
        _serialize_fields(value, escape)
        if type(value) is dict
        else [(escape(name), item) for item in _serialize_items(value, escape)]
    )


def _get_delimiter(style_name: str, escape: Escape) -> str:
    return escape(_DELIMITERS[style_name]) if style_name in _DELIMITERS else ","


def _serialize_fields(value: dict[str, Any], escape: Escape) -> Pairs:
    return [(escape(key), escape(format_value(member))) for key, member in value.items() if member is not None]


def _serialize_items(value: Any, escape: Escape) -> list[str]:
    if type(value) is dict:
        return [item for pair in _serialize_fields(value, escape) for item in pair]
    return [escape(format_value(member)) for member in (value if type(value) is list else [value])]


def _flatten_deep_object(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """OpenAPI does not define nesting or arrays for `deepObject`. This follows Stripe, Rails and PHP."""
    if type(value) in (dict, list):
        for key, member in value.items() if type(value) is dict else enumerate(value):
            yield from _flatten_deep_object(f"{name}[{key}]", member)
    else:
        yield name, "" if value is None else format_value(value)


_EXPLODED_FORM_STYLE: SerializationStyle = {"style": "form", "explode": True}
_JSON_STYLE: SerializationStyle = {"style": "json", "explode": False}
_OCTET_STREAM = "application/octet-stream"


def encode_body(body: BodyPlan, value: Any) -> tuple[str, bytes]:
    """Return the content type and the content. Bytes, and a string where fields are expected, are not converted."""
    media_type = body["media"]
    if isinstance(value, FileArgument):
        return (value.media_type or media_type) if media_type == _OCTET_STREAM else media_type, value.content
    if type(value) is str and (body["fields"] or not is_json_media_type(media_type)):
        return media_type, value.encode()
    if is_json_media_type(media_type):
        return media_type, encode_json(coerce_integers(value, body))
    if type(value) is not dict or get_base_media_type(media_type) not in (FORM, MULTIPART):
        expected = (
            "an object" if get_base_media_type(media_type) in (FORM, MULTIPART) else "a string, a Uint8Array or a Blob"
        )
        raise ArgumentsError(f"`body` is sent as {media_type}, so it must be {expected}.")
    return (
        (media_type, _encode_form(body, value))
        if get_base_media_type(media_type) == FORM
        else _encode_multipart(body, value)
    )


def encode_querystring(declaration: BodyPlan, value: Any) -> str:
    """Return the whole query string for an `in: querystring` parameter. A form given as a string is already encoded."""
    media_type = declaration["media"]
    if get_base_media_type(media_type) == FORM:
        if type(value) is dict:
            return _encode_form(declaration, value).decode()
        if type(value) is not str:
            raise ArgumentsError(f"`querystring` is sent as {media_type}, so it must be an object.")
        return quote(value, safe="%&=+")
    if is_json_media_type(media_type):
        return percent_encode(encode_json(coerce_integers(value, declaration)).decode())
    if type(value) is not str:
        raise ArgumentsError(f"`querystring` is sent as {media_type}, so it must be a string.")
    return percent_encode(value)


def _encode_form(body: BodyPlan, fields: dict[str, Any]) -> bytes:
    pairs = []
    for name, value in fields.items():
        style = body["styles"].get(name, _JSON_STYLE if type(value) is dict else _EXPLODED_FORM_STYLE)
        if value is not None or style["style"] == "deepObject":
            pairs += serialize_to_pairs(name, value, style, percent_encode)
    return "&".join(map("=".join, pairs)).encode()


def _encode_multipart(body: BodyPlan, fields: dict[str, Any]) -> tuple[str, bytes]:
    import httpx2

    parts = [part for name, value in fields.items() if value is not None for part in _build_parts(body, name, value)]
    request = httpx2.Request("POST", "/", files=parts)
    return request.headers.get("content-type", MULTIPART), request.read()


def _build_parts(body: BodyPlan, name: str, value: Any) -> Iterator[tuple[str, tuple[str | None, bytes, str | None]]]:
    if name in body["styles"] and name not in body["files"]:
        for key, text in serialize_to_pairs(name, value, body["styles"][name], str):
            yield key, (None, text.encode(), None)
        return
    allowed_types = body.get("content_types", {}).get(name, [])
    for member in value if type(value) is list else [value]:
        if isinstance(member, FileArgument):
            file_type = member.media_type if member.media_type and member.media_type.isprintable() else None
            if allowed_types and member.name:
                file_type = file_type or mimetypes.guess_file_type(member.name)[0]
            yield (
                name,
                (member.name or name, member.content, _select_part_type(allowed_types, file_type) or _OCTET_STREAM),
            )
        else:
            is_structured = type(member) in (dict, list)
            media_type = _select_part_type(allowed_types, JSON if is_structured else None)
            if is_structured and media_type and not is_json_media_type(media_type):
                raise ArgumentsError(f"`body.{name}` is sent as {media_type}, so it must be a string or a file.")
            yield name, (name if name in body["files"] else None, format_value(member).encode(), media_type)


def _select_part_type(allowed_types: list[str], value_type: str | None) -> str | None:
    """Return `value_type` if `allowed_types` includes it, and otherwise the first allowed type without a wildcard."""
    if value_type and any(
        fnmatchcase(get_base_media_type(value_type), get_base_media_type(allowed)) for allowed in allowed_types
    ):
        return value_type
    return next((allowed for allowed in allowed_types if "*" not in allowed), value_type)
