"""Defers the journal entries that nothing outside a durable run depends on, so that they share a later commit."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable

from swarmlet.core.errors import SwarmError
from swarmlet.storage.database import Database, DeferredCommit, Transaction, TransactionFunction

FLUSH_INTERVAL_SECONDS = 0.02

type CommitFunction[T] = Callable[[TransactionFunction[T]], Awaitable[T]]


class JournalWriteBuffer:
    """Holds the entries of reads and of `swarmScript` steps, whose results are delivered before they are committed.

    They are committed with the run's next database write, or before its next external call, suspension or end. If a
    crash loses them, nothing persistent depends on them, and the next attempt repeats those calls. A run's nested
    scripts share its buffer. One batch commits at a time, so committed entries never depend on uncommitted ones.
    """

    def __init__(
        self, database: Database, check_fencing: TransactionFunction[None], on_failure: Callable[[Exception], None]
    ) -> None:
        self._database, self._check_fencing, self._on_failure = database, check_fencing, on_failure
        self._pending_writes: dict[Hashable, TransactionFunction[object]] = {}
        self._added_count = self._flushed_count = self._last_visible = 0
        self._timer: asyncio.TimerHandle | None = None
        self._commit_task: asyncio.Task[object] | None = None
        self._failure: Exception | None = None
        self.deferred_commit = DeferredCommit()
        """Lets the run's consecutive database writes share a commit. A flush also waits for that commit."""

    @property
    def has_visible_writes(self) -> bool:
        """Whether a read by the run could miss a buffered write."""
        return self._last_visible > self._flushed_count

    def add_write(self, key: Hashable, write: TransactionFunction[object], *, is_visible: bool = False) -> None:
        """Buffer `write`. It replaces a buffered write that has the same `key`."""
        self._pending_writes[key] = write
        self._added_count += 1
        if is_visible:
            self._last_visible = self._added_count
        self._start_timer()

    async def flush_writes(self) -> None:
        """Commit all writes added so far. After one failed commit, every flush raises that error."""
        await self._store_writes()
        try:
            await self._database.flush_commit(self.deferred_commit)
        except Exception as error:
            self._record_failure(error)
            raise

    async def share_commit[T](self, commit: CommitFunction[T], work: TransactionFunction[T]) -> T:
        """Return `commit(work)`, with the buffered writes stored in its transaction, after `work`."""
        if self._failure or self._get_running_commit() or not self._pending_writes:
            await self._store_writes()
            return await commit(work)
        task = self._start_commit(self._commit_batch(commit, work))
        try:
            await _wait_for_task(task)
        finally:  # `work` still runs after a cancellation, and a nested script's result must account for its write.
            await _wait_for_task(task)
        return task.result()

    async def _store_writes(self) -> None:
        target_count = self._added_count
        while self._flushed_count < target_count:
            if self._failure:
                raise self._failure
            await _wait_for_task(self._get_running_commit() or self._start_commit(self._flush_batch()))

    def _get_running_commit(self) -> asyncio.Task[object] | None:
        return None if self._commit_task is None or self._commit_task.done() else self._commit_task

    def _start_commit[T](self, coroutine: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """A commit has its own task, so that its outcome is known even if its caller is cancelled."""
        self._commit_task = task = asyncio.Task(coroutine, loop=asyncio.get_running_loop(), eager_start=True)
        return task

    async def _flush_batch(self) -> None:
        try:
            await self._commit_batch(self._database.write, lambda tx: None)
        except Exception as error:
            self._record_failure(error)

    async def _commit_batch[T](self, commit: CommitFunction[T], work: TransactionFunction[T]) -> T:
        writes, self._pending_writes, added_count = self._pending_writes, {}, self._added_count
        self._stop_timer()

        def store_batch(tx: Transaction) -> T:
            self.deferred_commit.raise_if_failed()
            result = work(tx)
            self._check_fencing(tx)
            for write in writes.values():
                write(tx)
            return result

        try:
            result = await commit(store_batch)
        except SwarmError:  # Raised in the transaction, which was rolled back.
            self._pending_writes = writes | self._pending_writes
            self._start_timer()
            raise
        except Exception as error:  # The batch may have been committed, so it cannot be retried.
            self._record_failure(error)
            raise
        self._flushed_count = added_count
        return result

    def _record_failure(self, error: Exception) -> None:
        self._failure = error
        self._on_failure(error)

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_INTERVAL_SECONDS, self._flush_on_timer)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _flush_on_timer(self) -> None:
        self._timer = None
        if self._get_running_commit():
            self._start_timer()
        elif not self._failure:
            self._start_commit(self._flush_batch())


async def _wait_for_task(task: asyncio.Task[object]) -> None:
    """Wait without raising the task's exception, and without cancelling it if the caller is cancelled."""
    if not task.done():
        await asyncio.wait([task])
