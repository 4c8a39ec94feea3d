"""Copies a database into an empty SQLite or PostgreSQL database. A backup is a copy in a SQLite file."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from sqlalchemy import URL, Connection, MetaData, Row, Table, func, inspect, select
from sqlalchemy.exc import DBAPIError

from swarmlet.storage import engine
from swarmlet.storage.errors import StorageError

BATCH_SIZE = 200

ProgressCallback = Callable[[str, int, int], None]
"""Receives the name of the current step, the number of processed rows and the total number of rows."""


@dataclass
class _Digest:
    """An order-independent checksum of a table's rows."""

    row_count: int = 0
    hash_sum: int = 0

    def add_rows(self, rows: Sequence[Row[*tuple[Any, ...]]]) -> None:
        self.row_count += len(rows)
        for row in rows:
            # SQLite does not keep the sign of a zero.
            values = [value + 0.0 if isinstance(value, float) else value for value in row]
            self.hash_sum += int.from_bytes(hashlib.sha256(ascii(values).encode()).digest())


def create_backup(source: URL, file: Path, progress: ProgressCallback) -> int:
    """Create `file` atomically from a snapshot, while servers may keep writing. Return the number of rows."""
    if file.exists():
        raise StorageError(f"{file} already exists. Choose another name for the backup.", code="file_exists")
    try:
        with tempfile.TemporaryDirectory(prefix=f"{file.name}.", suffix=".partial", dir=file.parent) as directory:
            temporary_path = Path(directory, "backup")
            temporary_path.touch(mode=0o600)
            row_count = _copy_database(source, engine.build_sqlite_url(temporary_path), progress)
            temporary_path.rename(file)
        sync_directory(file.parent)
    except OSError as error:
        raise StorageError(f"Cannot write {file}: {error.strerror}.") from None
    return row_count


def restore_backup(file: Path, target: URL, progress: ProgressCallback) -> int:
    source = engine.build_sqlite_url(file)
    with _open_snapshot(source) as reader:
        if (integrity_result := reader.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
            raise StorageError(f"{file} is corrupt: {integrity_result}", code="corrupt_backup")
    with engine.exclude_servers(target):
        return _copy_database(source, target, progress)


def move_database(source: URL, target: URL, progress: ProgressCallback) -> int:
    """Copy `source` to `target` and leave `source` unchanged. No server may run, since its writes would be lost."""
    if source == target:
        raise StorageError(f"The source and the target are the same database: {engine.format_url(target)}.")
    require_data(source)
    with engine.exclude_servers(source), engine.exclude_servers(target):
        return _copy_database(source, target, progress)


def require_data(url: URL) -> None:
    with _open_snapshot(url):
        pass


def sync_directory(directory: Path) -> None:
    """Make the creation or rename of a file in `directory` durable."""
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
        os.fsync(descriptor)


@contextmanager
def _open_snapshot(url: URL) -> Iterator[Connection]:
    is_sqlite = url.drivername == "sqlite"
    if is_sqlite and not Path(str(url.database)).is_file():
        raise StorageError(f"There is no file {url.database}.", code="file_not_found")
    with engine.open_transaction(url) as connection:
        connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if _get_revision(connection) is None:
            raise StorageError(f"{engine.format_url(url)} contains no Swarmlet data.", code="empty_database")
        yield connection


def _get_revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _copy_database(source: URL, target: URL, progress: ProgressCallback) -> int:
    """Copy all rows in one transaction. The target gets the source's schema revision, which a server later migrates."""
    with _open_snapshot(source) as reader, engine.open_transaction(target) as writer:
        if target.drivername == "sqlite":
            writer.exec_driver_sql("BEGIN IMMEDIATE")
        if inspect(writer).get_table_names():
            raise StorageError(
                f"{engine.format_url(target)} is not empty. Use an empty database or data directory.",
                code="target_not_empty",
            )
        engine.upgrade_schema(writer, str(_get_revision(reader)), source_url=source)
        source_metadata, target_metadata = MetaData(), MetaData()
        target_metadata.reflect(writer, only=lambda name, _: name != "alembic_version")
        source_metadata.reflect(reader, only=lambda name, _: name in target_metadata.tables)
        if missing_tables := target_metadata.tables.keys() - source_metadata.tables.keys():
            raise StorageError(f"{engine.format_url(source)} lacks the table `{min(missing_tables)}`.")
        for table in reversed(target_metadata.sorted_tables):
            writer.execute(table.delete())  # A migration may have added rows.
        total_count = sum(
            reader.execute(select(func.count()).select_from(source_table)).scalar_one()
            for source_table in source_metadata.tables.values()
        )
        digests = {table: _Digest() for table in target_metadata.sorted_tables}
        for table, digest in digests.items():
            try:
                for rows in _iter_batches(reader, source_metadata.tables[table.name]):
                    writer.execute(table.insert(), [row._asdict() for row in rows])
                    digest.add_rows(rows)
                    progress("Copying", sum(table_digest.row_count for table_digest in digests.values()), total_count)
            except DBAPIError as error:
                raise StorageError(
                    f"Cannot copy the table `{table.name}`, so no data was copied: {error.orig}"
                ) from None
            _advance_sequence(writer, table)
        _verify_copy(writer, digests, lambda done_count: progress("Checking", done_count, total_count))
        return total_count


def _verify_copy(connection: Connection, digests: dict[Table, _Digest], progress: Callable[[int], None]) -> None:
    done_count = 0
    for table, expected in digests.items():
        actual = _Digest()
        for rows in _iter_batches(connection, table):
            actual.add_rows(rows)
            progress(done_count := done_count + len(rows))
        if actual != expected:
            raise StorageError(
                f"The copy of the table `{table.name}` differs from its source, so the copy was rolled back."
            )


def _iter_batches(connection: Connection, table: Table) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    query = select(*sorted(table.c, key=lambda column: column.name))
    with connection.execute(query, execution_options={"yield_per": BATCH_SIZE}) as result:
        yield from result.partitions()


def _advance_sequence(connection: Connection, table: Table) -> None:
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), func.max(column))))
