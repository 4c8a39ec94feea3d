"""`TypeSource` lets a feature add types that depend on stored data to `swarm-sdk`."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from swarmlet.core.identity import Caller
from swarmlet.core.schemas import Schema
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction


class TypeFragment(NamedTuple):
    """The types of one stored item, such as an app."""

    name: str
    """The name that a script must contain to use the item."""
    id: str
    version: int | str
    """Declarations are cached by `id` and `version`, so each change requires a version that was never used before."""


class ExcerptWriters(NamedTuple):
    """Writers for fragments that may be too large to declare completely. Their output is not cached."""

    for_script: Callable[[Services, TypeFragment, str], Awaitable[str]]
    """Returns the declarations that the given script source can use."""
    for_reader: Callable[[Services, TypeFragment, Sequence[str] | None], Awaitable[str]]
    """Receives the parts that were requested as `fragment.part`, or None if the fragment was not requested."""


class Narrowing(NamedTuple):
    """The narrower result type that `methods` have when called with the literal arguments `literals`."""

    methods: Sequence[str]
    literals: Mapping[str, str]
    fields: Mapping[str, Schema]
    """Replaces the result's fields with the same names."""
    definitions: Mapping[str, Schema]
    """The types that `fields` refer to. Their names must be unique across fragments."""


class Stub(NamedTuple):
    """A fragment's part of `swarm_sdk.pyi`."""

    narrowings: Sequence[Narrowing] = ()
    members: Sequence[tuple[str, str]] = ()
    """Pairs of a class name and a line to add to that class."""
    text: str = ""


class StubWriters(NamedTuple):
    """Like `ExcerptWriters`, for Python."""

    for_script: Callable[[Services, TypeFragment, str], Awaitable[Stub]]
    for_reader: Callable[[Services, TypeFragment, Sequence[str] | None], Awaitable[Stub]]


@dataclass(frozen=True, eq=False, kw_only=True)
class TypeSource:
    topic: str
    """The topic in `script-query-types`."""
    trigger: re.Pattern[str]
    """This source is skipped for a script that does not match the pattern."""
    channel: str
    """Notified whenever the result of `list_fragments` may change."""
    list_fragments: Callable[[Transaction, Caller], Sequence[TypeFragment]]
    """Returns the fragments that the caller may use. It runs in `Database.lookup`, so it must be fast."""
    write_declarations: Callable[[Transaction, TypeFragment], Mapping[str, Schema]] | ExcerptWriters
    """Returns the members to add to each interface of `swarm-sdk.d.ts`, as an object type. Empty if it is deleted."""
    python: StubWriters
    signatures: Mapping[str, str] = field(default_factory=dict)
    """For each SDK method whose type depends on the fragments, the signature that replaces the derived one."""
    common_declarations: str = ""
    """The declarations that `signatures` need."""
