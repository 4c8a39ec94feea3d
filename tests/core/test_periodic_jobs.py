"""Deleting the rows that a scan finds."""

import pytest
from sqlalchemy import insert, select, update

from swarmlet.core.periodic_jobs import scan_and_delete_rows
from swarmlet.storage.engine import open_database, parse_url
from swarmlet.swarm.budgets.tables import daily_spend

pytestmark = pytest.mark.anyio


async def test_scan_deletes_every_batch_and_keeps_a_row_that_was_updated_after_the_scan(database_url, monkeypatch):
    def insert_rows(tx):
        for number in range(450):
            tx.run(statement, date="2026-01-01", agent_id=str(number), cost_usd=0, unpriced_count=0)
        tx.run(statement, date="2026-01-02", agent_id="0", cost_usd=1, unpriced_count=0)

    statement, column = insert(daily_spend), daily_spend.c
    async with open_database(parse_url(database_url)) as database:
        await database.write(insert_rows)
        read = database.read

        async def read_and_update(work):
            rows = await read(work)
            await database.write(lambda tx: tx.run(update(daily_spend).where(column.agent_id == "7"), cost_usd=1))
            return rows

        monkeypatch.setattr(database, "read", read_and_update)
        await scan_and_delete_rows(database, daily_spend, column.cost_usd == 0)
        rows = await read(lambda tx: tx.all(select(column.date, column.agent_id).order_by(column.date)))
    assert rows == [{"date": "2026-01-01", "agent_id": "7"}, {"date": "2026-01-02", "agent_id": "0"}]
