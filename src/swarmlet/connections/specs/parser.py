"""Parses a JSON or YAML spec into JSON values."""

import codecs
import json
import re
from typing import Any

import orjson

from swarmlet.connections.specs.models import SpecError
from swarmlet.core.yaml_parser import YamlError, parse_yaml

_UNIQUE_KEY = re.compile(r"/.*|paths|parameters|requestBody|get|put|post|delete|patch")
"""A duplicate of these would drop an operation or a part of one. Published specs do repeat other keys."""


def parse_spec(content: bytes) -> Any:
    content = content.removeprefix(codecs.BOM_UTF8)
    if not content.strip():
        raise SpecError("The spec is empty.", code="empty_spec")
    try:
        if content.lstrip().startswith((b"{", b"[")):
            value = orjson.loads(content)
            # orjson has no hook for duplicate keys, and `json` accepts more than JSON.
            json.loads(content, object_pairs_hook=_build_json_object)
            return value
        return parse_yaml(content, unique_key=_UNIQUE_KEY)
    except orjson.JSONDecodeError as error:
        raise SpecError(f"The spec is malformed JSON: {error}.", code="invalid_json") from None
    except YamlError as error:
        code = "invalid_spec" if error.code == YamlError.default_code else error.code
        raise SpecError(error.message, code=code) from None


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Raise `SpecError` if a `_UNIQUE_KEY` occurs twice in `pairs` with different values."""
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if _UNIQUE_KEY.fullmatch(key) and members[key] != value:
                raise SpecError(f"The key `{key[:100]}` is a duplicate. Merge the two values.")
    return members
