"""The transactional outbox: work is stored as a row in the transaction that causes it, and runs after the commit.

A row is free, held by one server, or blocked by an earlier row with the same ordering key (the column `lane`).
"""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, Table, bindparam, delete, insert, select, text, update

from swarmlet.core import clock, lease
from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.hooks import BlockedError, GuardFailedError
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata
from swarmlet.storage.statements import Row
from swarmlet.supervisor import is_task_cancelling

logger = logging.getLogger(__name__)

_MAX_POLL_INTERVAL_MS = 5_000
_MAX_BACKOFF_MS = 600_000
_MAX_GUARD_BACKOFF_MS = 30_000
_DEFAULT_CONCURRENCY = 64

_BLOCKED = ""
"""The `held_by` value of a row that waits for an earlier row with its ordering key. Claims skip such rows."""
_IS_FREE = text("held_by IS NULL")
_IS_HELD = text("held_by <> ''")
_HAS_ORDERING_KEY = text("lane IS NOT NULL")

outbox_table = Table(
    "outbox",
    metadata,
    create_sequence_column(),
    Column("kind", String, nullable=False),
    Column("payload", Json, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("lane", String),
    Column("held_by", String),
    Index(None, "kind", "due_at", "seq", sqlite_where=_IS_FREE, postgresql_where=_IS_FREE),
    Index(None, "held_by", sqlite_where=_IS_HELD, postgresql_where=_IS_HELD),
    Index(None, "lane", "seq", sqlite_where=_HAS_ORDERING_KEY, postgresql_where=_HAS_ORDERING_KEY),
)
_c = outbox_table.c
_INSERT_ROW = insert(outbox_table)
_SELECT_FIRST_ORDERED = select(_c.seq).where(_c.lane == bindparam("ordering_key")).order_by(_c.seq).limit(1)
_UNBLOCK_NEXT = (
    update(outbox_table)
    .where(_c.seq == _SELECT_FIRST_ORDERED.scalar_subquery(), _c.held_by == _BLOCKED)
    .returning(_c.kind)
)
_IS_FREE_OF_KIND = (_IS_FREE, _c.kind == bindparam("of_kind"))
_SELECT_DUE = (
    select(_c.seq)
    .where(*_IS_FREE_OF_KIND, _c.due_at <= bindparam("now"))
    .order_by(_c.due_at, _c.seq)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True)
    .cte()
)
_CLAIM_DUE = update(outbox_table).where(_c.seq.in_(select(_SELECT_DUE.c.seq))).returning(outbox_table)
_SELECT_NEXT_DUE = select(_c.due_at).where(*_IS_FREE_OF_KIND).order_by(_c.due_at).limit(1)
_IS_STILL_HELD = (_c.seq == bindparam("row"), _c.held_by == bindparam("holder"))
_DELETE_HELD = delete(outbox_table).where(*_IS_STILL_HELD)
_UPDATE_HELD = update(outbox_table).where(*_IS_STILL_HELD)
_SELECT_HOLDERS = select(_c.held_by).where(_IS_HELD).distinct()
_RELEASE_HELD = update(outbox_table).where(_IS_HELD, _c.held_by == bindparam("holder")).returning(_c.kind)


def _get_channel(kind: str) -> str:
    return f"outbox:{kind}"


def _insert_row(tx: Transaction, kind: str, payload: Any, ordering_key: str | None, due_at: int) -> None:
    held_by = None
    if ordering_key is not None:
        tx.acquire_lock(f"lane:{ordering_key}")
        held_by = _BLOCKED if tx.first(_SELECT_FIRST_ORDERED, ordering_key=ordering_key) else None
    tx.run(_INSERT_ROW, kind=kind, payload=payload, attempts=0, due_at=due_at, lane=ordering_key, held_by=held_by)
    if held_by is None:
        tx.notify_after_commit(_get_channel(kind))


def enqueue_row(tx: Transaction, kind: str, payload: Any, *, ordering_key: str | None = None) -> None:
    """Like `OutboxHandler.enqueue`, for a module that the handler's module imports."""
    _insert_row(tx, kind, payload, ordering_key, clock.now_ms())


def _unblock_next_row(tx: Transaction, ordering_key: str) -> None:
    tx.acquire_lock(f"lane:{ordering_key}")
    if kind := tx.scalar(_UNBLOCK_NEXT, ordering_key=ordering_key, held_by=None):
        tx.notify_after_commit(_get_channel(kind))


