"""The extensions that are loaded on this server, synchronized with the database."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from swarmlet.core.services import Services
from swarmlet.extensions import repository
from swarmlet.extensions.context import DraftState
from swarmlet.extensions.handlers import Handler, LoadedExtension, build_handlers, group_handlers_by_event
from swarmlet.extensions.runtime import ExtensionRuntime, ExtensionStoppedError, LoadError, Registration
from swarmlet.storage.database import Transaction
from swarmlet.storage.reloader import Reloader
from swarmlet.storage.statements import Row

logger = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.05


@dataclass(eq=False)
class HandlerSnapshot:
    """The handlers at one time. An event uses one snapshot throughout, so a version change skips no handler."""

    chains: dict[str, list[Handler]] = field(default_factory=dict)
    active_event_count: int = 0


class ExtensionRegistry:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.reloader = Reloader(services.database, repository.EXTENSIONS_CHANGED, self._load_extensions)
        self.snapshot = HandlerSnapshot()
        self._previous_snapshots: list[HandlerSnapshot] = []
        self._loaded: dict[str, LoadedExtension] = {}
        """Keyed by the extension's id, with a suffix for a shadow version."""
        self._staged_runtimes: dict[str, ExtensionRuntime] = {}
        """Keyed by the revision that they were loaded for."""
        self._background: set[asyncio.Task[object]] = set()

    def is_loaded(self, extension_id: str) -> bool:
        return extension_id in self._loaded

    def start_background_task(self, coroutine: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(coroutine)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    @asynccontextmanager
    async def stage_runtime(self, revision: str, runtime: ExtensionRuntime) -> AsyncIterator[None]:
        """Use the loaded `runtime` if the block commits `revision`. Otherwise, close it."""
        self._staged_runtimes[revision] = runtime
        try:
            yield
            await self.reloader.refresh(force=True)
        finally:
            if self._staged_runtimes.pop(revision, None):
                await runtime.aclose()

    async def _load_extensions(self) -> None:
        stored = await self._services.database.read(_list_active_extensions)
        previous, self._loaded, handlers = self._loaded, {}, []
        for row, version in stored:
            is_shadow_version = version["version"] != row["active_version"]
            key = row["id"] + (":shadow" if is_shadow_version else "")
            existing = previous.get(key)
            extension = (
                existing if existing and existing.revision == row["revision"] else self._create_extension(row, version)
            )
            extension.is_fail_closed = repository.is_fail_closed(row)
            self._loaded[key] = extension
            entries = row["shadow_handlers" if is_shadow_version else "handlers"]
            registrations = [Registration.model_construct(**entry) for entry in entries]
            extension_handlers = build_handlers(extension, registrations, row["priority"])
            handlers += [entry for entry in extension_handlers if entry.fails_closed or not extension.is_fail_closed]
        self._previous_snapshots = [
            entry for entry in (*self._previous_snapshots, self.snapshot) if entry.active_event_count
        ]
        self.snapshot = HandlerSnapshot(group_handlers_by_event(handlers))
        for key, old in previous.items():
            if old.id not in self._loaded:
                await old.runtime.aclose()
            elif self._loaded.get(key) is not old:
                self.start_background_task(_drain_and_close(old.runtime, self._previous_snapshots))

    async def aclose(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await asyncio.gather(*(extension.runtime.aclose() for extension in self._loaded.values()))

    def _create_extension(self, row: Row, version: Row) -> LoadedExtension:
        """A shadow version's process starts at its first event."""
        is_shadow_version = version["version"] != row["active_version"]
        runtime = None if is_shadow_version else self._staged_runtimes.pop(row["revision"], None)
        if runtime is None:
            runtime = ExtensionRuntime(self._services, version, self._services.cipher.decrypt(row["config"]))
            if not is_shadow_version:
                self.start_background_task(self._start_runtime(row, runtime))
        shadow = DraftState() if row["shadow"] or is_shadow_version else None
        return LoadedExtension(
            row["id"],
            row["name"],
            version["version"],
            runtime,
            row["revision"],
            shadow,
            is_shadow_version=is_shadow_version,
        )

    async def _start_runtime(self, row: Row, runtime: ExtensionRuntime) -> None:
        """Start `runtime`, and store its registrations if they differ from those in `row`."""
        try:
            await runtime.load_module()
        except ExtensionStoppedError:
            return
        except LoadError as error:
            logger.error("The extension %s failed to load, and is retried at its next event: %s", row["name"], error)
            return
        if (handlers := [registration.model_dump() for registration in runtime.registrations]) != row["handlers"]:
            await self._services.database.write(lambda tx: repository.update_handlers(tx, row, handlers))


def _list_active_extensions(tx: Transaction) -> list[tuple[Row, Row]]:
    return [
        (row, repository.get_version(tx, row, number))
        for row in repository.list_extensions(tx)
        if repository.is_active(row)
        for number in (row["active_version"], row["shadow_version"] if row["status"] == "enabled" else None)
        if number
    ]


async def _drain_and_close(runtime: ExtensionRuntime, snapshots: list[HandlerSnapshot]) -> None:
    try:
        for snapshot in snapshots:
            while snapshot.active_event_count:  # noqa: ASYNC110 - an Event would add overhead to every dispatch
                await asyncio.sleep(_DRAIN_POLL_SECONDS)
        await runtime.drain_requests()
    finally:
        await runtime.aclose()
