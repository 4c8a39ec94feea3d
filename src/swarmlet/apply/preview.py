"""Shows a call the writes that precede it in an apply, before any of them is committed."""

from collections.abc import Sequence
from copy import copy

from swarmlet.core.context import run_and_roll_back
from swarmlet.core.services import Services
from swarmlet.scripts.runner import ScriptRunner
from swarmlet.scripts.types.service import GeneratedTypes
from swarmlet.storage.database import Database, Transaction, TransactionFunction


class _PreviewDatabase(Database):
    """Each transaction first repeats `pending_writes`, and is rolled back. Caches and advisory locks are private."""

    def __init__(self, database: Database, pending_writes: Sequence[TransactionFunction[object]]) -> None:
        super().__init__(database.url)
        self._database, self._pending_writes = database, pending_writes

    async def read[T](self, work: TransactionFunction[T]) -> T:
        return await (self.write(work) if self._pending_writes else self._database.read(work))

    async def lookup[T](self, work: TransactionFunction[T]) -> T:
        return await (self.write(work) if self._pending_writes else self._database.lookup(work))

    async def write[T](self, work: TransactionFunction[T]) -> T:
        def run_after_pending_writes(tx: Transaction) -> T:
            for write in self._pending_writes:
                write(tx)
            return work(tx)

        return await run_and_roll_back(self._database, run_after_pending_writes)

    async def start(self) -> None:
        """The underlying database is started and closed by the server."""

    async def close(self) -> None:
        """See `start`."""


def create_preview_services(services: Services, pending_writes: Sequence[TransactionFunction[object]]) -> Services:
    """Return `services` with a database that includes `pending_writes` and commits nothing."""
    preview = copy(services)
    preview.database = _PreviewDatabase(services.database, pending_writes)
    if pending_writes:
        preview.connection_catalogs = services.connection_catalogs.with_database(preview.database)
        preview.generated_types, preview.script_runner = GeneratedTypes(preview), ScriptRunner(preview)
    return preview