def _claim_rows(tx: Transaction, kind: str, holder: str, limit: int) -> list[Row]:
    rows = tx.all(_CLAIM_DUE, of_kind=kind, now=clock.now_ms(), limit=limit, held_by=holder)
    return sorted(rows, key=lambda row: row["seq"])


def _get_next_due_time(tx: Transaction, kind: str) -> int | None:
    due_at: int | None = tx.scalar(_SELECT_NEXT_DUE, of_kind=kind)
    return due_at


def _delete_row(tx: Transaction, row: Row) -> bool:
    """Return false if another holder has taken over the row."""
    return tx.run(_DELETE_HELD, row=row["seq"], holder=row["held_by"]) > 0


def _postpone_row(tx: Transaction, row: Row, due_at: int) -> None:
    tx.run(_UPDATE_HELD, row=row["seq"], holder=row["held_by"], held_by=None, attempts=row["attempts"], due_at=due_at)


def _clear_ordering_key(tx: Transaction, row: Row) -> None:
    tx.run(_UPDATE_HELD, row=row["seq"], holder=row["held_by"], lane=None)


def _list_holders(tx: Transaction) -> list[str]:
    return [row["held_by"] for row in tx.all(_SELECT_HOLDERS)]


def _release_rows(tx: Transaction, holder: str) -> None:
    for row in tx.all(_RELEASE_HELD, holder=holder, held_by=None):
        tx.notify_after_commit(_get_channel(row["kind"]))


PrepareFunction = Callable[[Services, Any], Awaitable[TransactionFunction[object] | None]]


class RetryLaterError(Exception):
    """Retry the row at `at_ms`, keeping its position among the rows with its ordering key."""

    def __init__(self, at_ms: int) -> None:
        super().__init__(at_ms)
        self.at_ms = at_ms


class NonRetryableError(Exception):
    """The row can never succeed. It is deleted, and the error is logged. Other errors are retried with backoff."""


@dataclass(frozen=True)
class OutboxHandler:
    kind: str
    """Stored in rows, so it must not change."""
    prepare: PrepareFunction
    """Runs at least once, outside any transaction. The transaction function that it returns commits exactly once."""
    concurrency: int
    """The maximum number of rows of this kind that one server processes concurrently."""

    def enqueue(
        self, tx: Transaction, payload: Any, *, ordering_key: str | None = None, at_ms: int | None = None
    ) -> None:
        """Insert a row that is due at `at_ms`, or immediately.

        Rows with the same `ordering_key` run one at a time in insertion order, across all kinds. A delayed row blocks
        later ones.
        """
        _insert_row(tx, self.kind, payload, ordering_key, clock.now_ms() if at_ms is None else at_ms)

    def wake_consumers(self, tx: Transaction) -> None:
        """Make each server look for due rows of this kind after the commit."""
        tx.notify_after_commit(_get_channel(self.kind))


def outbox_handler(kind: str, *, concurrency: int = _DEFAULT_CONCURRENCY) -> Callable[[PrepareFunction], OutboxHandler]:
    return lambda prepare: OutboxHandler(kind, prepare, concurrency)


async def run_outbox_worker(handlers: Iterable[OutboxHandler], services: Services) -> None:
    """Process outbox rows until cancelled. If the server loses its lease, cancel the rows in progress and raise.

    Each call claims rows under a new holder name, so the rows that an earlier call left behind are released.
    """
    lease_lost = await services.lease.wait_until_held()
    holder = f"{services.lease.id}/{uuid.uuid4()}"
    async with asyncio.TaskGroup() as tasks:
        for handler in handlers:
            tasks.create_task(_OutboxConsumer(handler, services, holder, tasks).run())
        while not lease_lost.is_set():
            await _release_orphaned_rows(services, holder)
            with suppress(TimeoutError):
                await asyncio.wait_for(lease_lost.wait(), lease.CHECK_INTERVAL_SECONDS)
        raise DatabaseUnavailableError("This server lost its lease, so other servers may have claimed its outbox rows.")


async def _release_orphaned_rows(services: Services, current_holder: str) -> None:
    for holder in set(await services.database.lookup(_list_holders)) - {current_holder}:
        lease_id = holder.partition("/")[0]
        if lease_id == services.lease.id or await services.lease.find_expired_leases([lease_id]):
            await services.database.write(partial(_release_rows, holder=holder))


