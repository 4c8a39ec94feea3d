import pytest
from sqlalchemy import insert, select

from swarmlet.core import clock
from swarmlet.core.operations import Access, SideEffects
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.scripts.jobs import delete_expired_effects
from swarmlet.scripts.journal.repository import ResumeRecord
from swarmlet.scripts.journal.tables import effect_records
from swarmlet.scripts.tables import script_runs
from swarmlet.server import registry
from swarmlet.storage.engine import open_database, parse_url

HOUR_MS = 3_600_000


@pytest.mark.anyio
async def test_resume_record_is_deleted_only_after_its_run_left_the_history(database_url):
    def format_hours_ago(hours):
        return clock.format_epoch_ms(clock.now_ms() - hours * HOUR_MS)

    def insert_runs(tx):
        for name, hours in {"gone": 4, "long": 3, "short": 2, "running": 0}.items():
            ResumeRecord(name, format_hours_ago(hours)).store_row(tx)
        for name, hours in {"short": 2, "long": 3}.items():
            run = {"agent_id": "a", "kind": "inline", "status": "failed", "source": ""}
            tx.run(insert(script_runs), id=name, started_at=format_hours_ago(hours), **run)

    async with open_database(parse_url(database_url)) as database:
        await database.write(insert_runs)
        await delete_expired_effects.run_once(Services(database, Settings(), ""))
        records = await database.read(lambda tx: tx.all(select(effect_records)))
    assert {row["run_id"] for row in records} == {"long", "short", "running"}


def test_every_async_sdk_write_declares_its_side_effects():
    writes = [
        operation for operation in registry.methods.values() if operation.access is Access.WRITE and operation.is_async
    ]
    assert [operation.name for operation in writes if operation.side_effects is SideEffects.UNDECLARED] == []
