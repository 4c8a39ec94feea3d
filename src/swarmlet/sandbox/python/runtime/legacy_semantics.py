"""Replay of the durable runs that were started on Monty, the interpreter of earlier releases.

Their journals match only if the script makes the same calls again. So these runs keep the differences from CPython
that decide which calls an everyday script makes: sets in insertion order, eager generator expressions, a lazy
`gather`, and the way that Monty derived random values from the seed.
"""

import ast
import asyncio
import random
import time
from collections.abc import Iterable, Iterator, MutableSet, Set
from fractions import Fraction
from functools import reduce
from operator import and_, sub
from typing import Any

from swarmlet.sandbox.python.runtime.randomness import entropy, seed_generator

_SET_CLASS_NAME = "__ordered_set__"


class _OrderedSet(MutableSet[Any]):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = dict.fromkeys(items)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def __and__(self, other: Set[Any]) -> _OrderedSet:
        smaller, larger = (self, other) if len(self) <= len(other) else (other, self)
        return _OrderedSet(item for item in smaller if item in larger)

    def add(self, item: Any) -> None:
        self._items[item] = None

    def discard(self, item: Any) -> None:
        self._items.pop(item, None)

    def pop(self) -> Any:
        return self._items.popitem()[0]

    def copy(self) -> _OrderedSet:
        return _OrderedSet(self)

    def update(self, *others: Iterable[Any]) -> None:
        for other in others:
            self._items.update(dict.fromkeys(other))

    def union(self, *others: Iterable[Any]) -> _OrderedSet:
        return _OrderedSet(item for items in (self, *others) for item in items)

    def intersection(self, *others: Iterable[Any]) -> _OrderedSet:
        return reduce(and_, map(_OrderedSet, others), self.copy())

    def difference(self, *others: Iterable[Any]) -> _OrderedSet:
        return reduce(sub, map(_OrderedSet, others), self.copy())

    def symmetric_difference(self, other: Iterable[Any]) -> Set[Any]:
        return self ^ _OrderedSet(other)

    def issubset(self, other: Iterable[Any]) -> bool:
        return self <= _OrderedSet(other)

    def issuperset(self, other: Iterable[Any]) -> bool:
        return self >= _OrderedSet(other)


class _FrozenOrderedSet(_OrderedSet):
    def __hash__(self) -> int:
        return self._hash()


class _LazilySeededRandom(random.Random):
    """Takes its seed on the first draw, from the stream that `os.urandom` also reads."""

    def seed(self, a: Any = None, version: int = 2) -> None:
        self._is_seeded, self.gauss_next = a is not None, None
        if self._is_seeded:
            seed_generator(self, a, version)

    def _seed_once(self) -> None:
        if not self._is_seeded:
            self.seed(entropy.read_generator_seed())

    def getrandbits(self, k: int, /) -> int:
        self._seed_once()
        return super().getrandbits(k)

    def random(self) -> float:
        self._seed_once()
        return super().random()


class _LazyGather:
    """Starts its awaitables when it is awaited, depth first."""

    def __init__(self, *awaitables: Any, **options: Any) -> None:
        self._awaitables, self._options = awaitables, options

    def _start(self) -> Any:
        children = (each._start() if isinstance(each, _LazyGather) else each for each in self._awaitables)
        return asyncio.tasks.gather(*[asyncio.ensure_future(child) for child in children], **self._options)

    def __await__(self) -> Any:
        return self._start().__await__()


def _wrap_in_set(items: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(_SET_CLASS_NAME), [items])


class _Transformer(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node.left, node.op:
            case ast.Call(
                func=ast.Attribute(attr="keys" | "items")
            ), ast.Sub() | ast.BitAnd() | ast.BitOr() | ast.BitXor():
                node.left = _wrap_in_set(node.left)
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(ast.ListComp(node.elt, node.generators), node)

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(_wrap_in_set(ast.List(node.elts)), node)

    def visit_SetComp(self, node: ast.SetComp) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(_wrap_in_set(ast.ListComp(node.elt, node.generators)), node)


def apply(tree: ast.Module, seed: str) -> dict[str, Any]:
    """Transform `tree` and patch the standard library. Returns the globals that the module needs."""
    ast.fix_missing_locations(_Transformer().visit(tree))
    entropy.read_secure_bytes = entropy.read_seed_bytes = random.Random(seed).randbytes
    generator = _LazilySeededRandom()
    vars(random).update({name: getattr(generator, name) for name in random.__all__ if hasattr(generator, name)})
    vars(random)["Random"] = _LazilySeededRandom
    vars(asyncio)["gather"] = _LazyGather
    vars(time)["time_ns"] = lambda: round(Fraction(time.time()) * 10**9)
    return {_SET_CLASS_NAME: _OrderedSet, "set": _OrderedSet, "frozenset": _FrozenOrderedSet}
