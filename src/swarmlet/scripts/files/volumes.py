"""The storage interfaces `Volume` and `Drive`, and a dry run's in-memory overlay. Validation is in `tree`."""

import asyncio
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.scripts.files.paths import FileError
from swarmlet.storage.database import Transaction

NodeKind = Literal["file", "directory", "link"]

MAX_CONTENT_BYTES = 64 << 20
"""The size limit for one file, for all of scratch, and for the content that one call copies or searches."""
MAX_WALK_ENTRIES = 100_000


@dataclass(frozen=True, slots=True)
class Node:
    kind: NodeKind
    size: int = 0
    mode: int = 0o644
    mtime: int = field(default_factory=clock.now_ms)
    redacts_secrets: bool = True
    """Whether reads redact secrets. False for content that the run itself wrote to scratch."""


def create_directory_node(mode: int = 0o755) -> Node:
    return Node("directory", mode=mode)


class Volume(ABC):
    """Stores entries by absolute path, such as `/afs/notes/a.md`. A link's content is its target.

    `scratch_changes` stores the method names `put`, `append`, `update`, `remove` and `move`.
    """

    @abstractmethod
    def find_node(self, path: str) -> Node | None: ...

    @abstractmethod
    def list_children(self, path: str) -> dict[str, Node]:
        """Sorted by name."""

    @abstractmethod
    def read_file(self, path: str) -> bytes: ...

    @abstractmethod
    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        """Create an entry, or replace a file."""

    @abstractmethod
    def append(self, path: str, node: Node, content: bytes) -> None:
        """Append to a file, or create it. `node` describes the file after the append."""

    @abstractmethod
    def update(self, path: str, node: Node) -> None:
        """Update an entry's `mode` or `mtime`."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove `path` recursively."""

    def create_parent(self, path: str) -> None:
        """Create a missing parent directory of an entry that is about to be written."""
        self.put(path, create_directory_node())

    def read_tail(self, path: str, size: int) -> bytes:
        return self.read_file(path)[-size:]

    def move(self, source: str, target: str) -> None:
        """Move `source` recursively. `target` must not exist."""
        entries = [(path, node, self.read_content(path, node)) for path, node in self.walk_tree(source)]
        for path, node, content in entries:
            self.put(target + path.removeprefix(source), node, content)
        self.remove(source)

    def read_content(self, path: str, node: Node) -> bytes:
        return self.read_file(path) if node.size else b""

    def walk_tree(self, root_path: str, include: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, Node]]:
        """Yield `root_path` and its descendants that pass `include`, each directory before its entries."""
        entries = [(root_path, node)] if (node := self.find_node(root_path)) else []
        for path, node in entries:
            yield path, node
            if node.kind == "directory":
                children = (
                    (posixpath.join(path, name), child) for name, child in sorted(self.list_children(path).items())
                )
                entries += (entry for entry in children if include(entry[0]))
            if len(entries) > MAX_WALK_ENTRIES:
                raise FileError("E2BIG", root_path, f"the directory has more than {MAX_WALK_ENTRIES:,} entries")


class Drive(ABC):
    """Provides a volume for the duration of one `function` call. A wrapper may substitute it, as an overlay does."""

    @abstractmethod
    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T: ...

    @abstractmethod
    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        """Run `function`, whose return value is the operation's result, and commit it with `call.commit`."""


@dataclass(frozen=True)
class DriveSource:
    find_drive: Callable[[Transaction, Services, Caller], Drive | None]


def drive_source(find: Callable[[Transaction, Services, Caller], Drive | None]) -> DriveSource:
    """Declare a drive that replaces the database drive for callers that have it configured.

    `find` raises a `FileError` if the caller's configuration is incomplete, which leaves that caller without a drive.
    """
    return DriveSource(find)


MAX_PLANNED_BYTES = 4 * MAX_CONTENT_BYTES
_ENTRY_BYTES = 1024


