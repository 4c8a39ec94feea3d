import asyncio
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import func, insert, select, text

from swarmlet.core import clock
from swarmlet.core.outbox import NonRetryableError, RetryLaterError, outbox_handler, outbox_table
from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.tasks.tables import task_tags
from tests.core.support import run_outbox

pytestmark = pytest.mark.slow


def create_tag_handler(failures):
    """Returns a handler that inserts a row. Its transaction first raises each of `failures`."""

    @outbox_handler("tag")
    async def tag_handler(services, payload):
        def insert_tag(tx):
            tx.run(insert(task_tags), tag=payload, task_id="t")
            if failures:
                raise failures.pop()

        return insert_tag

    return tag_handler


async def wait_for_row_count(database, row_count):
    async with asyncio.timeout(15):
        while await database.read(lambda tx: tx.count_rows(outbox_table)) > row_count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def drain_outbox(database, *handlers):
    async with run_outbox(database, *handlers):
        await wait_for_row_count(database, 0)
    return await database.read(lambda tx: tx.count_rows(task_tags))


async def terminate_connections(database):
    query = select(func.pg_terminate_backend(text("pid"), 5000).label("terminated")).select_from(
        text("pg_stat_activity")
    )
    is_other_session = text("datname = current_database() AND pid <> pg_backend_pid()")
    await database.write(lambda tx: tx.all(query.where(is_other_session)))


@pytest.fixture
async def database(database_url):
    async with open_database(parse_url(database_url)) as database:
        yield database


@pytest.mark.anyio
async def test_row_survives_restart_and_commits_once_after_a_failure(database_url):
    tag_handler = create_tag_handler([RuntimeError("first try")])
    async with open_database(parse_url(database_url)) as database:
        await database.write(lambda tx: tag_handler.enqueue(tx, "kept"))
    async with open_database(parse_url(database_url)) as database:
        assert await drain_outbox(database, tag_handler) == 1


@pytest.mark.anyio
async def test_row_of_rolled_back_transaction_never_runs(database_url):
    tag_handler = create_tag_handler([])

    def enqueue_and_raise(tx):
        tag_handler.enqueue(tx, "lost")
        raise KeyError

    async with open_database(parse_url(database_url)) as database:
        with pytest.raises(KeyError):
            await database.write(enqueue_and_raise)
        assert await drain_outbox(database, tag_handler) == 0


@pytest.mark.anyio
async def test_failed_row_does_not_affect_rows_in_the_same_commit(database):
    tag_handler = create_tag_handler([RuntimeError("one of ten")])
    await database.write(lambda tx: [tag_handler.enqueue(tx, f"tag-{number}") for number in range(10)])
    assert await drain_outbox(database, tag_handler) == 10


@pytest.mark.anyio
async def test_slow_rows_block_only_their_ordering_key_and_respect_concurrency(database):
    started, release_event = [], asyncio.Event()

    @outbox_handler("slow", concurrency=2)
    async def slow_handler(services, payload):
        started.append(payload)
        await release_event.wait()

    def enqueue_rows(tx):
        for name in "abc":
            slow_handler.enqueue(tx, name, ordering_key=name)
        tag_handler.enqueue(tx, "behind", ordering_key="a")
        tag_handler.enqueue(tx, "free")

    tag_handler = create_tag_handler([])
    await database.write(enqueue_rows)
    async with run_outbox(database, slow_handler, tag_handler):
        await wait_for_row_count(database, 4)
        await asyncio.sleep(0.1)
        assert started == ["a", "b"]
        assert await database.read(lambda tx: tx.count_rows(task_tags)) == 1
        release_event.set()
        await wait_for_row_count(database, 0)


