"""Opens a database by its URL, and migrates it to the latest schema."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from swarmlet.storage.database import IN_USE_LOCK, TAKEOVER_SECONDS, Database
from swarmlet.storage.errors import StorageError
from swarmlet.storage.sqlite import SqliteDatabase

_MIGRATION_LOCK = 3013
_MIN_POSTGRES_VERSION = 14
"""The first version with `idle_session_timeout`, which releases the locks of a paused server."""


def resolve_database_url(configured_url: str | None, data_directory: Path) -> URL:
    return parse_url(configured_url) if configured_url else build_sqlite_url(data_directory / "swarmlet.db")


def format_url(url: URL) -> str:
    """Format `url` for a message, without its password."""
    return str(url.database if url.drivername == "sqlite" else url.set(drivername="postgresql", query={}))


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return build_sqlite_url(Path(url.database))
    raise StorageError("The database must be given as postgresql://user@host/name or sqlite:///path.")


def build_sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path.resolve()))


@asynccontextmanager
async def open_database(url: URL, takeover_seconds: float = TAKEOVER_SECONDS) -> AsyncIterator[Database]:
    with ExitStack() as stack:
        create_database: Callable[[URL], Database]
        if url.drivername == "sqlite":
            conflict_message = f"Another server is using {format_url(url)}. Stop it, or use a different data directory."
            stack.enter_context(_lock_database_file(Path(str(url.database)), conflict_message))
            create_database = SqliteDatabase
        else:
            from swarmlet.storage.postgres import PostgresDatabase

            create_database = partial(PostgresDatabase, takeover_seconds=takeover_seconds)
        await asyncio.to_thread(migrate_database, url)
        database = create_database(url)
        try:
            await database.start()
            yield database
        finally:
            await database.close()


@contextmanager
def _lock_database_file(path: Path, conflict_message: str) -> Iterator[None]:
    try:
        path.touch(mode=0o600)
        lock = path.with_name(f"{path.name}.lock").open("w")
    except OSError as error:
        raise StorageError(f"Cannot open {path}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(conflict_message, code="database_in_use") from None
        yield


@contextmanager
def exclude_servers(url: URL) -> Iterator[None]:
    """Raise `database_in_use` if a server is using the database, and keep servers from starting within the block."""
    conflict_message = f"`swarmlet serve` or another command is using {format_url(url)}. Stop it first."
    if url.drivername == "sqlite":
        with _lock_database_file(Path(str(url.database)), conflict_message):
            yield
        return
    with open_transaction(url) as connection:
        connection.exec_driver_sql("SET idle_in_transaction_session_timeout = 0")
        if not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({IN_USE_LOCK})").scalar():
            raise StorageError(conflict_message, code="database_in_use")
        yield


@contextmanager
def open_transaction(url: URL) -> Iterator[Connection]:
    """Open a connection for maintenance.

    On SQLite the caller must execute BEGIN, which sqlite3 omits for reads and DDL.
    """
    try:
        with create_engine(url, poolclass=NullPool).connect() as connection:
            if url.drivername != "sqlite" and (connection.dialect.server_version_info or ()) < (_MIN_POSTGRES_VERSION,):
                raise StorageError(
                    f"The database {format_url(url)} must be on PostgreSQL {_MIN_POSTGRES_VERSION} or later."
                )
            yield connection
            connection.commit()
    except DBAPIError as error:
        raise StorageError(f"Cannot use the database {format_url(url)}: {error.orig}") from None


def migrate_database(url: URL) -> None:
    """Migrate the schema to the latest revision, in one transaction."""
    with open_transaction(url) as connection:
        if url.drivername == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # Wait for any maintenance command, and then for the migration of any other starting server.
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock_shared({IN_USE_LOCK})")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        upgrade_schema(connection, "head", source_url=url)


def list_revisions() -> list[str]:
    """Return all schema revisions, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_build_alembic_config()).walk_revisions()]


def _build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "swarmlet.storage:migrations")
    return config


def upgrade_schema(connection: Connection, revision: str, *, source_url: URL) -> None:
    config = _build_alembic_config()
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        message = f"The database {format_url(source_url)} was written by a newer Swarmlet. ({error})"
        raise StorageError(message, code="unknown_revision") from None
