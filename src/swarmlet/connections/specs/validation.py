"""Checks that every part of an OpenAPI operation can be sent as declared. Each raises `SpecError` with the reason."""

import re
from typing import Any

from swarmlet.connections.specs.document import Node, SpecDocument, get_dict, get_schema_types, get_string
from swarmlet.connections.specs.models import MULTIPART, STYLES, SpecError, get_base_media_type, is_json_media_type

_METHOD = re.compile(r"[A-Z][A-Z0-9_-]*")
_ECHO_METHODS = ("TRACE", "TRACK")
_NESTED_ENCODING_KEYS = ("prefixEncoding", "itemEncoding")


def check_method(method: str) -> None:
    if method in _ECHO_METHODS:
        raise SpecError(f"{method} would send a secret back")
    if method == "CONNECT" or not _METHOD.fullmatch(method):
        raise SpecError("the method must be an upper-case name other than CONNECT")


def resolve_parameter(document: SpecDocument, value: Any) -> Node:
    """Return the parameter object with its references followed and its name as a string."""
    parameter = document.resolve_references(value)
    if get_string(parameter.get("in")) and "name" in parameter:
        return {**parameter, "name": str(parameter["name"])}
    if reference := get_string(get_dict(value).get("$ref")):
        raise SpecError(f"the parameter `{reference}` is not defined in this file")
    raise SpecError("a parameter has no `name` or no `in`")


def check_parameters(document: SpecDocument, path: str, parameters: list[Node]) -> None:
    query_parameters = {(item["in"], item["name"]) for item in parameters if item["in"] in ("query", "querystring")}
    for parameter in parameters:
        name, location = parameter["name"], parameter["in"]
        if location == "querystring":
            if len(query_parameters) > 1:
                raise SpecError(f"the querystring parameter `{name}` is combined with other query parameters")
            if not get_dict(parameter.get("content")):
                raise SpecError(f"the querystring parameter `{name}` has no `content`")
        elif location not in STYLES:
            raise SpecError(f"the parameter `{name}` has the unsupported location `in: {location}`")
        elif location == "path" and re.search(rf"/:{re.escape(name)}\b|<{re.escape(name)}>", path):
            raise SpecError(f"the path parameter `{name}` must be written `{{{name}}}` in the path")
        else:
            _check_serialization(document, parameter)


def check_request_body(document: SpecDocument, media_type: str, content: Node) -> None:
    if get_base_media_type(media_type).startswith("multipart/") and get_base_media_type(media_type) != MULTIPART:
        raise SpecError(f"a request body of type {media_type} is not supported")
    if key := next(filter(content.__contains__, _NESTED_ENCODING_KEYS), None):
        raise SpecError(f"`{key}` in the request body is not supported")
    for name, encoding in get_dict(content.get("encoding")).items():
        if key := next(filter(get_dict(encoding).__contains__, ("encoding", *_NESTED_ENCODING_KEYS)), None):
            raise SpecError(f"the nested `{key}` of the part `{name}` is not supported")
        for header, declaration in get_dict(get_dict(encoding).get("headers")).items():
            is_generated = header.lower() in ("content-type", "content-disposition")
            if document.resolve_references(declaration).get("required") is True and not is_generated:
                raise SpecError(f"the required header `{header}` of the part `{name}` is not supported")


def _check_serialization(document: SpecDocument, parameter: Node) -> None:
    """A scalar is written the same way in any style or text type, so only arrays and objects are rejected."""
    name, style, content = parameter["name"], parameter.get("style"), get_dict(parameter.get("content"))
    if any(map(is_json_media_type, content)):
        return
    for media_type, declaration in content.items():
        if _is_structured(document, document.resolve_references(declaration).get("schema")):
            raise SpecError(f"the parameter `{name}` cannot be serialized as {media_type}")
    if style and style not in STYLES[parameter["in"]] and _is_structured(document, parameter.get("schema")):
        raise SpecError(f"the {parameter['in']} parameter `{name}` has the unsupported style `{style}`")


def _is_structured(document: SpecDocument, schema: Any) -> bool:
    return any(
        {"array", "object"} & {*get_schema_types(part)} or "properties" in part
        for part in document.iterate_subschemas(schema)
    )
