"""The drive that is stored in the database."""

import posixpath
from collections.abc import Callable
from typing import Any

from sqlalchemy import Integer, Text, bindparam, delete, func, insert, or_, select, update

from swarmlet.core.context import CallContext
from swarmlet.scripts.files.paths import DRIVE_ROOT, PRIVATE_ROOT, FileError, is_within
from swarmlet.scripts.files.tables import SHARED_OWNER, drive_entries, drive_pieces, drive_usage
from swarmlet.scripts.files.volumes import Drive, Node, Volume, create_directory_node
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert

_entry, _chunk = drive_entries.c, drive_pieces.c
_OWNED = _entry.owner == bindparam("entry_owner")
_IN_DIRECTORY = (_OWNED, _entry.parent == bindparam("directory"))
_AT_PATH = (*_IN_DIRECTORY, _entry.name == bindparam("entry_name"))
# `0` is the character after `/`.
_root = bindparam("root", type_=Text)
_BELOW = (
    _OWNED,
    _entry.parent >= _root,
    _entry.parent < _root + "0",
    or_(_entry.parent == _root, _entry.parent >= _root + "/"),
)

_ENTRY = select(drive_entries).where(*_AT_PATH)
_CHILDREN = select(drive_entries).where(*_IN_DIRECTORY)
_CONTENT = (
    select(_chunk.content)
    .where(_chunk.entry == _entry.seq, *_AT_PATH, _chunk.ends_at > _entry.size - bindparam("tail_bytes"))
    .order_by(_chunk.ends_at)
)
_INSERT = insert(drive_entries).returning(_entry.seq)
_UPDATE = update(drive_entries).where(*_AT_PATH).returning(_entry.seq)
_INSERT_CHUNK = insert(drive_pieces)
_DELETE = delete(drive_entries).where(*_AT_PATH).returning(_entry.size)
_DELETE_BELOW = delete(drive_entries).where(*_BELOW).returning(_entry.size)
_MOVE_BELOW = (
    update(drive_entries)
    .where(*_BELOW)
    .values(
        owner=bindparam("to_owner"),
        parent=bindparam("target", type_=Text) + func.substr(_entry.parent, bindparam("suffix_start", type_=Integer)),
    )
)
_USED_BYTES = select(drive_usage.c.bytes)
_SET_USED_BYTES = Upsert(drive_usage, update_columns=("bytes",))
_ENTRY_BYTES = 1024
_MAX_READ_BYTES = 2**31 - 1
_CHUNK_BYTES = 256 << 10
"""The maximum size of a stored chunk. An append reads only the last chunk."""


class StoredVolume(Volume):
    def __init__(self, tx: Transaction, agent_id: str) -> None:
        self._tx, self._agent_id = tx, agent_id
        self._size_delta, self._last_written_path = 0, DRIVE_ROOT

    def update_usage(self, quota_mb: int) -> None:
        """Store the new usage. Raise `ENOSPC` only if the changes increased it and it exceeds `quota_mb`."""
        if self._size_delta:
            used_bytes = (self._tx.scalar(_USED_BYTES) or 0) + self._size_delta
            if self._size_delta > 0 and used_bytes > quota_mb << 20:
                reason = f"the drive is limited to {quota_mb:,} MiB. Remove files, or raise SWARMLET_DRIVE_MB"
                raise FileError("ENOSPC", self._last_written_path, reason)
            self._tx.one(_SET_USED_BYTES, drive=DRIVE_ROOT, bytes=used_bytes)

    def find_node(self, path: str) -> Node | None:
        if path in (DRIVE_ROOT, PRIVATE_ROOT):
            return create_directory_node()
        row = self._tx.first(_ENTRY, **self._build_path_parameters(path))
        return _build_node(row) if row else None

    def list_children(self, path: str) -> dict[str, Node]:
        return {
            row["name"]: _build_node(row)
            for row in self._tx.all(_CHILDREN, entry_owner=self._get_owner(path), directory=path)
        }

    def read_file(self, path: str) -> bytes:
        return self.read_tail(path, _MAX_READ_BYTES)

    def read_tail(self, path: str, size: int) -> bytes:
        return b"".join(
            row["content"] for row in self._tx.all(_CONTENT, **self._build_path_parameters(path), tail_bytes=size)
        )[-size:]

    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        self._subtract_usage(self._tx.all(_DELETE, **self._build_path_parameters(path)))
        self._insert_chunks(self._insert_entry(path, node), path, node, content)

    def append(self, path: str, node: Node, content: bytes) -> None:
        entry = self._tx.scalar(
            _UPDATE, **self._build_path_parameters(path), **_build_node_columns(node), written_by=self._agent_id
        ) or self._insert_entry(path, node)
        self._insert_chunks(entry, path, node, content)

    def update(self, path: str, node: Node) -> None:
        self._tx.all(_UPDATE, **self._build_path_parameters(path), **_build_node_columns(node))

    def remove(self, path: str) -> None:
        self._subtract_usage(self._tx.all(_DELETE_BELOW, entry_owner=self._get_owner(path), root=path))
        self._subtract_usage(self._tx.all(_DELETE, **self._build_path_parameters(path)))

    def move(self, source: str, target: str) -> None:
        move_parameters = {"to_owner": self._get_owner(target), "target": target, "suffix_start": len(source) + 1}
        self._tx.run(_MOVE_BELOW, entry_owner=self._get_owner(source), root=source, **move_parameters)
        self._tx.one(_UPDATE, **self._build_path_parameters(source), **self._build_path_columns(target))

    def _subtract_usage(self, removed: list[Row]) -> None:
        self._size_delta -= sum(_ENTRY_BYTES + row["size"] for row in removed)

    def _insert_entry(self, path: str, node: Node) -> int:
        self._size_delta += _ENTRY_BYTES
        return int(
            self._tx.scalar(
                _INSERT, **self._build_path_columns(path), **_build_node_columns(node), written_by=self._agent_id
            )
        )

    def _insert_chunks(self, entry: int, path: str, node: Node, content: bytes) -> None:
        self._size_delta, self._last_written_path = self._size_delta + len(content), path
        for start in range(0, len(content), _CHUNK_BYTES):
            chunk = content[start : start + _CHUNK_BYTES]
            ends_at = node.size - len(content) + start + len(chunk)
            self._tx.run(_INSERT_CHUNK, entry=entry, ends_at=ends_at, content=chunk)

    def _get_owner(self, path: str) -> str:
        return self._agent_id if is_within(path, PRIVATE_ROOT) else SHARED_OWNER

    def _build_path_columns(self, path: str) -> dict[str, str]:
        return dict(zip(("owner", "parent", "name"), (self._get_owner(path), *posixpath.split(path)), strict=True))

    def _build_path_parameters(self, path: str) -> dict[str, str]:
        return dict(
            zip(("entry_owner", "directory", "entry_name"), self._build_path_columns(path).values(), strict=True)
        )


class StoredDrive(Drive):
    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        return await call.services.database.read(lambda tx: function(StoredVolume(tx, call.caller.id)))

    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        def write_under_lock(tx: Transaction) -> T:
            # One lock covers the whole drive, since changing a directory changes every path below it.
            tx.acquire_lock("drive")
            result = function(volume := StoredVolume(tx, call.caller.id))
            volume.update_usage(call.services.settings.drive_mb)
            return result

        return await call.commit(write_under_lock)


def _build_node(row: Row) -> Node:
    return Node(row["kind"], row["size"], row["mode"], row["mtime"])


def _build_node_columns(node: Node) -> dict[str, Any]:
    return {"kind": node.kind, "size": node.size, "mode": node.mode, "mtime": node.mtime}