@dataclass(slots=True)
class _Change:
    node: Node | None = None
    """None if the entry was removed."""
    content: bytearray | None = None
    """None if the content is unchanged from the base volume."""
    is_opaque: bool = False
    """Whether the base volume's entries below this path are hidden."""


@dataclass
class PlannedFiles:
    """The file changes of a dry run, shared by its nested runs."""

    by_parent: dict[str, dict[str, _Change]] = field(default_factory=dict)
    size: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class _OverlayVolume(Volume):
    def __init__(self, planned: PlannedFiles, base: Volume) -> None:
        self._planned, self._base = planned, base

    def find_node(self, path: str) -> Node | None:
        if change := self._find_change(path):
            return change.node
        return None if self._is_hidden(path) else self._base.find_node(path)

    def list_children(self, path: str) -> dict[str, Node]:
        base_children = {} if self._is_hidden(path) else self._base.list_children(path)
        changed = {name: change.node for name, change in self._planned.by_parent.get(path, {}).items()}
        return {name: node for name, node in {**base_children, **changed}.items() if node}

    def read_file(self, path: str) -> bytes:
        return self._base.read_file(path) if (content := self._find_content(path)) is None else bytes(content)

    def read_tail(self, path: str, size: int) -> bytes:
        return (
            self._base.read_tail(path, size)
            if (content := self._find_content(path)) is None
            else bytes(content[-size:])
        )

    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        self._reserve_bytes(path, len(content) - len(self._find_content(path) or b""))
        change = self._get_or_create_change(path)
        change.node, change.content, change.is_opaque = node, bytearray(content), True

    def append(self, path: str, node: Node, content: bytes) -> None:
        if (old_content := self._find_content(path)) is None:
            return self.put(path, node, (self._base.read_file(path) if self.find_node(path) else b"") + content)
        self._reserve_bytes(path, len(content))
        old_content += content
        return self.update(path, node)

    def update(self, path: str, node: Node) -> None:
        self._get_or_create_change(path).node = node

    def remove(self, path: str) -> None:
        directories = [path]
        for directory in directories:
            for name, child_change in self._planned.by_parent.pop(directory, {}).items():
                self._planned.size -= _ENTRY_BYTES + len(child_change.content or b"")
                directories.append(posixpath.join(directory, name))
        change = self._get_or_create_change(path)
        self._planned.size -= len(change.content or b"")
        change.node, change.content, change.is_opaque = None, None, True

    def _find_change(self, path: str) -> _Change | None:
        parent, name = posixpath.split(path)
        return self._planned.by_parent.get(parent, {}).get(name)

    def _find_content(self, path: str) -> bytearray | None:
        change = self._find_change(path)
        return change.content if change else None

    def _get_or_create_change(self, path: str) -> _Change:
        """Also create a change for each ancestor, so that `remove` can find the changes below a directory."""
        if change := self._find_change(path):
            return change
        parent, name = posixpath.split(path)
        if parent != "/":
            self._get_or_create_change(parent)
        self._reserve_bytes(path, _ENTRY_BYTES)
        return self._planned.by_parent.setdefault(parent, {}).setdefault(name, _Change(self.find_node(path)))

    def _is_hidden(self, path: str) -> bool:
        while path != "/":
            if (change := self._find_change(path)) and change.is_opaque:
                return True
            path = posixpath.dirname(path)
        return False

    def _reserve_bytes(self, path: str, size: int) -> None:
        if self._planned.size + size > MAX_PLANNED_BYTES:
            raise FileError("ENOSPC", path, f"a dry run holds at most {MAX_PLANNED_BYTES >> 20} MiB of files")
        self._planned.size += size


@dataclass(frozen=True)
class Overlay(Drive):
    base: Drive
    planned: PlannedFiles

    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        async with self.planned.lock:
            return await self.base.run_read(call, lambda volume: function(_OverlayVolume(self.planned, volume)))

    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        return await self.run_read(call, function)
