import asyncio
import gc
import threading
import weakref

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import bindparam, create_engine, insert, select, text

from swarmlet.core.outbox import outbox_table
from swarmlet.server import registry
from swarmlet.storage.database import expects_concurrent_writes
from swarmlet.storage.engine import migrate_database, open_database, parse_url
from swarmlet.storage.errors import DiskFullError, StorageError
from swarmlet.storage.schema import metadata
from swarmlet.swarm.tasks.tables import task_tags
from tests.errors import expect_error

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

INSERT_TAG = insert(task_tags)
SELECT_TAGS = select(task_tags.c.tag).order_by(task_tags.c.tag)


@pytest.fixture
async def database(database_url):
    async with open_database(parse_url(database_url)) as database:
        yield database


async def list_tags(database):
    return [row["tag"] for row in await database.read(lambda tx: tx.all(SELECT_TAGS))]


def test_migrations_produce_the_declared_schema(empty_database_url):
    assert registry.operations, "importing the server declares every table"
    url = parse_url(empty_database_url)
    migrate_database(url)
    migrate_database(url)
    engine = create_engine(url)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    engine.dispose()


def test_database_from_a_newer_release_is_rejected(database_url):
    url = parse_url(database_url)
    migrate_database(url)
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    engine.dispose()
    with expect_error(StorageError, "unknown_revision", 9999):
        migrate_database(url)


async def test_failed_write_does_not_affect_others_in_its_commit_group(database):
    def build_write(number):
        def insert_tag(tx):
            tx.run(INSERT_TAG, tag=f"{number:02}", task_id="t")
            if number % 3 == 0:
                raise KeyError(number)
            return number

        return insert_tag

    results = await asyncio.gather(
        *(database.write(build_write(number)) for number in range(30)), return_exceptions=True
    )

    expected = [number for number in range(30) if number % 3]
    assert [result for result in results if not isinstance(result, KeyError)] == expected
    assert await list_tags(database) == [f"{number:02}" for number in expected]


async def test_expected_concurrent_writes_share_one_transaction_on_idle_sqlite(tmp_path):
    async def get_write_transaction():
        expects_concurrent_writes.set(True)
        return await database.write(lambda tx: tx)

    async with open_database(parse_url(f"sqlite:///{tmp_path}/swarmlet.db")) as database:
        transactions = await asyncio.gather(*(get_write_transaction() for _ in range(10)))
    assert len(set(transactions)) == 1


async def test_read_transaction_rejects_writes(database):
    with pytest.raises(Exception, match=r"read-?only"):
        await database.read(lambda tx: tx.run(INSERT_TAG, tag="a", task_id="t"))


async def test_text_sorts_by_its_bytes_and_nul_is_replaced(database):
    for tag in ("b", "B", "a\0z", "é", "100%"):
        await database.write(lambda tx, tag=tag: tx.run(INSERT_TAG, tag=tag, task_id="t"))

    assert await list_tags(database) == ["100%", "B", "a\ufffdz", "b", "é"]
    query = SELECT_TAGS.where(task_tags.c.tag == bindparam("value"))
    assert await database.lookup(lambda tx: tx.scalar(query, value="a\0z")) == "a\ufffdz"


async def test_json_column_preserves_nul_and_key_order(database):
    payload = {"z": "a\0b", "a": [1.5, None, True]}
    await database.write(lambda tx: tx.run(insert(outbox_table), kind="k", payload=payload, attempts=0, due_at=2**40))

    stored = await database.read(lambda tx: tx.one(select(outbox_table)))
    assert list(stored["payload"].items()) == list(payload.items())


async def test_listeners_are_notified_only_by_committed_transactions(database):
    def notify_and_raise(tx):
        tx.notify("news")
        raise KeyError

    with database.listen("news") as event:
        with pytest.raises(KeyError):
            await database.write(notify_and_raise)
        assert not event.is_set()
        await database.write(lambda tx: tx.notify("news"))
        assert event.is_set()


async def test_advisory_lock_has_one_holder_at_a_time(database):
    order = []

    async def hold_lock(number):
        async with database.advisory_lock("name"):
            order.append(number)
            await asyncio.sleep(0.005)
            order.append(number)

    await asyncio.gather(*map(hold_lock, range(4)))
    assert order[0::2] == order[1::2]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_idle_transaction_loses_its_lock_and_is_retried(database, database_url):
    resume_event, has_lock = threading.Event(), threading.Event()

    def stall_with_lock(tx):
        tx.acquire_lock("lock name")
        row_count = tx.count_rows(task_tags)
        has_lock.set()
        resume_event.wait()
        tx.run(INSERT_TAG, tag=f"after {row_count}", task_id="t")

    async with open_database(parse_url(database_url), takeover_seconds=1) as idle_database:
        stalled_write = asyncio.create_task(idle_database.write(stall_with_lock))
        try:
            await asyncio.to_thread(has_lock.wait)
            await database.write(
                lambda tx: (tx.acquire_lock("lock name"), tx.run(INSERT_TAG, tag="successor", task_id="t"))
            )
        finally:
            resume_event.set()
        await stalled_write
    assert await list_tags(database) == ["after 1", "successor"]


async def test_full_disk_fails_the_write_and_preserves_earlier_writes(tmp_path):
    async with open_database(parse_url(f"sqlite:///{tmp_path}/db")) as database:
        await database.write(lambda tx: tx.run(INSERT_TAG, tag="before", task_id="t"))
        database._writer.execute("PRAGMA max_page_count = 200")
        texts = ["small", "x" * 2_000_000, "tiny"]
        writes = (database.write(lambda tx, tag=tag: tx.run(INSERT_TAG, tag=tag, task_id="t")) for tag in texts)
        results = await asyncio.gather(*writes, return_exceptions=True)
        await database.write(lambda tx: tx.run(INSERT_TAG, tag="after", task_id="t"))

        assert isinstance(results[1], DiskFullError)
        acknowledged = [tag for tag, outcome in zip(texts, results, strict=True) if outcome == 1]
        assert await list_tags(database) == sorted(["before", "after", *acknowledged])


async def test_second_server_on_one_sqlite_file_is_rejected(tmp_path):
    url = parse_url(f"sqlite:///{tmp_path}/db")
    async with open_database(url):
        with expect_error(StorageError, "database_in_use", url.database):
            await open_database(url).__aenter__()


@pytest.mark.parametrize("url", ["mysql://host/db", "nonsense", "sqlite://", "sqlite:///:memory:"])
def test_unsupported_url_is_rejected(url):
    with pytest.raises(StorageError, match="postgresql://"):
        parse_url(url)


async def test_statement_built_per_call_is_not_retained(database):
    def run_statement(tx):
        tx.all(statement := SELECT_TAGS.limit(1))
        return weakref.ref(statement)

    statement = await database.read(run_statement)
    gc.collect()
    assert statement() is None
