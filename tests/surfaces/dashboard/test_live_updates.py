"""The notification channel that triggers live updates."""

import asyncio

import pytest
from sqlalchemy import delete, insert

from swarmlet.storage.database import ANY_WRITE_CHANNEL
from swarmlet.storage.engine import open_database
from swarmlet.storage.engine import resolve_database_url as get_database_url
from swarmlet.swarm.agents.tables import sign_ins


@pytest.mark.anyio
async def test_only_a_write_that_changes_a_row_notifies_listeners(database_url, tmp_path):
    async with open_database(get_database_url(database_url, tmp_path)) as database:
        with database.listen(ANY_WRITE_CHANNEL) as written:
            await database.write(lambda tx: tx.run(delete(sign_ins)))
            assert not written.is_set()
            await database.write(lambda tx: tx.one(insert(sign_ins).returning(sign_ins), digest="a", expires_at=0))
            await asyncio.wait_for(written.wait(), 60)
