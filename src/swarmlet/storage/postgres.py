"""The PostgreSQL backend. Each transaction runs in a pool thread, and each thread has its own connection."""

import asyncio
import random
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import URL, bindparam, func, select
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from swarmlet.storage import notifications
from swarmlet.storage.database import ANY_WRITE_CHANNEL, IN_USE_LOCK, Database, Transaction, TransactionFunction
from swarmlet.storage.errors import (
    DatabaseUnavailableError,
    DatabaseUnreachableError,
    DiskFullError,
    StorageError,
    UnconfirmedWriteError,
)

_DIALECT = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]
_POOL_SIZE = 8
_MAX_CONFLICT_ATTEMPTS = 8
_RECONNECT_TIMEOUT_SECONDS = 5
"""How long transactions wait for PostgreSQL to restart. After that, they fail immediately until it is reachable."""
_LISTENER_START_TIMEOUT_SECONDS = 15
_RETRY_DELAY_SECONDS = 0.05
_WRITE_DEBOUNCE_SECONDS = 0.25
_FILE_EXTENSION_FUNCTIONS = "mdextend", "mdzeroextend"
"""When a disk quota is exceeded, PostgreSQL reports no specific error code, only the failing function."""
_CONFLICT_ERRORS = errors.DeadlockDetected, errors.SerializationFailure, errors.LockNotAvailable

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_IS_FREE = select(func.pg_try_advisory_xact_lock_shared(func.hashtextextended(bindparam("name"), 1)).label("free"))

# Without TCP keepalives, the locks of a machine that lost power would stay held for hours.
_SERVER_KEEPALIVE_SQL = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = 25000"
)
_CONNECTION_DEFAULTS: dict[str, Any] = {
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "connect_timeout": 10,
    "application_name": "swarmlet",
    "client_encoding": "UTF8",
}


def build_conninfo(url: URL) -> str:
    """Return the libpq connection string for `url`."""
    url_options = conninfo_to_dict(url.set(drivername="postgresql").render_as_string(hide_password=False))
    return make_conninfo("", **_CONNECTION_DEFAULTS | url_options)


class _PostgresTransaction(Transaction):
    def acquire_lock(self, name: str) -> None:
        self._connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [ascii(name)])


