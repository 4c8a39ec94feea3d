"""Finds the file and the line that an operation's error refers to."""

import re
from collections.abc import Iterator

import yaml

from swarmlet.apply.layout import YAML_SUFFIXES
from swarmlet.apply.models import Problem, ResourceSource
from swarmlet.core.errors import SwarmError
from swarmlet.scripts.repository import FORCE_HINT

_SOURCE_POSITION = re.compile(r"([^\s(\"]+\.(?:ts|py|md|json|ya?ml))(?::|\", line )(\d+)(?::\d+)?(?: - |: )?")
_YAML_ERROR_LINE = re.compile(r"at line (\d+)")
_QUOTED_NAME = re.compile(r"`([^`]+)`")


def list_problems(error: SwarmError, source: ResourceSource) -> Iterator[Problem]:
    # The `force` of a script's deletion is not that of an apply.
    for text in error.details.get("diagnostics") or [error.message.replace(FORCE_HINT, "")]:
        if source.source_path and (position := _SOURCE_POSITION.search(text)):
            is_directory = source.source_path.endswith("/")
            path = source.source_path + (position[1] if is_directory else "")
            message = text[position.end() :] if position.start() == 0 else text
            yield Problem(file=path, line=int(position[2]), code=error.code, message=message)
        else:
            yield build_problem(error.code, text, source.path, source.text)


def build_problem(code: str, message: str, path: str, text: str) -> Problem:
    """Return a problem at the line of `text` that has a field or a value that `message` quotes."""
    if line_numbers := _YAML_ERROR_LINE.findall(message):
        return Problem(file=path, line=int(line_numbers[-1]), code=code, message=message)
    lines = _index_lines(text) if path.endswith(YAML_SUFFIXES) else {}
    names = [name.rsplit(".", depth)[0] for depth in range(4) for name in _QUOTED_NAME.findall(message)]
    line = next((lines[name] for name in names if name in lines), 1)
    return Problem(file=path, line=line, code=code, message=message.removeprefix("Invalid arguments. "))


def _index_lines(text: str) -> dict[str, int]:
    """Return the line of each dotted path in the YAML `text`, and the first line of each scalar."""
    lines: dict[str, int] = {}
    scalar_lines: dict[str, int] = {}
    visited: set[int] = set()  # An alias repeats a node.

    def visit_node(node: yaml.Node, path: str) -> None:
        if id(node) in visited:
            return
        visited.add(id(node))
        if isinstance(node, yaml.ScalarNode):
            scalar_lines.setdefault(node.value, node.start_mark.line + 1)
            return
        for index, item in enumerate(node.value):
            key, value = item if isinstance(node, yaml.MappingNode) else (item, item)
            member_path = f"{path}{index if key is value else key.value}"
            lines[member_path] = key.start_mark.line + 1
            visit_node(value, f"{member_path}.")
            visit_node(key, f"{member_path}.")

    try:
        if root := yaml.compose(text, yaml.BaseLoader):
            visit_node(root, "")
    except yaml.YAMLError, RecursionError:
        return {}
    return scalar_lines | lines
