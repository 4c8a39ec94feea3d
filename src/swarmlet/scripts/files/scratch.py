"""Scratch space: in-memory files that are discarded when their run ends."""

import base64
import posixpath
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Any, Self

from sqlalchemy import bindparam, insert, select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import SwarmError
from swarmlet.scripts.files.paths import FileError
from swarmlet.scripts.files.volumes import MAX_CONTENT_BYTES, Drive, Node, Volume, create_directory_node
from swarmlet.scripts.journal.journal import MAX_JOURNAL_BYTES, Journal
from swarmlet.scripts.journal.tables import scratch_changes
from swarmlet.storage.database import Transaction

MAX_ENTRY_BYTES = 8 << 20


@dataclass(slots=True)
class _Entry:
    node: Node
    content: bytearray = field(default_factory=bytearray)
    names: set[str] = field(default_factory=set)


def _estimate_entry_bytes(path: str) -> int:
    return 256 + 2 * len(path)


class MemoryVolume(Volume):
    def __init__(self) -> None:
        self._entries = {"/": _Entry(create_directory_node())}
        self._content_bytes = self._entry_bytes = 0
        for path in ("/tmp", "/work"):
            self._add_entry(path, create_directory_node())

    def find_node(self, path: str) -> Node | None:
        entry = self._entries.get(path)
        return entry.node if entry else None

    def list_children(self, path: str) -> dict[str, Node]:
        return {name: self._entries[posixpath.join(path, name)].node for name in self._entries[path].names}

    def read_file(self, path: str) -> bytes:
        return bytes(self._entries[path].content)

    def read_tail(self, path: str, size: int) -> bytes:
        return bytes(self._entries[path].content[-size:])

    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        self._resize_entry(path, node).content[:] = content

    def append(self, path: str, node: Node, content: bytes) -> None:
        self._resize_entry(path, node).content += content

    def update(self, path: str, node: Node) -> None:
        self._entries[path].node = node

    def remove(self, path: str) -> None:
        self._pop_subtree(path)

    def move(self, source: str, target: str) -> None:
        """Move the entries in place, without needing capacity for a copy."""
        size_delta = _estimate_entry_bytes(target) - _estimate_entry_bytes(source)
        self._require_capacity(target, 0, sum(size_delta for _ in self.walk_tree(source)))
        for path, entry in self._pop_subtree(source):
            self._add_entry(target + path.removeprefix(source), entry.node).content = entry.content

    def _resize_entry(self, path: str, node: Node) -> _Entry:
        if (entry := self._entries.get(path)) is None:
            self._require_capacity(path, node.size, _estimate_entry_bytes(path))
            return self._add_entry(path, node)
        self._require_capacity(path, node.size - entry.node.size, 0)
        self._content_bytes += node.size - entry.node.size
        entry.node = node
        return entry

    def _require_capacity(self, path: str, size: int, entry_bytes: int) -> None:
        if self._content_bytes + size > MAX_CONTENT_BYTES:
            raise FileError("ENOSPC", path, f"scratch is limited to {MAX_CONTENT_BYTES >> 20} MiB per run")
        if self._entry_bytes + entry_bytes > MAX_ENTRY_BYTES:
            raise FileError("ENOSPC", path, "scratch is limited to about 30,000 entries per run")

    def _add_entry(self, path: str, node: Node) -> _Entry:
        parent, name = posixpath.split(path)
        self._entries[parent].names.add(name)
        self._content_bytes += node.size
        self._entry_bytes += _estimate_entry_bytes(path)
        return self._entries.setdefault(path, _Entry(node))

    def _pop_subtree(self, root_path: str) -> list[tuple[str, _Entry]]:
        removed = [(path, self._entries.pop(path)) for path, _ in list(self.walk_tree(root_path))]
        parent, name = posixpath.split(root_path)
        self._entries[parent].names.remove(name)
        self._content_bytes -= sum(entry.node.size for _, entry in removed)
        self._entry_bytes -= sum(_estimate_entry_bytes(path) for path, _ in removed)
        return removed


class Scratch(Drive):
    def __init__(self) -> None:
        self._volume = MemoryVolume()

    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        return function(self._volume)

    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        result = function(self._volume)
        return await call.commit(lambda _: result) if call.commit_callbacks else result


_change_columns = scratch_changes.c
_INSERT = insert(scratch_changes)
_STORED_CHANGES = (
    select(_change_columns.changes)
    .where(_change_columns.run_id == bindparam("run"), _change_columns.scope == bindparam("in_scope"))
    .order_by(_change_columns.seq)
)

Change = list[Any]
"""A `Volume` method's name and its arguments, as JSON: a node is a list, and content is an object."""


class _ChangeLogVolume(MemoryVolume):
    def __init__(self) -> None:
        super().__init__()
        self.unsaved_changes: list[Change] = []
        self._written_bytes = 0

    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        self._apply_and_log("put", path, node, content)

    def append(self, path: str, node: Node, content: bytes) -> None:
        self._apply_and_log("append", path, node, content)

    def update(self, path: str, node: Node) -> None:
        self._apply_and_log("update", path, node)

    def remove(self, path: str) -> None:
        self._apply_and_log("remove", path)

    def move(self, source: str, target: str) -> None:
        self._apply_and_log("move", source, target)

    def replay_change(self, change: Change) -> None:
        self._apply_change(*map(from_json, change))

    def _apply_and_log(self, *change: Any) -> None:
        self._apply_change(*change)
        self.unsaved_changes.append(list(map(to_json, change)))

    def _apply_change(self, method: str, path: str, *arguments: Any) -> None:
        size = sum(len(argument) for argument in arguments if isinstance(argument, bytes))
        if self._written_bytes + size > MAX_JOURNAL_BYTES:
            raise FileError("ENOSPC", path, f"a durable run may write at most {MAX_JOURNAL_BYTES >> 20} MiB to scratch")
        getattr(MemoryVolume, method)(self, path, *arguments)
        self._written_bytes += size


class DurableScratch(Drive):
    """The scratch space of a durable run. A replay skips recorded calls, so their changes are stored and reapplied."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._volume = journal, _ChangeLogVolume()

    @classmethod
    async def from_journal(cls, journal: Journal) -> Self:
        scratch, scope = cls(journal), journal.scope

        def replay_changes(tx: Transaction) -> None:
            for row in tx.all(_STORED_CHANGES, run=scope.run_id, in_scope=scope.name):
                for change in journal.services.cipher.decrypt(row["changes"]):
                    scratch._volume.replay_change(change)

        await journal.services.database.read(replay_changes)
        return scratch

    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        return function(self._volume)

    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        try:
            result = function(self._volume)
        except SwarmError:
            # A failed copy leaves partial changes, which a replay must reproduce.
            await call.services.database.write(self._prepare_save(None))
            raise
        return await call.commit(self._prepare_save(result))

    def _prepare_save[T](self, result: T) -> Callable[[Transaction], T]:
        changes, self._volume.unsaved_changes = self._volume.unsaved_changes, []
        encrypted, scope = self._journal.services.cipher.encrypt(changes), self._journal.scope

        def save_changes(tx: Transaction) -> T:
            if changes:
                scope.check_fencing(tx)
                tx.run(_INSERT, run_id=scope.run_id, scope=scope.name, changes=encrypted)
            return result

        return save_changes


def to_json(value: str | Node | bytes) -> Any:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return list(astuple(value)) if isinstance(value, Node) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return base64.b64decode(value["base64"])
    return Node(*value) if isinstance(value, list) else value
