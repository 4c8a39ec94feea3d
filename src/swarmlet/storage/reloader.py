"""Keeps in-memory state that is derived from the database up to date."""

import asyncio
from collections.abc import Awaitable, Callable

from swarmlet.storage.database import Database


class Reloader:
    """Calls `load`, one call at a time, whenever the database has invalidated the cache of `channel`."""

    def __init__(self, database: Database, channel: str, load: Callable[[], Awaitable[None]]) -> None:
        self._database, self._channel, self._load = database, channel, load
        self._loaded_cache: object = None
        """The channel's cache when the last successful `load` started. A notification replaces that object."""
        self._lock = asyncio.Lock()

    @property
    def is_current(self) -> bool:
        return self._loaded_cache is self._database.get_cache(self._channel)

    async def refresh(self, *, force: bool = False) -> None:
        """Return once the state includes every notified change. With `force`, load even without a notification."""
        if force or not self.is_current:
            # The load may cancel its own caller, such as a handler of an extension that has been disabled.
            await asyncio.shield(self._reload(force=force))

    async def run_reload_loop(self) -> None:
        """Load after each notification, for readers that cannot await `refresh`."""
        with self._database.listen(self._channel) as changed:
            while True:
                changed.clear()
                await self._reload()
                await changed.wait()

    async def _reload(self, *, force: bool = False) -> None:
        async with self._lock:
            if force or not self.is_current:
                self._loaded_cache, cache = None, self._database.get_cache(self._channel)
                await self._load()
                self._loaded_cache = cache
