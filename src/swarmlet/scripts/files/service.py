"""A caller's file system: maps each path to its drive, and copies and moves across drives."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from swarmlet.core.context import CallContext
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.scripts.files import paths
from swarmlet.scripts.files.paths import DRIVE_ROOT, PRIVATE_ROOT, FileError, PathNotFoundError, is_within
from swarmlet.scripts.files.repository import StoredDrive
from swarmlet.scripts.files.scratch import DurableScratch, Scratch, from_json, to_json
from swarmlet.scripts.files.tree import Tree, TreeEntry
from swarmlet.scripts.files.volumes import (
    MAX_CONTENT_BYTES,
    Drive,
    DriveSource,
    Node,
    Overlay,
    PlannedFiles,
    Volume,
    create_directory_node,
)
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.journal.pending_write import set_redo_state
from swarmlet.storage.database import Transaction


@dataclass
class Mounts:
    drives: dict[str, Drive] = field(default_factory=dict)
    """By mount point, outermost first."""
    drive_error: FileError | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Serializes a run's file operations in call order."""

    async def mount_drives(self, call: CallContext) -> None:
        services, call_recorder, stored_drive = call.services, CallRecorder.from_call(call), StoredDrive()
        drives: dict[str, Drive] = {
            "/": await DurableScratch.from_journal(call_recorder.journal) if call_recorder else Scratch()
        }

        def find_shared_drive(tx: Transaction) -> Drive:
            external_drives = (
                source.find_drive(tx, services, call.caller)
                for source in services.registry.list_contributions(DriveSource)
            )
            return next(filter(None, external_drives), stored_drive)

        try:
            drives |= {DRIVE_ROOT: await services.database.lookup(find_shared_drive), PRIVATE_ROOT: stored_drive}
            if call.caller.is_dry_run:
                state = call.get_dry_run_state()
                state.files = state.files or PlannedFiles()
                drives |= {root: Overlay(drives[root], state.files) for root in (DRIVE_ROOT, PRIVATE_ROOT)}
        except FileError as error:
            self.drive_error = error
        self.drives = drives


