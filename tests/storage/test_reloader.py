import asyncio

import pytest

from swarmlet.storage.engine import open_database, parse_url
from swarmlet.storage.reloader import Reloader

pytestmark = pytest.mark.anyio


@pytest.fixture
async def database(database_url):
    async with open_database(parse_url(database_url)) as database:
        yield database


async def test_concurrent_refreshes_share_a_load_and_a_notification_during_it_causes_another(database):
    load_count = 0

    async def load():
        nonlocal load_count
        load_count += 1
        if load_count == 1:
            await database.write(lambda tx: tx.notify("channel"))

    reloader = Reloader(database, "channel", load)
    await reloader.refresh()
    assert not reloader.is_current
    await asyncio.gather(*(reloader.refresh() for _ in range(20)))
    # PostgreSQL also delivers the notification to its sender, which may cause a third load.
    assert 2 <= load_count <= 3


async def test_refresh_raises_until_a_load_succeeds(database):
    errors = [OSError(), OSError()]

    async def load():
        if errors:
            raise errors.pop()

    reloader = Reloader(database, "channel", load)
    for _ in range(2):
        with pytest.raises(OSError, match=r"^$"):
            await reloader.refresh()
    await reloader.refresh()
    assert reloader.is_current