@dataclass(slots=True)
class _Attempt:
    row: Row
    work: TransactionFunction[object] | None = None
    retry_at_ms: int | None = None
    clears_ordering_key: bool = False
    """A guard may fail on this row indefinitely, which must not block later rows."""

    def record_failure(self, error: BaseException) -> None:
        self.work = None
        if isinstance(error, RetryLaterError):
            self.retry_at_ms = error.at_ms
        elif isinstance(error, BlockedError):
            logger.info("An outbox row of kind %s was blocked by an extension: %s", self.row["kind"], error)
        elif isinstance(error, NonRetryableError):
            logger.error("An outbox row of kind %s was discarded: %s", self.row["kind"], error)
        elif isinstance(error, GuardFailedError):
            logger.warning("An outbox row of kind %s will be retried: %s", self.row["kind"], error)
            self.clears_ordering_key = True
            self._schedule_retry(_MAX_GUARD_BACKOFF_MS)
        else:
            logger.error("An outbox row of kind %s failed and will be retried", self.row["kind"], exc_info=error)
            self._schedule_retry(_MAX_BACKOFF_MS)

    def _schedule_retry(self, max_backoff_ms: int) -> None:
        self.retry_at_ms = clock.now_ms() + round(compute_backoff_delay(self.row["attempts"], 250, max_backoff_ms))
        self.row["attempts"] += 1


class _OutboxConsumer:
    """Processes the rows of one kind. One transaction records all finished attempts and claims the next rows."""

    def __init__(self, handler: OutboxHandler, services: Services, holder: str, tasks: asyncio.TaskGroup) -> None:
        self._handler, self._services, self._holder, self._tasks = handler, services, holder, tasks
        self._free_slots = handler.concurrency
        self._finished_attempts: list[_Attempt] = []

    async def run(self) -> None:
        with self._services.database.listen(_get_channel(self._handler.kind)) as self._wake_event:
            while True:
                self._wake_event.clear()
                finished, self._finished_attempts = self._finished_attempts, []
                self._free_slots += len(finished)
                wait_ms = _MAX_POLL_INTERVAL_MS
                if self._free_slots and (due_at := await self._commit_and_claim(finished)) is not None:
                    wait_ms = min(wait_ms, due_at - clock.now_ms())
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_ms / 1000):
                        await self._wake_event.wait()

    async def _commit_and_claim(self, finished: list[_Attempt]) -> int | None:
        """Record `finished` and start due rows.

        Return the next due time, or None if there is no row or no free slot.
        """
        kind, has_recorded = self._handler.kind, False

        def record_and_claim(tx: Transaction) -> tuple[list[Row], int | None]:
            nonlocal has_recorded
            self._record_attempts(tx, finished)
            has_recorded = True
            rows = _claim_rows(tx, kind, self._holder, self._free_slots)
            return rows, _get_next_due_time(tx, kind) if len(rows) < self._free_slots else None

        try:
            rows, due_at = await self._services.database.write(record_and_claim)
        except Exception:
            if has_recorded or not finished:
                raise  # The claim may have been committed, so the worker must restart under a new holder name.
            for attempt in finished:
                await self._commit_single_attempt(attempt)
            return await self._commit_and_claim([])
        self._free_slots -= len(rows)
        for row in rows:
            self._tasks.create_task(self._run_attempt(_Attempt(row)))
        return due_at

    async def _run_attempt(self, attempt: _Attempt) -> None:
        try:
            attempt.work = await self._handler.prepare(self._services, attempt.row["payload"])
        except (Exception, asyncio.CancelledError) as error:
            if is_task_cancelling():
                raise
            attempt.record_failure(error)
        self._finished_attempts.append(attempt)
        self._wake_event.set()

    async def _commit_single_attempt(self, attempt: _Attempt) -> None:
        try:
            await self._services.database.write(lambda tx: self._record_attempts(tx, [attempt]))
        except Exception as error:
            attempt.record_failure(error)
            await self._services.database.write(lambda tx: self._record_attempts(tx, [attempt]))

    def _record_attempts(self, tx: Transaction, finished: list[_Attempt]) -> None:
        ordering_keys = set()
        for attempt in finished:
            if attempt.retry_at_ms is not None:
                if attempt.clears_ordering_key:
                    _clear_ordering_key(tx, attempt.row)
                    ordering_keys.add(attempt.row["lane"])
                _postpone_row(tx, attempt.row, attempt.retry_at_ms)
            elif _delete_row(tx, attempt.row):
                ordering_keys.add(attempt.row["lane"])
                if attempt.work:
                    attempt.work(tx)
        # Ordering keys are locked last and in sorted order, to avoid deadlocks with transactions that enqueue.
        for ordering_key in sorted(ordering_keys - {None}):
            _unblock_next_row(tx, ordering_key)
