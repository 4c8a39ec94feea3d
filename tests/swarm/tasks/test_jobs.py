"""The periodic jobs that index tasks for `search` and delete expired tasks."""

import random
from itertools import count
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, insert, select, update

from swarmlet.core import clock
from swarmlet.core.identity import OPERATOR
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.sessions.jobs import delete_expired_costs
from swarmlet.swarm.sessions.tables import session_costs
from swarmlet.swarm.tasks import tables, trigram_index
from swarmlet.swarm.tasks.jobs import delete_expired_tasks
from swarmlet.swarm.tasks.operations.queries import TaskFilters, list_tasks
from swarmlet.swarm.tasks.service import insert_task, transition_task
from swarmlet.swarm.tasks.tables import task_trigrams, tasks

pytestmark = pytest.mark.anyio

EXPIRED_TIMESTAMP = clock.get_past_timestamp(days=400)
DEFAULT_COLUMNS = {
    "is_heartbeat": False,
    "priority": 50,
    "key": "shared/",
    "source": "api",
    "tags": [],
    "depends_on": [],
}


@pytest.fixture
async def database(database_url, monkeypatch):
    limits = {"BLOCK_SIZE": 16, "BUCKET_COUNT": 256, "MAX_HASHED_LENGTH": 40, "MAX_SORTED_MATCHES": 5}
    for name, value in limits.items():
        monkeypatch.setattr(trigram_index, name, value)
    async with open_database(parse_url(database_url)) as database:
        yield database


def add_task(tx, task_id, text="work", **fields):
    return insert_task(tx, DEFAULT_COLUMNS | {"id": task_id, "task": text} | fields)


def query_tasks(database, **filters):
    """Full tasks need no redactor."""
    call = SimpleNamespace(caller=OPERATOR)
    return database.read(lambda tx: list_tasks.handler(call, TaskFilters(fields="full", **filters), tx))


async def test_search_finds_text_that_joins_a_follow_up_after_it_was_indexed(database):
    await database.write(lambda tx: [add_task(tx, f"id{n}", task_type="follow-up") for n in range(40)])
    await trigram_index.index_tasks.run_once(Services(database, Settings(), ""))

    await database.write(lambda tx: tx.run(update(tasks).where(tasks.c.id == "id20"), task="work and an entry"))

    assert [task.id for task in (await query_tasks(database, search="an entry")).tasks] == ["id20"]


async def test_index_preserves_search_results_and_excludes_most_tasks(database):
    rng = random.Random(1)

    def generate_text(length):
        return "".join(rng.choices("abcdefABCDEF %_\\éÉ語😀\0", k=length))

    created = await database.write(
        lambda tx: [
            add_task(tx, f"id{n:03}", generate_text(30 if n % 50 else 60), title=generate_text(5)) for n in range(200)
        ]
    )
    delayed_row = await database.write(lambda tx: tx.one(delete(tasks).where(tasks.c.id == "id007").returning(tasks)))
    await trigram_index.index_tasks.run_once(Services(database, Settings(), ""))
    await database.write(lambda tx: tx.run(insert(tasks), **delayed_row))  # Simulates a late commit.

    substrings = [task.task[(start := rng.randrange(24)) : start + rng.randint(1, 6)] for task in created[::5]]
    edge_cases = [created[7].task, created[50].task[-5:], created[20].title, created[199].task, "ID03", "absent"]
    for search in [
        *substrings,
        *edge_cases,
        *(part.swapcase() for part in substrings[:10]),
        created[30].task.replace("\ufffd", "\0"),
    ]:
        folded = search.replace("\0", "\ufffd").casefold()
        expected = [
            task.id for task in created if any(folded in field.casefold() for field in (task.task, task.title, task.id))
        ]
        page = await query_tasks(database, search=search, limit=3)
        assert ([task.id for task in page.tasks], page.total) == (expected[::-1][:3], len(expected)), search
    assert len(await database.read(lambda tx: trigram_index.find_candidates(tx, "absent"))) < 20
    for filters in ({"search": "id03"}, {"search": "id"}, {}):
        assert (await query_tasks(database, limit=1, countUpTo=4, **filters)).total == 4


async def test_expired_tasks_and_related_rows_are_deleted_unless_open_or_parents(database):
    numbers = count()

    def add_completed_task(tx, task_id=None, **fields):
        transition_task(tx, add_task(tx, task_id or f"old{next(numbers)}", **fields), "completed", actor_id=None)

    def insert_rows(tx):
        add_completed_task(tx, "parent")
        add_task(tx, "open", parent_task_id="parent")
        for _ in range(60):
            add_completed_task(tx, tags=["a"], required_capabilities=["b"], depends_on=["parent"])
        add_completed_task(tx, parent_task_id="old0")
        add_completed_task(tx, "recent")
        add_completed_task(tx, "newest")
        tx.run(insert(tables.task_attachments), task_id="old1", attachment={})
        tx.run(update(tasks).where(tasks.c.id != "recent"), last_updated_at=EXPIRED_TIMESTAMP)
        cost = {column.name: column.type.python_type() for column in session_costs.c[1:] if not column.nullable}
        for created_at in (EXPIRED_TIMESTAMP, clock.now()):
            tx.run(insert(session_costs), **cost | {"created_at": created_at})

    await database.write(insert_rows)
    for job in (trigram_index.index_tasks, delete_expired_tasks, delete_expired_costs):
        await job.run_once(Services(database, Settings(), ""))

    def read_column(column):
        return database.read(lambda tx: {row[column.name] for row in tx.all(select(column))})

    assert "old1" in await read_column(tasks.c.id)
    assert EXPIRED_TIMESTAMP in await read_column(session_costs.c.created_at)
    for job in (delete_expired_tasks, delete_expired_costs):
        await job.run_once(Services(database, Settings(task_days=365), ""))

    assert await read_column(tasks.c.id) == {"parent", "open", "recent", "newest"}
    assert await read_column(tables.task_logs.c.task_id) == {"parent", "recent", "newest"}
    for table in (tables.task_tags, tables.task_capabilities, tables.task_dependencies, tables.task_attachments):
        assert not await read_column(table.c.task_id)
    assert {slot // trigram_index.BUCKET_COUNT for slot in await read_column(task_trigrams.c.slot)} == {0}
    assert min(await read_column(session_costs.c.created_at)) > EXPIRED_TIMESTAMP
    for filters in ({}, {"search": "work"}):
        assert (await query_tasks(database, limit=1, **filters)).total == 4
