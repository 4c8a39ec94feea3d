"""The SQLite backend: WAL mode, with one writer and group commit.

Writes and lookups run on the event loop. They take microseconds, which is less than a switch to a thread that has to
acquire the GIL for each statement. Reads of unknown size, the writes of large requests and slow commits run in threads.
"""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from sqlalchemy import URL
from sqlalchemy.dialects import sqlite

from swarmlet.storage.database import (
    Database,
    DeferredCommit,
    Transaction,
    TransactionFunction,
    expects_concurrent_writes,
)
from swarmlet.storage.errors import DatabaseUnavailableError, DiskFullError, UnconfirmedWriteError
from swarmlet.storage.large_payloads import has_large_writes

_DIALECT = sqlite.dialect()
_READER_COUNT = 4
_WAL_PREALLOCATION_BYTES = 6 << 20
"""The size of the page cache plus the WAL size at which SQLite checkpoints and reuses the file."""
_FAST_COMMIT_SECONDS = 0.0005
"""While the mean commit time is below this, a single write commits on the event loop."""
_MAX_DEFERRAL_SECONDS = 0.02
"""The longest that a deferred write waits for its commit to start. Any other write starts it sooner."""


@dataclass(slots=True)
class _PendingWrite:
    work: TransactionFunction[Any]
    future: asyncio.Future[Any]
    is_large: bool
    value: Any = None
    error: Exception | None = None


@dataclass(slots=True)
class _OpenTransaction:
    """Holds deferred writes. The next group of writes continues it."""

    tx: Transaction
    committed: asyncio.Future[None]
    timer: asyncio.TimerHandle


