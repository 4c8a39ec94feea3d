import math
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Boolean, Float, Integer, LargeBinary, insert, inspect, select, text

from swarmlet.server import registry
from swarmlet.storage import backup
from swarmlet.storage.engine import (
    build_sqlite_url,
    format_url,
    migrate_database,
    open_transaction,
    parse_url,
    upgrade_schema,
)
from swarmlet.storage.errors import StorageError
from swarmlet.storage.schema import metadata
from tests.errors import expect_error

SAMPLES = {Boolean: True, Float: math.pi, Integer: 7, LargeBinary: bytes(range(256))}


def ignore_progress(*_):
    pass


def build_sample_value(column):
    return next(
        (value for column_type, value in SAMPLES.items() if isinstance(column.type, column_type)), "é😀 '%s' :x"
    )


def read_all_rows(url):
    with open_transaction(url) as connection:
        return {name: sorted(map(repr, connection.execute(select(table)))) for name, table in metadata.tables.items()}


def list_tables(url):
    with open_transaction(url) as connection:
        return inspect(connection).get_table_names()


@pytest.fixture
def url(empty_database_url):
    return parse_url(empty_database_url)


@pytest.fixture(scope="module")
def populated_file(tmp_path_factory):
    """A SQLite file with a value in every column of every table."""
    assert registry.operations, "importing the server declares every table"
    file = tmp_path_factory.mktemp("filled") / "a %41#?b.db"
    migrate_database(build_sqlite_url(file))
    with open_transaction(build_sqlite_url(file)) as connection:
        for table in metadata.sorted_tables:
            connection.execute(insert(table), {column.name: build_sample_value(column) for column in table.c})
    return file


def test_backup_and_restore_preserve_every_column(populated_file, url, tmp_path):
    expected, reports = read_all_rows(build_sqlite_url(populated_file)), []
    row_count = backup.restore_backup(populated_file, url, lambda *report: reports.append(report))
    assert row_count == sum(map(len, expected.values()))
    assert reports[-1] == ("Checking", row_count, row_count)
    with expect_error(StorageError, "target_not_empty", url.database):
        backup.restore_backup(populated_file, url, ignore_progress)

    def write_during_backup(step_name, done, total):
        if (step_name, done) == ("Copying", 1):
            with open_transaction(url) as connection:
                connection.execute(text("UPDATE tasks SET priority = 8"))

    if url.drivername == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    backup.create_backup(url, file := tmp_path / "backup", write_during_backup)
    assert read_all_rows(build_sqlite_url(file)) == expected != read_all_rows(url)
    assert file.stat().st_mode & 0o777 == 0o600
    with expect_error(StorageError, "file_exists", file):
        backup.create_backup(url, file, ignore_progress)


def test_interrupted_copy_leaves_no_tables_or_files(populated_file, url, tmp_path):
    def interrupt(step_name, *_):
        if step_name == "Checking":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        backup.move_database(build_sqlite_url(populated_file), url, interrupt)
    assert list_tables(url) == []
    with pytest.raises(KeyboardInterrupt):
        backup.create_backup(build_sqlite_url(populated_file), tmp_path / "backup", interrupt)
    assert not list(tmp_path.glob("backup*"))


def test_older_backup_is_restored_and_newer_backup_is_rejected(url, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for file in (old, new):
        with open_transaction(build_sqlite_url(file)) as connection:
            upgrade_schema(connection, "0001", source_url=url)
            if file == new:
                connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with expect_error(StorageError, "unknown_revision", new, 9999):
        backup.restore_backup(new, url, ignore_progress)
    backup.restore_backup(old, url, ignore_progress)
    migrate_database(url)
    assert set(list_tables(url)) > set(metadata.tables)


@pytest.mark.parametrize(
    ("corrupt", "code", "sqlite_errors"),
    [
        (lambda content: content[: len(content) // 2], "storage_failed", ["malformed"]),
        (lambda content: b"not a backup\n" * 100, "storage_failed", ["not a database"]),
        (lambda content: b"", "empty_database", []),
        (None, "file_not_found", []),
    ],
)
def test_invalid_backup_file_is_rejected(populated_file, tmp_path, corrupt, code, sqlite_errors):
    if corrupt:
        (tmp_path / "backup").write_bytes(corrupt(populated_file.read_bytes()))
    with expect_error(StorageError, code, tmp_path / "backup", *sqlite_errors):
        backup.restore_backup(tmp_path / "backup", build_sqlite_url(tmp_path / "target"), ignore_progress)
    assert not (tmp_path / "target").exists()


def test_formatted_url_omits_the_password():
    assert "hunter2" not in format_url(parse_url("postgres://me:hunter2@127.0.0.1/db?password=hunter2"))