@dataclass(frozen=True, slots=True)
class FileSystem:
    """The mounted drives, as one call accesses them."""

    call: CallContext
    mounts: Mounts

    def resolve_path(self, path: str) -> str:
        return paths.make_absolute(path, "/" if self.mounts.drive_error else DRIVE_ROOT)

    async def run_read[T](self, path: str, function: Callable[[Tree], T]) -> T:
        return await self._get_drive(path).run_read(self.call, lambda volume: function(self._build_tree(volume)))

    async def run_write[T](self, path: str, function: Callable[[Tree], T], *, is_last: bool = True) -> T:
        """Run `function` as a write. Only the write with `is_last` is journaled as the call's result."""
        call = self.call if is_last else replace(self.call, commit_callbacks=())
        return await self._get_drive(path).run_write(call, lambda volume: function(self._build_tree(volume)))

    def _build_tree(self, volume: Volume) -> Tree:
        redactions = self.call.run.redactions if self.call.run else RunRedactions()
        return Tree(volume, self.call.services.redactor, redactions)

    async def list_children(self, path: str) -> dict[str, Node]:
        children = await self.run_read(path, lambda tree: tree.list_children(path))
        roots = (root for root in self.mounts.drives if root != path and posixpath.dirname(root) == path)
        return dict(sorted((children | {posixpath.basename(root): create_directory_node() for root in roots}).items()))

    async def collect_entries(
        self, root_path: str, include: Callable[[str], bool] = lambda _: True, *, include_content: bool = True
    ) -> list[TreeEntry]:
        """Return the entries at and below `root_path` on every drive. `root_path` must contain no symbolic link."""
        entries: list[TreeEntry] = []

        async def add_entries(start: str) -> None:
            max_bytes = MAX_CONTENT_BYTES - sum(len(entry.content) for entry in entries) if include_content else None

            def is_included(path: str) -> bool:
                return path not in self.mounts.drives and include(path)

            entries.extend(await self.run_read(start, lambda tree: tree.collect_entries(start, is_included, max_bytes)))

        await add_entries(root_path)
        for root in self.mounts.drives:
            if root != root_path and is_within(root, root_path) and include(root):
                await add_entries(root)
        return entries

    async def copy_path[T](self, source: str, target: str, *, recursive: bool, result: T) -> T:
        source_entry = await self.run_read(source, lambda tree: tree.get_entry(source, follow=not recursive))
        if source_entry.node.kind == "directory" and not recursive:
            raise FileError("EISDIR", source, "copying a directory requires `recursive`")
        if is_within(await self.run_read(target, lambda tree: tree.resolve_links(target)), source_entry.path):
            raise FileError("EINVAL", target, "cannot copy a path onto or into itself")
        entries = await self.collect_entries(source_entry.path)
        return await self.run_write(target, bind_result(result, self._prepare_copy(entries, target)))

    async def move_path[T](self, source: str, target: str, *, result: T) -> T:
        if self._get_drive(source) is self._get_drive(target):
            return await self.run_write(source, bind_result(result, lambda tree: tree.move_entry(source, target)))
        real_path = (await self.run_read(source, lambda tree: tree.get_removable_entry(source))).path
        entries = await self.collect_entries(real_path)
        await self.run_write(target, self._prepare_copy(entries, target), is_last=False)

        if not is_within(target, DRIVE_ROOT):
            set_redo_state(
                self.call, lambda: {"path": target, "entries": [_serialize_entry(entry) for entry in entries]}
            )
        elif not is_within(real_path, DRIVE_ROOT):
            set_redo_state(self.call, lambda: {"path": real_path, "entries": None})

        def remove_source(tree: Tree) -> None:
            current_entries = tree.collect_entries(real_path, lambda _: True, MAX_CONTENT_BYTES)
            if [(entry.path, entry.content) for entry in current_entries] != [
                (entry.path, entry.content) for entry in entries
            ]:
                raise FileError("EBUSY", source, "the source changed during the copy, so it was not removed")
            tree.remove_entry(real_path, recursive=True)

        return await self.run_write(source, bind_result(result, remove_source))

    async def redo_scratch_move(self, path: str, entries: list[Any] | None) -> None:
        """Reapply the scratch side of a move: write `entries` to `path`, or remove `path` if there are none."""
        if entries:
            tree_entries = [TreeEntry(*map(from_json, entry)) for entry in entries]
            await self.run_write(path, self._prepare_copy(tree_entries, path))
        else:
            with suppress(PathNotFoundError):
                await self.run_write(path, lambda tree: tree.remove_entry(path, recursive=True))

    def _prepare_copy(self, entries: list[TreeEntry], target: str) -> Callable[[Tree], None]:
        if not entries:
            raise FileError("EBUSY", target, "the source was removed during the copy")
        root_path = entries[0].path
        copies = [
            replace(entry, path=paths.make_absolute(posixpath.relpath(entry.path, root_path), target))
            for entry in entries
        ]
        for entry in copies:
            if self._get_drive(entry.path) is not self._get_drive(target):
                raise FileError("EXDEV", entry.path, "the path is on another file system; copy to it separately")
        return lambda tree: tree.write_entries(copies)

    def _get_drive(self, path: str) -> Drive:
        if self.mounts.drive_error and is_within(path, DRIVE_ROOT):
            raise PathNotFoundError(path, self.mounts.drive_error.reason)
        return next(drive for root, drive in reversed(self.mounts.drives.items()) if is_within(path, root))


def _serialize_entry(entry: TreeEntry) -> list[Any]:
    return [to_json(entry.path), to_json(entry.node), to_json(entry.content)]


def bind_result[T](result: T, function: Callable[[Tree], None]) -> Callable[[Tree], T]:
    def call_and_return(tree: Tree) -> T:
        function(tree)
        return result

    return call_and_return


@asynccontextmanager
async def open_file_system(call: CallContext) -> AsyncIterator[FileSystem]:
    redactor = call.services.redactor
    mounts = (call.run and call.run.mounts) or Mounts()
    if call.run:
        call.run.mounts = mounts
    async with mounts.lock:
        if not mounts.drives:
            await mounts.mount_drives(call)
        await redactor.refresh()
        yield FileSystem(call, mounts)
