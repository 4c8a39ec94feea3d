"""The database interface for features. A transaction is a synchronous function that takes a `Transaction`."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakValueDictionary

from sqlalchemy import URL, ColumnElement, Dialect, Table, func, select

from swarmlet.storage.statements import Row, Statement, prepare_statement
from swarmlet.supervisor import TaskSupervisor

IN_USE_LOCK = 3014
"""The PostgreSQL advisory lock that servers hold shared, and that maintenance commands acquire exclusively."""
TAKEOVER_SECONDS = 15.0
"""The default idle time after which PostgreSQL closes a server's session and releases its locks."""
ANY_WRITE_CHANNEL = "written"
"""Notified within 0.5 seconds of a change to any row, on any server."""
_MAX_CACHE_ENTRIES_PER_CHANNEL = 256

expects_concurrent_writes: ContextVar[bool] = ContextVar("expects_concurrent_writes", default=False)
"""Set by a task that was started together with others. On SQLite, its write waits to share a commit with theirs."""


type EmitEvent = Callable[[Transaction, Any, Any], None]


class Transaction:
    """Executes statements. As in SQLAlchemy, an insert or update sets the columns named in `values`."""

    def __init__(self, connection: Any, dialect: Dialect, emit_event: EmitEvent | None = None) -> None:
        self._connection = connection
        self._dialect = dialect
        self.emit_event = emit_event
        self.notify_channels: set[str] = set()
        self.after_commit_channels: set[str] = set()

    def run(self, statement: Statement, /, **values: Any) -> int:
        """Execute `statement` and return the number of changed rows."""
        prepared = prepare_statement(statement, tuple(values), self._dialect, is_query=False)
        row_count = int(self._connection.execute(prepared.sql, prepared.encode_parameters(values)).rowcount)
        if row_count:
            self.after_commit_channels.add(ANY_WRITE_CHANNEL)
        return row_count

    def all(self, statement: Statement, /, **values: Any) -> list[Row]:
        prepared = prepare_statement(statement, tuple(values), self._dialect, is_query=True)
        rows = self._connection.execute(prepared.sql, prepared.encode_parameters(values)).fetchall()
        if prepared.is_write and rows:
            self.after_commit_channels.add(ANY_WRITE_CHANNEL)
        return [prepared.decode_row(row) for row in rows]

    def first(self, statement: Statement, /, **values: Any) -> Row | None:
        rows = self.all(statement, **values)
        return rows[0] if rows else None

    def one(self, statement: Statement, /, **values: Any) -> Row:
        (row,) = self.all(statement, **values)
        return row

    def scalar(self, statement: Statement, /, **values: Any) -> Any:
        """Return the first column of the first row, or None."""
        row = self.first(statement, **values)
        return row and next(iter(row.values()))

    def count_rows(self, table: Table, *conditions: ColumnElement[bool]) -> int:
        return int(self.scalar(select(func.count().label("total")).select_from(table).where(*conditions)))

    def acquire_lock(self, name: str) -> None:
        """Block other writers that lock `name` until this transaction ends. A no-op on SQLite, which has one writer."""

    def notify(self, channel: str) -> None:
        """On commit, make every server clear its cache for `channel` and wake the channel's listeners."""
        self.notify_channels.add(channel)

    def notify_after_commit(self, channel: str) -> None:
        """Like `notify`, for frequent events on channels that have no cache.

        PostgreSQL serializes the commits of transactions that notify, so this notification is sent separately, after
        the commit.
        """
        self.after_commit_channels.add(channel)


type TransactionFunction[T] = Callable[[Transaction], T]


@dataclass(slots=True)
class DeferredCommit:
    """Lets the consecutive calls of one script share a commit.

    Its holder sees uncommitted data, so it must await `Database.flush_commit` before it passes on anything.
    """

    future: asyncio.Future[None] | None = None
    """The commit of the latest transaction that the holder wrote or read in. It is never replaced after a failure."""

    @property
    def error(self) -> BaseException | None:
        return self.future.exception() if self.future and self.future.done() else None

    def raise_if_failed(self) -> None:
        if self.future and self.future.done():
            self.future.result()  # Unlike `raise self.error`, repeating this does not extend the traceback.

    def call_when_committed(self, callback: Callable[[], None]) -> None:
        if self.future and not self.future.done():
            self.future.add_done_callback(lambda future: None if future.exception() else callback())
        elif not self.error:
            callback()


