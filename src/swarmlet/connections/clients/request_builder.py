"""Builds the request of an OpenAPI operation from a script's arguments."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from swarmlet.connections.clients import serializers
from swarmlet.connections.clients.arguments import build_unknown_key_error
from swarmlet.connections.egress.models import EgressRequest
from swarmlet.connections.specs.models import (
    PARAMETER_LOCATIONS,
    PATH_VARIABLE,
    BodyPlan,
    ParameterLocation,
    RequestPlan,
)
from swarmlet.core.errors import ArgumentsError

_percent_encode_segments: serializers.Escape = partial(quote, safe="/")


def build_request(plan: RequestPlan, base_url: str, arguments: dict[str, Any]) -> EgressRequest:
    _check_arguments(plan, arguments)
    values = {location: _collect_parameters(plan, location, arguments) for location in PARAMETER_LOCATIONS}
    path, _, fixed_query = _build_path(plan, values["path"]).partition("?")
    base, _, base_query = base_url.partition("#")[0].partition("?")
    query_parts = [*_serialize_parameters(plan, "query", values["query"]), _build_querystring(plan, arguments)]
    query = "&".join(filter(None, [base_query, fixed_query, *query_parts]))
    headers = {"accept": plan["accept"], "cookie": "; ".join(_serialize_parameters(plan, "cookie", values["cookie"]))}
    content = b""
    if plan["body"] and arguments.get("body") is not None:
        headers["content-type"], content = serializers.encode_body(plan["body"], arguments["body"])
    for name, value in values["header"].items():
        # A multipart content type is never overridden, because it contains the boundary.
        if name.lower() != "content-type" or "boundary=" not in (headers.get("content-type") or ""):
            headers[name.lower()] = serializers.serialize_to_string(
                name, value, plan["parameters"]["header"][name], str
            )
    url = base.rstrip("/") + path + (f"?{query}" if query else "")
    return EgressRequest(plan["method"], url, [(name, value) for name, value in headers.items() if value], content)


def _build_querystring(plan: RequestPlan, arguments: dict[str, Any]) -> str:
    declaration, value = plan.get("querystring"), arguments.get("querystring")
    if not declaration or value is None:
        return ""
    querystring = serializers.encode_querystring(declaration, value)
    if declaration["required"] and not querystring:
        raise ArgumentsError("`querystring` is required, and its value is empty.")
    return querystring


def _check_arguments(plan: RequestPlan, arguments: dict[str, Any]) -> None:
    declared = {"querystring": plan.get("querystring"), "body": plan["body"]}
    payloads: dict[str, BodyPlan] = {name: payload for name, payload in declared.items() if payload}
    allowed_keys: dict[str, Collection[str]] = {
        location: names.keys() for location, names in plan["parameters"].items()
    }
    allowed_keys |= {name: payload["fields"] or () for name, payload in payloads.items()}
    for key, value in arguments.items():
        if key not in allowed_keys:
            if key in PARAMETER_LOCATIONS and type(value) is dict:
                _check_keys(value, key, allowed_keys)
            elif value is not None and not (key == "body" and value == {}):
                misplaced_key = next(iter(value), key) if key == "body" and type(value) is dict else key
                raise _build_misplaced_key_error(misplaced_key, allowed_keys) or build_unknown_key_error(
                    key, allowed_keys, "The argument"
                )
        elif key not in payloads:
            if value is not None and type(value) is not dict:
                raise ArgumentsError(f"`{key}` must be an object of parameters.")
            _check_keys(value or {}, key, allowed_keys)
        elif payloads[key]["fields"] is not None and type(value) is dict:
            _check_keys(value, key, allowed_keys)
    for name, payload in payloads.items():
        if payload["required"] and arguments.get(name) is None:
            raise ArgumentsError(f"`{name}` is required.")


def _check_keys(values: dict[str, Any], location: str, allowed_keys: Mapping[str, Collection[str]]) -> None:
    known_keys = allowed_keys.get(location, ())
    for key in values:
        if key not in known_keys and not (location == "header" and key.lower() in map(str.lower, known_keys)):
            raise _build_misplaced_key_error(key, {location: known_keys, **allowed_keys}) or build_unknown_key_error(
                key, known_keys, f"`{location}`"
            )


def _build_misplaced_key_error(key: str, allowed_keys: Mapping[str, Collection[str]]) -> ArgumentsError | None:
    for location, names in allowed_keys.items():
        for name in names:
            if _normalize_name(name) == _normalize_name(key):
                return ArgumentsError(f"`{key[:100]}` is misplaced or misspelled. Write `{location}: {{ {name}: … }}`.")
    return None


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _collect_parameters(plan: RequestPlan, location: ParameterLocation, arguments: dict[str, Any]) -> dict[str, Any]:
    declared = plan["parameters"].get(location, {})
    declared_names = {name.lower(): name for name in declared}
    values = (arguments.get(location) or {}).items()
    collected = {
        key if key in declared else declared_names[key.lower()]: value for key, value in values if value is not None
    }
    for name, parameter in declared.items():
        if parameter["required"] and name not in collected:
            raise ArgumentsError(f"`{location}: {{ {name}: … }}` is required.")
    return collected


def _build_path(plan: RequestPlan, values: dict[str, Any]) -> str:
    def replace_variable(match: re.Match[str]) -> str:
        name, escape = match[2], _percent_encode_segments if match[1] else serializers.percent_encode
        if text := serializers.serialize_to_string(name, values[name], plan["parameters"]["path"][name], escape):
            return text
        raise ArgumentsError(f"`path.{name}` is empty, which would address another route.")

    path = PATH_VARIABLE.sub(replace_variable, plan["path"])
    if not {".", ".."}.isdisjoint(path.partition("?")[0].split("/")):
        raise ArgumentsError("A value in `path` is `.` or `..`, which would address another route.")
    return path


def _serialize_parameters(plan: RequestPlan, location: ParameterLocation, values: dict[str, Any]) -> list[str]:
    all_pairs = []
    for name, value in values.items():
        parameter = plan["parameters"][location][name]
        escape = (
            serializers.percent_encode_keeping_reserved
            if location == "query" and parameter.get("reserved")
            else serializers.percent_encode
        )
        pairs = serializers.serialize_to_pairs(
            name, value, parameter, _check_cookie_text if parameter["style"] == "cookie" else escape
        )
        if parameter["required"] and not pairs:
            raise ArgumentsError(f"`{location}.{name}` is required, and its value is empty.")
        all_pairs += pairs
    return list(map("=".join, all_pairs))


def _check_cookie_text(text: str) -> str:
    """Return `text` unchanged, since the `cookie` style has no percent-encoding."""
    if ";" in text or not (text.isascii() and text.isprintable()):
        raise ArgumentsError("A value in `cookie` must be printable ASCII without `;`. Encode it first.")
    return text
