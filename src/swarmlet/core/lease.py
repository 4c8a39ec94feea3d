"""The advisory lock that marks a server as alive.

A server stores its lease id on the work that it owns: outbox rows, open script runs and durable attempts. The database
releases the lock when the server exits or stops responding, and any other server may then take over that work.
"""

import asyncio
import logging
import uuid
from collections.abc import Iterable

from swarmlet.storage.database import Database

logger = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 2.0
"""How often a server checks its own lease, and looks for work whose lease has expired."""


class ServerLease:
    def __init__(self, database: Database) -> None:
        self.id = f"server:{uuid.uuid4()}"
        self._database = database
        self._held_event, self._lost_event = asyncio.Event(), asyncio.Event()

    async def run_renewal_loop(self) -> None:
        """Hold the lock until cancelled, and acquire it again whenever the database has released it."""
        while True:
            async with self._database.advisory_lock(self.id):
                self._lost_event = asyncio.Event()
                self._held_event.set()
                try:
                    while await self._database.is_lock_held(self.id):  # noqa: ASYNC110
                        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
                finally:
                    self._held_event.clear()
                    self._lost_event.set()
            logger.warning("The database released the lease %s. Acquiring it again.", self.id)

    async def wait_until_held(self) -> asyncio.Event:
        """Return an event that is set when the lease is next lost."""
        await self._held_event.wait()
        return self._lost_event

    async def find_expired_leases(self, lease_ids: Iterable[str]) -> set[str]:
        """Return those of `lease_ids` that no server holds. This server's own id is never included."""
        return {lease_id for lease_id in set(lease_ids) - {self.id} if not await self._database.is_lock_held(lease_id)}
