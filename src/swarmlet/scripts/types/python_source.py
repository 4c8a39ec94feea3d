"""Prepares a Python source for the type checker, from its syntax tree. Nothing here evaluates the source."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypedDict

from swarmlet.scripts.types.python_idioms import find_dynamic_expressions

type _Function = ast.FunctionDef | ast.AsyncFunctionDef
type ParameterTypes = Sequence[str | None]
"""A type for each positional parameter. `{Name}` stands for the source's class `Name`, or a dict if it has none."""

_CLASS_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_INLINE_METADATA_START = re.compile(r"^# /// script$", re.MULTILINE)


class ImplicitTypes(TypedDict):
    """The types that parameters have when the source does not annotate them."""

    entry_name: str
    entry_parameters: ParameterTypes
    handler_parameters: Mapping[str, ParameterTypes]
    """By the event name in a function's `@api.on("…")` decorator."""
    imports: str
    """A statement that imports the names that the types use."""


class Insertion(NamedTuple):
    line: int
    column: int
    """The zero-based character offset in the original line."""
    text: str


class PreparedSource(NamedTuple):
    text: str
    insertions: list[Insertion]
    signature: dict[str, str]


def normalize_source(source: str) -> str:
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def prepare_source(source: str, implicit_types: ImplicitTypes) -> PreparedSource:
    """Return `source` with its implicit types written out, and its entry's signature. Line numbers are preserved."""
    # ty would take its configuration from a PEP 723 block.
    source = _INLINE_METADATA_START.sub("#", normalize_source(source))
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return PreparedSource(source, [], _build_signature(None))
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    entry = {function.name: function for function in functions}.get(implicit_types["entry_name"])
    typed_functions = list(_find_handlers(tree, implicit_types["handler_parameters"]))
    if entry:
        typed_functions.append((entry, implicit_types["entry_parameters"]))

    class_names = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    edits: list[tuple[int, int, str]] = []
    for function, parameter_types in typed_functions:
        parameters = _list_positional_parameters(function)
        required_parameters = parameters[: len(parameters) - len(function.args.defaults)]
        for parameter, type_text in zip(required_parameters, parameter_types, strict=False):
            if type_text and not parameter.annotation:
                annotation = _CLASS_PLACEHOLDER.sub(
                    lambda name: name[1] if name[1] in class_names else "dict", type_text
                )
                edits.append((parameter.lineno, parameter.end_col_offset or 0, f": {annotation}"))
    for node, prefix, suffix in find_dynamic_expressions(tree):
        edits += (node.lineno, node.col_offset, prefix), (node.end_lineno or 0, node.end_col_offset or 0, suffix)
    text, insertions = _insert_texts(source, edits)
    return PreparedSource(f"{text}\n{implicit_types['imports']}", insertions, _build_signature(entry))


def _insert_texts(source: str, edits: list[tuple[int, int, str]]) -> tuple[str, list[Insertion]]:
    """Apply `edits`, each a line, a UTF-8 offset and a text. Returns the new source and the insertions in order."""
    lines, insertions = source.split("\n"), []
    for line, line_edits in groupby(sorted(edits, key=itemgetter(0, 1)), key=itemgetter(0)):
        encoded_line, parts, previous_offset, column = lines[line - 1].encode(), list[str](), 0, 0
        for _, offset, text in line_edits:
            column += len(segment := encoded_line[previous_offset:offset].decode())
            insertions.append(Insertion(line, column, text))
            parts += segment, text
            previous_offset = offset
        lines[line - 1] = "".join([*parts, encoded_line[previous_offset:].decode()])
    return "\n".join(lines), insertions


def restore_column(insertions: Sequence[Insertion], line: int, column: int) -> int:
    """Convert a one-based column of the prepared text to the column in the original source."""
    for insertion_line, insertion_column, text in insertions:
        if insertion_line == line and column > insertion_column:
            column = max(column - len(text), insertion_column + 1)
    return column


def _find_handlers(
    tree: ast.Module, handler_parameters: Mapping[str, ParameterTypes]
) -> Iterator[tuple[_Function, ParameterTypes]]:
    for node in ast.walk(tree) if handler_parameters else ():
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                match node.decorator_list:
                    case [ast.Call(ast.Attribute(attr="on"), [ast.Constant(str(event_name))])]:
                        yield node, handler_parameters.get(event_name, ())


def _list_positional_parameters(function: _Function) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args]


def _build_signature(entry: _Function | None) -> dict[str, str]:
    if entry is None:
        return {"args_type": "", "result_type": "", "description": ""}
    parameters = _list_positional_parameters(entry)
    return {
        "args_type": _format_annotation(parameters[0].annotation if parameters else None) or "dict",
        "result_type": _format_annotation(entry.returns) or "Any",
        "description": (ast.get_docstring(entry) or "").encode(errors="replace").decode(),
    }


def _format_annotation(annotation: ast.expr | None) -> str | None:
    match annotation:
        case None:
            return None
        case ast.Constant(str(quoted_text)):
            return " ".join(quoted_text.encode(errors="replace").decode().split())
        case _:
            return ast.unparse(annotation)