class Database(ABC):
    def __init__(self, url: URL) -> None:
        self.url = url
        self.supervisor = TaskSupervisor()
        """Shared by the whole server. It is created here because the database's services start first."""
        self.emit_event: EmitEvent | None = None
        """Receives each event that a write transaction emits, with its payload."""
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._caches: defaultdict[str, dict[Hashable, Any]] = defaultdict(dict)

    @abstractmethod
    async def start(self) -> None:
        """Return once this server receives the notifications of all later commits."""

    @property
    def is_listener_current(self) -> bool:
        """Whether all notifications older than 1 second have been received. If false, caches are bypassed."""
        return True

    def was_disconnected_since(self, since: float) -> bool:
        """Return whether the server was paused or disconnected after `since`, a `time.monotonic()` value."""
        return False

    @abstractmethod
    async def read[T](self, work: TransactionFunction[T]) -> T:
        """Read from one snapshot, off the event loop."""

    async def lookup[T](self, work: TransactionFunction[T]) -> T:
        """Like `read`, for work that only fetches a few rows by key."""
        return await self.read(work)

    def get_cache(self, channel: str) -> dict[Hashable, Any]:
        """Return the cache that is valid until `channel` is notified, or a new one if notifications may be late."""
        return self._caches[channel] if self.is_listener_current else {}

    async def lookup_cached[T](self, channel: str, key: Hashable, work: TransactionFunction[T]) -> T:
        """Like `lookup`, cached under `key` until `channel` is notified. Callers must not modify the result."""
        # A notification during the lookup discards this dictionary, so a stale value is never cached.
        cache = self.get_cache(channel)
        if (value := cache.get(key)) is None and (value := await self.lookup(work)) is not None:
            if len(cache) >= _MAX_CACHE_ENTRIES_PER_CHANNEL:
                del cache[next(iter(cache))]
            cache[key] = value
        return cast(T, value)

    @abstractmethod
    async def write[T](self, work: TransactionFunction[T]) -> T:
        """Run `work` atomically, and return once it is durable. `work` may be retried, and must be short."""

    async def write_deferred[T](self, work: TransactionFunction[T], commit: DeferredCommit) -> T:
        """Like `write`, but it may return before the commit. Until then, only deferred calls see the change."""
        return await self.write(work)

    async def lookup_deferred[T](self, work: TransactionFunction[T], commit: DeferredCommit) -> T:
        """Like `lookup`, but it sees the changes of `write_deferred`."""
        return await self.lookup(work)

    async def flush_commit(self, commit: DeferredCommit) -> None:
        """Return once all that the holder of `commit` has written or read is durable. Raise if any of it was lost."""
        commit.raise_if_failed()

    @abstractmethod
    async def close(self) -> None: ...

    @asynccontextmanager
    async def advisory_lock(self, name: str) -> AsyncIterator[None]:
        """Hold the lock `name` across several transactions.

        The database releases the lock if the server crashes or is paused for `takeover_seconds`. The holder is not
        notified, so its write must check that the data it read is unchanged.
        """
        async with self._locks.setdefault(name, asyncio.Lock()):
            yield

    async def is_lock_held(self, name: str) -> bool:
        """Return whether any server holds `advisory_lock(name)`."""
        lock = self._locks.get(name)
        return lock is not None and lock.locked()

    @contextmanager
    def listen(self, channel: str, event: asyncio.Event | None = None) -> Iterator[asyncio.Event]:
        """Yield an event that is set when `channel` is notified, and when a notification may have been lost.

        To wait for any of several channels, pass the same `event` for each.
        """
        event = event or asyncio.Event()
        listeners = self._listeners.setdefault(channel, set())
        listeners.add(event)
        try:
            yield event
        finally:
            listeners.remove(event)
            if not listeners:
                del self._listeners[channel]

    def _publish_all_channels(self) -> None:
        self._publish_channels([*self._caches, *self._listeners])

    def _publish_channels(self, channels: Iterable[str]) -> None:
        for channel in channels:
            self._caches.pop(channel, None)
            for event in self._listeners.get(channel, ()):
                event.set()
