"""Makes the order of a set of the script's objects repeatable. CPython hashes an object by its memory address."""

import ast
import itertools
import weakref
from typing import Any

DECORATOR_NAME = "__use_sequential_hash__"

_counter = itertools.count(1)
_hashes: dict[int, int] = {}
"""By `id`."""
_retained: list[object] = []
"""Objects that do not support weak references. Their addresses must not be reused."""


def get_sequential_hash(instance: object) -> int:
    """Return a number that depends only on how many objects were hashed before `instance`."""
    if (address := id(instance)) not in _hashes:
        _hashes[address] = next(_counter)
        try:
            weakref.finalize(instance, _hashes.pop, address)
        except TypeError:
            _retained.append(instance)
    return _hashes[address]


def use_sequential_hash(cls: Any) -> Any:
    """Replace the address-based hash of `cls`, if that is the hash it would have in plain CPython."""
    if isinstance(cls, type):
        hashes = (vars(base).get("__hash__", get_sequential_hash) for base in cls.__mro__)
        original = next(function for function in hashes if function is not get_sequential_hash)
        expected = get_sequential_hash if original is object.__hash__ else original
        if cls.__hash__ is not expected:
            type.__setattr__(cls, "__hash__", expected)
    return cls


def decorate_classes(tree: ast.Module) -> None:
    """Add `DECORATOR_NAME` to each class as its outermost decorator, so that `dataclass` decides on a hash first."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.decorator_list.insert(0, ast.copy_location(ast.Name(DECORATOR_NAME), node))
