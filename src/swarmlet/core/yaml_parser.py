"""Parses untrusted YAML into JSON values."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from swarmlet.core.errors import InvalidError

MAX_NESTING = 200
MAX_ALIASED_VALUES = 1_000_000

_KEYWORD_VALUES = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_MIN_JSON_INTEGER = -(2**63)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_ANY_KEY = re.compile(".*", re.DOTALL)


class YamlError(InvalidError):
    """Has the code `invalid_yaml` for a syntax error, `multiple_documents`, or otherwise the default."""


def parse_yaml(content: bytes, *, unique_key: re.Pattern[str] = _ANY_KEY) -> Any:
    """Raise YamlError if `content` is malformed, or repeats a key that matches `unique_key` with another value."""
    try:
        return _YamlBuilder(yaml.parse(content, yaml.CBaseLoader), unique_key).build_document()
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        message = f"The text is neither JSON nor valid YAML: {cause}.{_quote_error_line(content, error)}"
        raise YamlError(message, code="invalid_yaml") from None


def _quote_error_line(content: bytes, error: Exception) -> str:
    """Return a sentence with the line at which `error` occurred. `repr` makes a tab or a no-break space visible."""
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return ""
    line = b"".join(content.splitlines()[error.problem_mark.line :][:1])
    return f" The line is {line[:80].decode(errors='replace')!r}." if line else ""


class _YamlBuilder:
    """Builds values from libyaml's events. Its loaders follow YAML 1.1 and do not limit alias expansion.

    As in JSON, every key is a string, and so are dates, `on` and `no`.
    """

    def __init__(self, events: Iterator[Any], unique_key: re.Pattern[str]) -> None:
        self._events, self._unique_key = events, unique_key
        self._anchors: dict[str, tuple[Any, int]] = {}
        """The value of each anchor, and the number of values that it expands to."""
        self._value_count = self._aliased_value_count = 0

    def build_document(self) -> Any:
        documents = [
            self._build_value(next(self._events), 0) for event in self._events if type(event) is yaml.DocumentStartEvent
        ]
        first, *others = [document for document in documents if document is not None] or [None]
        if others:
            raise YamlError("The text contains several YAML documents. Only one is allowed.", code="multiple_documents")
        return first

    def _build_value(self, event: Any, depth: int) -> Any:
        event_type, initial_count = type(event), self._value_count
        if event_type is yaml.AliasEvent:
            return self._resolve_alias(event)
        if depth > MAX_NESTING:
            raise YamlError(f"The YAML is nested deeper than the limit of {MAX_NESTING} levels.")
        self._value_count += 1
        if event_type is yaml.ScalarEvent:
            value = _parse_scalar(event)
        elif event_type is yaml.SequenceStartEvent:
            value = [self._build_value(item, depth + 1) for item in self._read_events_until(yaml.SequenceEndEvent)]
        else:
            value = self._build_mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - initial_count
        return value

    def _read_events_until(self, end_event_type: type) -> Iterator[Any]:
        while type(event := next(self._events)) is not end_event_type:
            yield event

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        explicit_keys: set[str] = set()
        for event in self._read_events_until(yaml.MappingEndEvent):
            key = (
                event.value if type(event) is yaml.ScalarEvent and not event.anchor else self._build_value(event, depth)
            )
            if isinstance(key, dict | list):
                raise YamlError(f"The key at line {event.start_mark.line + 1} is not a string. Put it in quotes.")
            value = self._build_value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                for merged in value if isinstance(value, list) else [value]:
                    for name, member in merged.items() if isinstance(merged, dict) else ():
                        mapping.setdefault(name, member)
            else:
                key = str(key)
                if key in explicit_keys and self._unique_key.fullmatch(key) and mapping[key] != value:
                    line = event.start_mark.line + 1
                    raise YamlError(f"The key `{key[:100]}` at line {line} is a duplicate. Merge the two values.")
                explicit_keys.add(key)
                mapping[key] = value
        return mapping

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            line = event.start_mark.line + 1
            raise YamlError(f"The alias `*{event.anchor[:100]}` at line {line} does not follow a complete anchor.")
        value, size = self._anchors[event.anchor]
        self._value_count += size
        self._aliased_value_count += size
        if self._aliased_value_count > MAX_ALIASED_VALUES:
            raise YamlError(f"The YAML aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values.")
        return value


def _parse_scalar(event: Any) -> Any:
    text = event.value
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if _INTEGER.fullmatch(text) and int(text) >= _MIN_JSON_INTEGER:
        return int(text)
    # JSON has no infinity, so a commit hash such as `1234e567` is a string.
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else text