class PostgresDatabase(Database):
    """A paused server keeps its connections, so sessions that hold locks time out after `takeover_seconds`."""

    def __init__(self, url: URL, takeover_seconds: float) -> None:
        super().__init__(url)
        self._takeover_ms = round(takeover_seconds * 1000)
        self._unreachable_since: float | None = None
        self._loop = asyncio.get_running_loop()
        self._conninfo = build_conninfo(url)
        self._threads = ThreadPoolExecutor(_POOL_SIZE, "postgres")
        self._connections: dict[int, psycopg.Connection[Any]] = {}
        self._lock_session: psycopg.AsyncConnection[Any] | None = None
        self._write_broadcast_timer: asyncio.TimerHandle | None = None
        self._lock_session_mutex = asyncio.Lock()
        self._bus = notifications.NotificationBus(
            self._open_connection, self._publish_channels, self._publish_all_channels
        )
        self._background_services = AsyncExitStack()

    async def start(self) -> None:
        for name, run_service in (
            ("PostgreSQL listener", self._bus.run_connection_loop),
            ("PostgreSQL lock keepalive", self._run_lock_keepalive_loop),
        ):
            await self._background_services.enter_async_context(self.supervisor.supervise_service(name, run_service))
        try:
            await asyncio.wait_for(self._bus.connected_event.wait(), _LISTENER_START_TIMEOUT_SECONDS)
        except TimeoutError:
            raise StorageError(
                f"The database {self.url} delivers no notifications. It must have free connection slots, "
                "and a connection pooler must use session mode."
            ) from None

    @property
    def is_listener_current(self) -> bool:
        return self._bus.is_listener_current

    def was_disconnected_since(self, since: float) -> bool:
        return self._bus.was_disconnected_since(since)

    async def read[T](self, work: TransactionFunction[T]) -> T:
        return await self._run_with_retries(_BEGIN_READ, work)

    async def write[T](self, work: TransactionFunction[T]) -> T:
        return await self._run_with_retries(_BEGIN_WRITE, work)

    async def _run_with_retries[T](self, begin_sql: str, work: TransactionFunction[T]) -> T:
        conflict_count, unreachable_since = 0, 0.0
        while True:
            try:
                return await self._loop.run_in_executor(self._threads, self._run_transaction, begin_sql, work)
            except _CONFLICT_ERRORS as error:
                if (conflict_count := conflict_count + 1) == _MAX_CONFLICT_ATTEMPTS:
                    raise DatabaseUnavailableError("Another transaction holds a required database lock.") from error
            except DatabaseUnreachableError:
                unreachable_since = unreachable_since or self._unreachable_since or time.monotonic()
                if time.monotonic() - unreachable_since > _RECONNECT_TIMEOUT_SECONDS:
                    raise
            except (errors.OutOfMemory, errors.IoError) as error:
                raise DatabaseUnavailableError("The database is out of memory, or its disk failed.") from error
            except psycopg.Error as error:
                if isinstance(error, errors.DiskFull) or error.diag.source_function in _FILE_EXTENSION_FUNCTIONS:
                    raise DiskFullError from error
                raise
            await asyncio.sleep(random.uniform(0, 2 * _RETRY_DELAY_SECONDS))

    def _run_transaction[T](self, begin_sql: str, work: TransactionFunction[T]) -> T:
        connection = self._begin_transaction(begin_sql)
        self._unreachable_since = None
        tx = _PostgresTransaction(connection, _DIALECT, self.emit_event)
        try:
            value = work(tx)
            if tx.notify_channels:
                connection.execute(notifications.NOTIFY_SQL, [notifications.encode_notifications(tx.notify_channels)])
        except BaseException as error:
            if connection.closed and isinstance(error, psycopg.Error):
                raise DatabaseUnreachableError from error
            if begin_sql is _BEGIN_WRITE and isinstance(error, errors.ReadOnlySqlTransaction):
                connection.close()  # After a failover, the next connection may reach the new primary.
                raise DatabaseUnavailableError(
                    "The database is read-only: it is a standby, or low on disk space."
                ) from error
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        try:
            connection.commit()
        except psycopg.Error as error:
            if not connection.closed:
                raise
            raise (UnconfirmedWriteError if begin_sql is _BEGIN_WRITE else DatabaseUnreachableError) from error
        finally:
            # Published here because the caller may have been cancelled. An unconfirmed commit may have succeeded.
            if tx.notify_channels or tx.after_commit_channels:
                self._loop.call_soon_threadsafe(self._handle_commit, tx)
        return value

    def _begin_transaction(self, begin_sql: str) -> psycopg.Connection[Any]:
        thread_id = threading.get_ident()
        with suppress(KeyError, psycopg.Error):
            return self._connections[thread_id].execute(begin_sql).connection
        try:
            self._connections[thread_id] = connection = psycopg.connect(self._conninfo, autocommit=True)
            # Without `lock_timeout`, each waiting transaction of a paused server would acquire the lock and hold it.
            connection.execute(
                f"{_SERVER_KEEPALIVE_SQL}; SET idle_in_transaction_session_timeout = {self._takeover_ms}; "
                f"SET lock_timeout = {self._takeover_ms // 3}"
            )
            connection.execute(begin_sql)
        except psycopg.OperationalError as error:
            self._unreachable_since = self._unreachable_since or time.monotonic()
            raise DatabaseUnreachableError from error
        return connection

    def _handle_commit(self, tx: Transaction) -> None:
        self._publish_channels(tx.notify_channels | tx.after_commit_channels)
        if channels := tx.after_commit_channels - {ANY_WRITE_CHANNEL}:
            self._bus.broadcast_channels(channels)
        if ANY_WRITE_CHANNEL in tx.after_commit_channels and self._write_broadcast_timer is None:
            self._write_broadcast_timer = self._loop.call_later(_WRITE_DEBOUNCE_SECONDS, self._broadcast_writes)

    def _broadcast_writes(self) -> None:
        self._write_broadcast_timer = None
        self._bus.broadcast_channels({ANY_WRITE_CHANNEL})

    async def _open_connection(self, setup_sql: str = "") -> psycopg.AsyncConnection[Any]:
        connection = await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True)
        await connection.execute(f"{_SERVER_KEEPALIVE_SQL}; SELECT pg_advisory_lock_shared({IN_USE_LOCK}); {setup_sql}")
        return connection

    @asynccontextmanager
    async def advisory_lock(self, name: str) -> AsyncIterator[None]:
        # One session holds all of this server's locks, so it must poll instead of blocking.
        async with super().advisory_lock(name):
            try:
                while not await self._try_acquire_lock(name):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_DELAY_SECONDS)
                yield
            finally:
                await asyncio.shield(self._release_lock(name))

    async def is_lock_held(self, name: str) -> bool:
        return not await self.read(lambda tx: tx.scalar(_IS_FREE, name=ascii(name)))

    async def _try_acquire_lock(self, name: str) -> bool:
        with suppress(psycopg.OperationalError):
            return await self._call_lock_function("pg_try_advisory_lock", name)
        await self.read(lambda tx: None)  # Waits for a restarting database.
        try:
            async with self._lock_session_mutex:
                if self._lock_session is None or self._lock_session.closed:
                    self._lock_session = await self._open_connection(f"SET idle_session_timeout = {self._takeover_ms}")
            return await self._call_lock_function("pg_try_advisory_lock", name)
        except psycopg.OperationalError as error:
            raise DatabaseUnreachableError from error

    async def _run_lock_keepalive_loop(self) -> None:
        while True:
            await asyncio.sleep(self._takeover_ms / 5000)
            if self._lock_session:
                with suppress(psycopg.Error):
                    await self._lock_session.execute("SELECT")

    async def _release_lock(self, name: str) -> None:
        # A closed session has already released its locks.
        with suppress(psycopg.OperationalError):
            await self._call_lock_function("pg_advisory_unlock", name)

    async def _call_lock_function(self, function_name: str, name: str) -> bool:
        if self._lock_session is None:
            raise psycopg.OperationalError("The lock session is not open.")
        cursor = await self._lock_session.execute(f"SELECT {function_name}(hashtextextended(%s, 1))", [ascii(name)])
        return await cursor.fetchone() == (True,)

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        await self._background_services.aclose()
        for connection in self._connections.values():
            connection.close()
        if self._lock_session:
            await self._lock_session.close()
