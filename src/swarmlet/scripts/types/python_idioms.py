"""Common Python that runs correctly but that ty rejects. A script that uses it must still pass the check.

An expression whose inferred type is too strict is given the type `Any`. A few diagnostics are ignored.
"""

import ast
import re
from collections.abc import Iterator

BUILTINS_STUB = """
import typing as _typing

type swarmlet_any_type[T] = _typing.Any

def swarmlet_any_value(_: object, /) -> _typing.Any: ...
"""
"""ty adds the names in `__builtins__.pyi` to every scope."""

_DICT_NAMES = ("dict", "Dict")
_IGNORED_DIAGNOSTICS = (
    # `re.match(…).group()`: another member of the union has the attribute.
    r"missing-union-attribute: ",
    # `{key: task[key] for key in keys}`.
    r"non-literal-typed-dict-key: ",
    # `name: str = None`, as a parameter or a field.
    r"invalid-parameter-default: Default value of type `None`",
    r"invalid-assignment: Object of type `None` is not assignable",
    # A variable where one of several strings is expected. The server validates its value.
    r"invalid-argument-type: .* Expected `[^`]*Literal\[\"[^`]*`, found `(str|list\[str\])( \| None)?`",
)


def is_ignored_diagnostic(description: str) -> bool:
    """Return whether the diagnostic with `description`, which starts with its rule, is discarded."""
    return any(re.match(pattern, description) for pattern in _IGNORED_DIAGNOSTICS)


def find_dynamic_expressions(tree: ast.Module) -> Iterator[tuple[ast.expr, str, str]]:
    """Yield each expression that is to be `Any`, with the prefix and the suffix that make it so."""
    nodes = list(ast.walk(tree))
    for annotation in filter(None, map(_get_annotation, nodes)):
        for dict_type in _find_untyped_dicts(annotation):
            yield dict_type, "swarmlet_any_type[", "]"
    modified_keys = {key for node in nodes for key in _list_modified_keys(node)} - {None}
    # A dict that is passed directly is checked against its parameter, or declares fields, as for `TypedDict`.
    arguments = {argument for node in nodes for argument in _list_checked_arguments(node)}
    for node in nodes:
        match node:
            # ty gives every value of `{"name": "a", "count": 1}` the type `str | int`.
            case ast.Dict() | ast.Call(func=ast.Name("dict")) if node not in arguments:
                yield node, "swarmlet_any_value(", ")"
            # `isinstance(result, Exception)` does not exclude `BaseException`.
            case ast.Call(keywords=keywords) if any(keyword.arg == "return_exceptions" for keyword in keywords):
                yield node, "swarmlet_any_value(", ")"
            # `max(counts, key=counts.get)`: `get` may return None.
            case ast.keyword("key", ast.Attribute(attr="get") as method):
                yield method, "swarmlet_any_value(", ")"
            # A key that the script adds to a result, or deletes from it.
            case ast.Subscript(container) if _get_key(node) in modified_keys:
                yield container, "swarmlet_any_value((", "))"
            case ast.Attribute(ast.Name() | ast.Subscript() as container, "update" | "setdefault" | "pop"):
                yield container, "swarmlet_any_value(", ")"
            # `best = None` before a loop that assigns it.
            case ast.Assign(value=ast.Constant(None) as value):
                yield value, "swarmlet_any_value(", ")"
            # The rows of a table, such as `[["a", 1], ["b", 2]]`, have the same problem as a dict.
            case ast.Assign(value=ast.List([ast.List(), *_]) as value):
                yield value, "swarmlet_any_value(", ")"


def _get_annotation(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.TypeAlias(value=value) | ast.Assign(value=ast.Subscript(ast.Name("dict" | "Dict")) as value):
            return value
    return getattr(node, "annotation", None) or getattr(node, "returns", None)


def _find_untyped_dicts(annotation: ast.AST) -> Iterator[ast.expr]:
    """Yield `dict` and `dict[str, Any]`. A result is a dict at run time, but a `TypedDict` is assignable to neither."""
    match annotation:
        case ast.Name(name) | ast.Subscript(ast.Name(name), ast.Tuple([_, ast.Name("Any" | "object")])) if (
            name in _DICT_NAMES
        ):
            yield annotation
        case ast.Subscript(slice=child):
            yield from _find_untyped_dicts(child)
        case ast.BinOp() | ast.Tuple() | ast.List():
            for operand in ast.iter_child_nodes(annotation):
                yield from _find_untyped_dicts(operand)


def _get_key(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(ast.Name("Literal") | ast.Attribute(attr="Literal")):
            return None
        case ast.Subscript(slice=ast.Constant(str(key))):
            return key
    return None


def _list_modified_keys(node: ast.AST) -> list[str | None]:
    match node:
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return [_get_key(node)]
        case ast.Call(ast.Attribute(attr="setdefault"), [ast.Constant(str(key)), *_]):
            return [key]
        case ast.Call(ast.Attribute(attr="update"), [ast.Dict(keys)]):
            return [str(key.value) for key in keys if isinstance(key, ast.Constant)]
        case ast.Call(ast.Attribute(attr="update"), keywords=keywords):
            return [keyword.arg for keyword in keywords]
    return []


def _list_checked_arguments(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(func=ast.Attribute(attr="append" | "setdefault")):
            return []
        case ast.Call(args=positional, keywords=keywords):
            return [*positional, *(keyword.value for keyword in keywords if keyword.arg)]
    return []
