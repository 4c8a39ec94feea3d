"""Jobs that each server runs at an interval, such as retention and recovery."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial, wraps
from itertools import batched

from sqlalchemy import ColumnElement, Table, bindparam, delete, select, tuple_

from swarmlet.core import clock
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.statements import Row

_DELETE_BATCH_SIZE = 200
SCAN_INTERVAL_SECONDS = 600
"""The interval of a job that calls `scan_and_delete_rows`."""

type JobFunction = Callable[[Services], Awaitable[object]]


@dataclass(frozen=True)
class PeriodicJob:
    run_once: JobFunction
    get_interval_seconds: Callable[[Settings], float] = lambda _: 60
    """Returns the delay between the end of one run and the start of the next."""
    runs_at_startup: bool = True
    """If false, the first run is one interval after start-up."""

    def start_loop(self, services: Services) -> AbstractAsyncContextManager[None]:
        """Run the job as a supervised service until the block exits. A failed run is retried after one interval."""
        interval_seconds = self.get_interval_seconds(services.settings)
        delay_before = 0 if self.runs_at_startup else interval_seconds
        delay_after = interval_seconds - delay_before

        async def run_loop() -> None:
            while True:
                await asyncio.sleep(delay_before)
                await self.run_once(services)
                await asyncio.sleep(delay_after)

        name = self.run_once.__name__
        return services.supervisor.supervise_service(name, run_loop, restart_delay_seconds=delay_after)


def periodic_job(
    get_interval_seconds: Callable[[Settings], float], *, runs_at_startup: bool = True
) -> Callable[[JobFunction], PeriodicJob]:
    return lambda run_once: PeriodicJob(run_once, get_interval_seconds, runs_at_startup)


def batch_job(process_batch: Callable[[Transaction, Settings], bool]) -> PeriodicJob:
    """Declare a job that runs every minute. Each run repeats the transaction `process_batch` until it returns false."""

    @wraps(process_batch)
    async def run_once(services: Services) -> None:
        while await services.database.write(lambda tx: process_batch(tx, services.settings)):
            pass

    return PeriodicJob(run_once)


def delete_batch(tx: Transaction, table: Table, condition: ColumnElement[bool]) -> bool:
    """Delete up to `_DELETE_BATCH_SIZE` rows that match `condition`. Return whether more may remain."""
    batch_keys = select(*table.primary_key).where(condition).limit(_DELETE_BATCH_SIZE)
    # `condition` is repeated because a concurrent writer may update a row after the subquery has selected it.
    return tx.run(delete(table).where(tuple_(*table.primary_key).in_(batch_keys), condition)) == _DELETE_BATCH_SIZE


async def scan_and_delete_rows(database: Database, table: Table, condition: ColumnElement[bool]) -> None:
    """Delete the rows that match a `condition` that no index covers.

    The scan is a read transaction. In a write transaction it would block SQLite's writer and the event loop.
    """
    has_key = (column == bindparam(column.name) for column in table.primary_key)
    # `condition` is repeated because a writer may update a row after the scan.
    statement = delete(table).where(*has_key, condition)

    def delete_rows(keys: Sequence[Row], tx: Transaction) -> None:
        for key in keys:
            tx.run(statement, **key)

    matching_keys = await database.read(lambda tx: tx.all(select(*table.primary_key).where(condition)))
    for batch in batched(matching_keys, _DELETE_BATCH_SIZE, strict=False):
        await database.write(partial(delete_rows, batch))


def get_history_cutoff(settings: Settings) -> str:
    return clock.get_past_timestamp(days=settings.history_days)
