import asyncio

import pytest

from swarmlet.core import clock
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.search.embeddings import Embedder, EmbeddingModel
from swarmlet.swarm.search.jobs import delete_expired_tombstones
from swarmlet.swarm.search.repository import NO_MODEL, Corpus, SearchFilter
from swarmlet.swarm.search.service import Searcher

pytestmark = pytest.mark.anyio

NOTES, SETTINGS = Corpus("notes"), Settings(embedding_model="none")


@pytest.fixture
async def database(database_url):
    async with open_database(parse_url(database_url)) as opened:
        yield opened


def upsert_entry(database, id, text):
    return database.write(lambda tx: NOTES.upsert_entry(tx, id, text))


def list_entries(database):
    return database.read(lambda tx: NOTES.list_changes(tx, 0, 100))


async def test_index_includes_every_write_that_is_concurrent_with_searches(database):
    searchers = [Searcher(database, Embedder(database, EmbeddingModel(SETTINGS))) for _ in range(2)]

    async def upsert_and_search(number):
        await upsert_entry(database, str(number), "gannet")
        assert str(number) in await searchers[number % 2].search_corpus(NOTES, "gannets", SearchFilter(), 100)

    await asyncio.gather(*map(upsert_and_search, range(40)))
    for searcher in searchers:
        assert len(await searcher.search_corpus(NOTES, "gannets", SearchFilter(), 100)) == 40


async def test_stale_vector_is_discarded_after_an_update_or_deletion(database):
    await upsert_entry(database, "changed", "before")
    await upsert_entry(database, "removed", "before")
    stale_entries = await list_entries(database)
    await upsert_entry(database, "changed", "after")
    await database.write(lambda tx: NOTES.delete_entry(tx, "removed"))
    await database.write(lambda tx: [NOTES.set_vector(tx, entry, "m", b"\1") for entry in stale_entries])
    assert [(entry["model"], entry["vector"]) for entry in await list_entries(database)] == [
        (NO_MODEL, None),
        (None, None),
    ]


async def test_tombstones_expire_except_for_the_latest_revision(database, monkeypatch):
    for id in ("kept", "first", "last"):
        await upsert_entry(database, id, "text")
    await database.write(lambda tx: [NOTES.delete_entry(tx, id) for id in ("first", "last")])
    await delete_expired_tombstones.run_once(Services(database, SETTINGS, ""))
    assert len(await list_entries(database)) == 3

    later = clock.now_ms() + 25 * 3600 * 1000
    monkeypatch.setattr(clock, "now_ms", lambda: later)
    await delete_expired_tombstones.run_once(Services(database, SETTINGS, ""))
    assert [(entry["id"], entry["revision"]) for entry in await list_entries(database)] == [("kept", 1), ("last", 5)]