class SqliteDatabase(Database):
    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._loop = asyncio.get_running_loop()
        self._writer = self._open_connection("synchronous = FULL", "fullfsync = ON", "journal_size_limit = 67108864")
        self._lookups = self._open_connection("query_only = ON")
        self._readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for _ in range(_READER_COUNT):
            self._readers.put(self._open_connection("query_only = ON"))
        self._read_threads = ThreadPoolExecutor(_READER_COUNT, "sqlite-read")
        self._commit_thread = ThreadPoolExecutor(1, "sqlite-commit")
        self._pending_writes: list[_PendingWrite] = []
        self._writer_task: asyncio.Task[None] | None = None
        self._open_transaction: _OpenTransaction | None = None
        self._commit_seconds = self._committed_at = 0.0
        self._was_single_write = False
        """Whether the last group contained only one small write."""

    def _open_connection(self, *pragmas: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            str(self.url.database), isolation_level=None, check_same_thread=False, cached_statements=512
        )
        for pragma in ("journal_mode = WAL", "foreign_keys = ON", *pragmas):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    async def start(self) -> None:
        """Only this server writes to the file, so there are no notifications to wait for."""
        self._preallocate_wal()

    def _preallocate_wal(self) -> None:
        """Grow the WAL file with a rolled-back write, because a commit that extends it also syncs file metadata."""
        try:
            self._writer.executescript(
                f"BEGIN; CREATE TABLE wal_padding AS SELECT zeroblob({_WAL_PREALLOCATION_BYTES})"
            )
        except sqlite3.OperationalError:
            pass  # A full disk must not prevent start-up.
        finally:
            self._writer.rollback()

    async def read[T](self, work: TransactionFunction[T]) -> T:
        return await self._loop.run_in_executor(self._read_threads, self._read_in_thread, work)

    def _read_in_thread[T](self, work: TransactionFunction[T]) -> T:
        connection = self._readers.get()
        try:
            return _run_in_snapshot(connection, work)
        except sqlite3.OperationalError as error:
            raise _translate_error(error) from error
        finally:
            self._readers.put(connection)

    async def lookup[T](self, work: TransactionFunction[T]) -> T:
        try:
            if self._writer_task or self._open_transaction:
                return _run_in_snapshot(self._lookups, work)
            # No write is in progress, and only the writer's page cache stays valid across commits.
            return work(Transaction(self._writer, _DIALECT))
        except sqlite3.OperationalError as error:
            raise _translate_error(error) from error

    async def write[T](self, work: TransactionFunction[T]) -> T:
        try:
            if not (self._writer_task or self._open_transaction or has_large_writes.get()) and self._is_idle():
                return self._write_inline(work)
            future: asyncio.Future[T] = self._loop.create_future()
            self._pending_writes.append(_PendingWrite(work, future, has_large_writes.get()))
            self._start_writer()
            return await future
        except sqlite3.OperationalError as error:
            raise _translate_error(error) from error

    async def write_deferred[T](self, work: TransactionFunction[T], commit: DeferredCommit) -> T:
        def run_unless_failed(tx: Transaction) -> T:
            commit.raise_if_failed()
            return work(tx)

        if self._writer_task or has_large_writes.get():
            return await self.write(run_unless_failed)
        value = self._run_uncommitted(partial(self._run_in_savepoint, work), commit)
        if self._open_transaction and self._open_transaction.tx.notify_channels:
            await self.flush_commit(commit)  # The commit invalidates caches that the next call may read.
        return value

    async def lookup_deferred[T](self, work: TransactionFunction[T], commit: DeferredCommit) -> T:
        if self._writer_task or not self._open_transaction:
            await self.flush_commit(commit)
            return await self.lookup(work)
        return self._run_uncommitted(work, commit)

    async def flush_commit(self, commit: DeferredCommit) -> None:
        if commit.future and not commit.future.done():
            self._start_writer()
            await asyncio.shield(commit.future)
        commit.raise_if_failed()

    def _run_uncommitted[T](self, work: TransactionFunction[T], commit: DeferredCommit) -> T:
        commit.raise_if_failed()
        try:
            self._open_transaction = self._open_transaction or _OpenTransaction(
                self._begin_transaction(),
                self._loop.create_future(),
                self._loop.call_later(_MAX_DEFERRAL_SECONDS, self._start_writer),
            )
            commit.future = self._open_transaction.committed
            return work(self._open_transaction.tx)
        except Exception as error:
            if not self._writer.in_transaction:
                self._end_open_transaction(error)
            if isinstance(error, sqlite3.OperationalError):
                raise _translate_error(error) from error
            raise

    def _end_open_transaction(self, error: Exception | None) -> None:
        if opened := self._open_transaction:
            self._open_transaction = None
            opened.timer.cancel()
            if error:
                opened.committed.set_exception(_translate_error(error))
            else:
                opened.committed.set_result(None)

    def _start_writer(self) -> None:
        self._writer_task = self._writer_task or self._loop.create_task(self._write_groups())

    def _is_idle(self) -> bool:
        """Return whether commits are fast, and too infrequent for a second write to share this one."""
        if expects_concurrent_writes.get():
            return False
        return self._commit_seconds < min(_FAST_COMMIT_SECONDS, (time.perf_counter() - self._committed_at) / 2)

    def _write_inline[T](self, work: TransactionFunction[T]) -> T:
        tx = self._begin_transaction()
        try:
            value = work(tx)
            self._commit_transaction()
        except BaseException:
            self._writer.rollback()
            raise
        self._publish_channels(tx.notify_channels | tx.after_commit_channels)
        return value

    async def _write_groups(self) -> None:
        while self._pending_writes or self._open_transaction:
            group = [write for write in self._pending_writes if not write.future.cancelled()]
            self._pending_writes = []
            try:
                await self._write_group(group)
                self._end_open_transaction(None)
            except Exception as error:
                self._writer.rollback()
                self._end_open_transaction(error)
                for write in group:
                    write.error = error  # A write's own error may depend on an earlier write that is now lost.
            for write in group:
                if write.future.cancelled():
                    continue
                if write.error:
                    write.future.set_exception(write.error)
                else:
                    write.future.set_result(write.value)
        self._writer_task = None

    async def _write_group(self, group: list[_PendingWrite]) -> None:
        tx = self._open_transaction.tx if self._open_transaction else self._begin_transaction()
        for write in group:
            try:
                write.value = (
                    await self._loop.run_in_executor(self._commit_thread, self._run_in_savepoint, write.work, tx)
                    if write.is_large
                    else self._run_in_savepoint(write.work, tx)
                )
            except Exception as error:
                if not self._writer.in_transaction:
                    raise
                write.error = error
        was_single_write, self._was_single_write = self._was_single_write, len(group) == 1 and not group[0].is_large
        if was_single_write and self._was_single_write and self._commit_seconds < _FAST_COMMIT_SECONDS:
            self._commit_transaction()
        else:
            await self._loop.run_in_executor(self._commit_thread, self._commit_transaction)
        self._publish_channels(tx.notify_channels | tx.after_commit_channels)

    def _begin_transaction(self) -> Transaction:
        self._writer.execute("BEGIN IMMEDIATE")
        return Transaction(self._writer, _DIALECT, self.emit_event)

    def _run_in_savepoint[T](self, work: TransactionFunction[T], tx: Transaction) -> T:
        self._writer.execute("SAVEPOINT write")
        try:
            value = work(tx)
        except Exception:
            if self._writer.in_transaction:  # A full disk rolls back the whole transaction.
                self._writer.execute("ROLLBACK TO write")
                self._writer.execute("RELEASE write")
            raise
        self._writer.execute("RELEASE write")
        return value

    def _commit_transaction(self) -> None:
        started_at = time.perf_counter()
        self._writer.commit()
        self._committed_at = time.perf_counter()
        # The cap keeps an occasional checkpoint from distorting the moving average.
        seconds = min(self._committed_at - started_at, 2 * _FAST_COMMIT_SECONDS)
        self._commit_seconds += (seconds - self._commit_seconds) / 16

    async def close(self) -> None:
        if self._open_transaction:
            self._start_writer()
        if self._writer_task:
            await self._writer_task
        await asyncio.to_thread(self._read_threads.shutdown)
        self._commit_thread.shutdown()
        while not self._readers.empty():
            self._readers.get().close()
        self._lookups.close()
        self._writer.close()


def _run_in_snapshot[T](connection: sqlite3.Connection, work: TransactionFunction[T]) -> T:
    connection.execute("BEGIN")
    try:
        return work(Transaction(connection, _DIALECT))
    finally:
        connection.rollback()


def _translate_error(error: Exception) -> Exception:
    """Return the `DatabaseUnavailableError` that corresponds to `error`, or else `error` itself."""
    code = getattr(error, "sqlite_errorcode", 0)
    # SQLITE_FULL means only ENOSPC. A disk quota or a file size limit is reported as a write error.
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE):
        return DiskFullError()
    if code == sqlite3.SQLITE_IOERR_FSYNC:
        return UnconfirmedWriteError()
    if code & 0xFF == sqlite3.SQLITE_BUSY:
        return DatabaseUnavailableError("Another program has locked the database's file.")
    if code & 0xFF in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        return DatabaseUnavailableError("The database's file cannot be read or written.")
    return error
