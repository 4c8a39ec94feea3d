"""`{{a.b}}` templates in a node's config. Rendering is a single pass, so braces in a value are not expanded."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import orjson

from swarmlet.core.errors import InvalidError, TooLargeError

MAX_BYTES = 8 << 20
MAX_ITEM_BYTES = 64 << 20
"""The limit for all items of a `foreach` together."""
_SOURCE_VARIABLES = ("input", "workflow", "swarm", "run")
"""The variables that may be substituted in code. Only the workflow's author and the server set them."""
BUILTIN_VARIABLES = ("trigger", *_SOURCE_VARIABLES)
SEGMENT = r"[^\s.{}\"]+"
PATH = rf"{SEGMENT}(?:\.{SEGMENT})*"
ABSENT: Any = object()

type Path = tuple[str, ...]

_OPENING_BRACES = re.compile(r"\{\{(?!\{)")
_TOKEN = re.compile(rf'\{{\{{\s*(?:({PATH})|"\{{\{{")\s*\}}\}}')
_INDEX = re.compile(r"[0-9]{1,9}")


def parse_template(text: str) -> list[str | Path]:
    tokens: list[str | Path] = []
    position = 0
    while opening_match := _OPENING_BRACES.search(text, position):
        start = opening_match.start()
        if not (match := _TOKEN.match(text, start)):
            raise InvalidError(
                f"`{text[start : start + 40]}` is not a valid template. Write a path, as in {{{{trigger.title}}}}, "
                'or {{"{{"}} for literal braces.'
            )
        tokens += [text[position:start], tuple(match[1].split(".")) if match[1] else "{{"]
        position = match.end()
    return [token for token in (*tokens, text[position:]) if token]


def iter_template_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, str):
        yield from (token for token in parse_template(value) if isinstance(token, tuple))
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from iter_template_paths(member)


def is_constant(value: Any) -> bool:
    return next(iter_template_paths(value), None) is None


def _list_source_roots(source: str) -> set[str]:
    return {path.partition(".")[0] for path in _TOKEN.findall(source)}


def has_source_template(source: str) -> bool:
    return not _list_source_roots(source).isdisjoint(_SOURCE_VARIABLES)


def list_unrendered_roots(source: str, variables: Collection[str]) -> list[str]:
    """Return the `variables` that templates in the code `source` read, and that `render_source` would not replace."""
    return sorted(_list_source_roots(source).intersection(variables).difference(_SOURCE_VARIABLES))


def resolve_path(value: Any, path: Path) -> Any:
    for name in path:
        if isinstance(value, dict):
            value = value.get(name, ABSENT)
        elif isinstance(value, list) and name == "length":
            value = len(value)
        elif isinstance(value, list) and _INDEX.fullmatch(name) and int(name) < len(value):
            value = value[int(name)]
        else:
            return ABSENT
    return value


def format_value(value: Any) -> str:
    if value is ABSENT or value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


@dataclass(slots=True)
class _SizeBudget:
    limit_bytes: int
    used_bytes: int = 0

    def charge_value(self, value: Any) -> Any:
        self.used_bytes += 0 if value is ABSENT else len(orjson.dumps(value))
        if self.used_bytes > self.limit_bytes:
            raise TooLargeError(f"its rendered templates exceed the limit of {self.limit_bytes >> 20} MiB.")
        return value


class TemplateRenderer:
    """Renders one node's config. All substituted values together are limited to `MAX_BYTES`."""

    def __init__(self, builtin_variables: dict[str, Any], outputs: dict[str, Any], inputs: Mapping[str, str]) -> None:
        self._builtin_variables, self._outputs = builtin_variables, dict(outputs)
        sources = outputs | builtin_variables
        self._declared_variables = builtin_variables | {
            alias: resolve_path(sources, tuple(path.split("."))) for alias, path in inputs.items()
        }
        self._budget = _SizeBudget(MAX_BYTES)

    def create_item_renderers(self, items: Iterable[Any]) -> Iterator[Self]:
        budget = _SizeBudget(MAX_ITEM_BYTES)
        for index, item in enumerate(items):
            renderer = copy(self)
            renderer._declared_variables = self._declared_variables | {"item": item, "index": index}
            renderer._budget = budget
            yield renderer

    def render_source(self, source: str) -> str:
        """Render the templates in code that read `_SOURCE_VARIABLES`. All other braces are part of the code."""

        def render_token(token: re.Match[str]) -> str:
            if (path := tuple((token[1] or "").split(".")))[0] not in _SOURCE_VARIABLES:
                return token[0]
            return format_value(self._budget.charge_value(resolve_path(self._builtin_variables, path)))

        return _TOKEN.sub(render_token, source)

    def render_value(self, value: Any, *, typed: bool = False) -> Any:
        """Render the templates in `value`. With `typed`, a string that is a single template keeps its value's type."""
        if isinstance(value, dict):
            return {key: self.render_value(member, typed=typed) for key, member in value.items()}
        if isinstance(value, list):
            return [self.render_value(member, typed=typed) for member in value]
        if not isinstance(value, str):
            return value
        tokens = [token if isinstance(token, str) else self.read_path(token) for token in parse_template(value)]
        if typed and len(tokens) == 1 and tokens[0] is not ABSENT:
            return tokens[0]
        return "".join(map(format_value, tokens))

    def read_path(self, path: Path) -> Any:
        scope = self._declared_variables if path[0] in self._declared_variables else self._outputs
        if path[0] == "trigger" and path[1:] and isinstance(scope.get("trigger"), str):
            raise InvalidError(f"`{'.'.join(path)}` does not exist, because the trigger's data is text and not JSON.")
        return self._budget.charge_value(resolve_path(scope, path))

    def read_output(self, node_id: str) -> Any:
        return self._budget.charge_value(self._outputs.get(node_id, ABSENT))

    def read_declared_variables(self) -> dict[str, Any]:
        """Return the built-in variables, and the node's inputs that have a value."""
        variables = {name: value for name, value in self._declared_variables.items() if value is not ABSENT}
        self._budget.charge_value(variables)
        return variables
