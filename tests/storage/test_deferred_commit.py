import asyncio
import random
import sqlite3
import traceback
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import func, insert, select

from swarmlet.storage import sqlite
from swarmlet.storage.database import DeferredCommit
from swarmlet.storage.engine import build_sqlite_url, open_database
from swarmlet.swarm.tasks.tables import task_tags

pytestmark = pytest.mark.anyio

INSERT_TAG = insert(task_tags)
COUNT_TAGS = select(func.count().label("total")).select_from(task_tags)


@pytest.fixture
async def database(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_MAX_DEFERRAL_SECONDS", 600)
    async with open_database(build_sqlite_url(tmp_path / "swarmlet.db")) as database:
        yield database


def count_rows(tx):
    return tx.scalar(COUNT_TAGS)


def append_row(tx):
    """Returns the new row count."""
    tx.run(INSERT_TAG, tag=str(row_count := count_rows(tx) + 1), task_id="t")
    return row_count


def append_row_and_raise(tx):
    raise KeyError(append_row(tx))


def make_commit_fail(tx):
    tx._connection.execute("PRAGMA defer_foreign_keys = ON")
    tx._connection.execute("INSERT INTO scratch_changes (run_id, scope, changes) VALUES ('missing', '', '')")


def count_committed_rows(database):
    with closing(sqlite3.connect(database.url.database)) as connection:
        return connection.execute("SELECT count(*) FROM task_tags").fetchone()[0]


async def test_deferred_writes_are_visible_only_to_deferred_calls_until_they_are_flushed(database):
    commit = DeferredCommit()
    assert [await database.write_deferred(append_row, commit) for _ in range(3)] == [1, 2, 3]
    with pytest.raises(KeyError):
        await database.write_deferred(append_row_and_raise, commit)

    assert await database.lookup_deferred(count_rows, commit) == 3
    assert (await database.lookup(count_rows), await database.read(count_rows)) == (0, 0)
    await database.flush_commit(commit)
    assert count_committed_rows(database) == 3


async def test_deferred_write_commits_and_notifies_without_a_flush(database, monkeypatch):
    monkeypatch.setattr(sqlite, "_MAX_DEFERRAL_SECONDS", 0.001)
    with database.listen("written") as written:
        await database.write_deferred(append_row, DeferredCommit())
        assert not written.is_set()
        await written.wait()
    assert count_committed_rows(database) == 1


async def test_write_that_invalidates_a_cache_is_not_deferred(database):
    assert await database.lookup_cached("tags", "count", count_rows) == 0
    await database.write_deferred(lambda tx: (append_row(tx), tx.notify("tags")), DeferredCommit())
    assert await database.lookup_cached("tags", "count", count_rows) == 1


async def test_closing_the_database_commits_deferred_writes(tmp_path):
    async with open_database(build_sqlite_url(tmp_path / "swarmlet.db")) as database:
        await database.write_deferred(append_row, DeferredCommit())
    assert count_committed_rows(database) == 1


async def test_failed_commit_fails_every_later_call_of_its_writers_and_readers(database):
    writer, reader = DeferredCommit(), DeferredCommit()
    await database.write_deferred(append_row, writer)
    assert await database.lookup_deferred(count_rows, reader) == 1
    with pytest.raises(sqlite3.IntegrityError):
        await database.write(make_commit_fail)

    assert await database.write_deferred(append_row, DeferredCommit()) == 1
    for commit in (writer, reader):
        for call in (partial(database.write_deferred, append_row), partial(database.lookup_deferred, count_rows)):
            with pytest.raises(sqlite3.IntegrityError):
                await call(commit)
        with pytest.raises(sqlite3.IntegrityError):
            await database.flush_commit(commit)
    assert await database.write(count_rows) == count_committed_rows(database) == 1


async def test_failed_commit_replaces_an_error_that_was_computed_from_a_lost_write(database):
    await database.write_deferred(append_row, commit := DeferredCommit())
    calls = database.write(append_row_and_raise), database.write(make_commit_fail), database.flush_commit(commit)
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in errors] == [sqlite3.IntegrityError] * 3


async def test_traceback_of_a_failed_commit_does_not_grow_with_each_later_call(database):
    await database.write_deferred(make_commit_fail, commit := DeferredCommit())
    frame_counts = []
    for _ in range(4):
        with pytest.raises(sqlite3.IntegrityError) as raised:
            await database.flush_commit(commit)
        frame_counts.append(len(traceback.extract_tb(raised.tb)))
    assert frame_counts[2] == frame_counts[3]


async def test_write_that_waits_for_a_commit_is_not_overtaken_by_a_later_write(database):
    await database.write_deferred(append_row, commit := DeferredCommit())

    async def write_after_commit():
        await commit.future
        return await database.write_deferred(append_row, commit)

    calls = write_after_commit(), database.flush_commit(commit), database.write_deferred(append_row, commit)
    assert await asyncio.gather(*calls) == [3, None, 2]


async def test_write_that_waits_for_a_commit_fails_with_that_commit(database):
    await database.write_deferred(make_commit_fail, commit := DeferredCommit())

    async def write_during_commit():
        await asyncio.sleep(0)
        await database.write_deferred(append_row, commit)

    errors = await asyncio.gather(database.flush_commit(commit), write_during_commit(), return_exceptions=True)
    assert ([type(error) for error in errors], count_committed_rows(database)) == ([sqlite3.IntegrityError] * 2, 0)


@pytest.mark.parametrize("seed", range(3))
async def test_concurrent_callers_observe_only_committed_rows_and_their_own_writes(database, seed):
    generator, appended_counts = random.Random(seed), []

    async def run_caller():
        commit, observed_count = DeferredCommit(), 0
        for _ in range(100):
            await asyncio.sleep(generator.choice([0, 0, 0.001, 0.004]))
            match generator.choice(["deferred write"] * 4 + ["deferred lookup"] * 3 + ["flush", "write", "lookup"]):
                case "deferred write":
                    appended_counts.append(observed_count := await database.write_deferred(append_row, commit))
                case "deferred lookup":
                    assert observed_count <= (observed_count := await database.lookup_deferred(count_rows, commit))
                case "flush":
                    await database.flush_commit(commit)
                    assert observed_count <= count_committed_rows(database)
                case "write":
                    appended_counts.append(observed_count := await database.write(append_row))
                    assert observed_count <= count_committed_rows(database)
                case "lookup":
                    assert await database.lookup(count_rows) <= count_committed_rows(database)
        await database.flush_commit(commit)

    await asyncio.gather(*(run_caller() for _ in range(3)))
    assert sorted(appended_counts) == list(range(1, count_committed_rows(database) + 1))