@pytest.mark.anyio
async def test_ordering_key_preserves_order_across_retries_and_discarded_rows(database):
    calls, due_at_ms = [], clock.now_ms() + 100
    errors = {
        "retried": RetryLaterError(due_at_ms + 100),
        "discarded": NonRetryableError("no"),
        "cancelled": asyncio.CancelledError(),
    }

    @outbox_handler("step")
    async def step_handler(services, payload):
        calls.append((payload, clock.now_ms()))
        if payload in errors:
            raise errors.pop(payload)

    def enqueue_rows(tx):
        step_handler.enqueue(tx, "retried", ordering_key="one", at_ms=due_at_ms)
        for name in ("discarded", "cancelled", "last"):
            step_handler.enqueue(tx, name, ordering_key="one")

    await database.write(enqueue_rows)
    await drain_outbox(database, step_handler)
    assert [name for name, _ in calls] == ["retried", "retried", "discarded", "cancelled", "cancelled", "last"]
    assert calls[0][1] >= due_at_ms
    assert calls[1][1] >= due_at_ms + 100


@pytest.mark.anyio
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_two_servers_preserve_order_and_take_over_rows_of_a_stopped_server(database, database_url, monkeypatch):
    monkeypatch.setattr("swarmlet.core.lease.CHECK_INTERVAL_SECONDS", 0.02)
    calls, is_stuck = [], asyncio.Event()

    @outbox_handler("step")
    async def step_handler(services, payload):
        calls.append(payload)
        if payload == "stuck" and not is_stuck.is_set():
            is_stuck.set()
            await asyncio.Event().wait()

    async def enqueue_rows(server, ordering_key):
        for number in range(20):
            await server.write(
                lambda tx, number=number: step_handler.enqueue(tx, [ordering_key, number], ordering_key=ordering_key)
            )

    async with open_database(parse_url(database_url)) as second, AsyncExitStack() as first:
        await first.enter_async_context(run_outbox(database, step_handler))
        await database.write(lambda tx: step_handler.enqueue(tx, "stuck"))
        await is_stuck.wait()
        async with run_outbox(second, step_handler):
            await asyncio.gather(enqueue_rows(database, "a"), enqueue_rows(second, "b"))
            await wait_for_row_count(database, 1)
            assert calls.count("stuck") == 1
            await first.aclose()
            await wait_for_row_count(database, 0)
    assert calls.count("stuck") == 2
    for ordering_key in "ab":
        assert [number for name, number, *_ in calls if name == ordering_key] == list(range(20))


@pytest.mark.anyio
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_row_in_progress_is_cancelled_and_retried_after_connection_loss(database, monkeypatch):
    monkeypatch.setattr("swarmlet.core.lease.CHECK_INTERVAL_SECONDS", 0.02)
    is_stuck = asyncio.Event()

    @outbox_handler("step")
    async def step_handler(services, payload):
        if not is_stuck.is_set():
            is_stuck.set()
            await asyncio.Event().wait()
        return lambda tx: tx.run(insert(task_tags), tag=payload, task_id="t")

    await database.write(lambda tx: step_handler.enqueue(tx, "once"))
    async with run_outbox(database, step_handler):
        await is_stuck.wait()
        await terminate_connections(database)
        await wait_for_row_count(database, 0)
    assert await database.read(lambda tx: tx.count_rows(task_tags)) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_worker_stops_after_connection_loss(database):
    tag_handler = create_tag_handler([])
    await database.write(lambda tx: tag_handler.enqueue(tx, "done"))
    tasks_before = asyncio.all_tasks()
    async with asyncio.timeout(30), run_outbox(database, tag_handler):
        await wait_for_row_count(database, 0)
        await terminate_connections(database)
    assert not {task.get_name() for task in asyncio.all_tasks() - tasks_before} & {"lease", "outbox"}


@pytest.mark.anyio
async def test_worker_restarts_after_a_failed_claim(database, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError

    tag_handler = create_tag_handler([])
    await database.write(lambda tx: tag_handler.enqueue(tx, "done"))
    monkeypatch.setattr("swarmlet.core.outbox._claim_rows", fail_once)
    assert await drain_outbox(database, tag_handler) == 1
