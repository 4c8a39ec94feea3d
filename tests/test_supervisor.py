import asyncio

import pytest
from sqlalchemy import func, select

from swarmlet.core.context import CallContext
from swarmlet.core.identity import OPERATOR
from swarmlet.core.models import Arguments
from swarmlet.core.periodic_jobs import periodic_job
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.monitoring.operations import check_readiness
from swarmlet.storage.engine import build_sqlite_url, open_database, parse_url
from swarmlet.supervisor import TaskSupervisor

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("error", [RuntimeError("crash"), asyncio.CancelledError()])
async def test_crashed_service_is_logged_restarted_and_listed(error, caplog):
    supervisor, errors, restarted = TaskSupervisor(), [error], asyncio.Event()

    async def run_service():
        if errors:
            raise errors.pop()
        restarted.set()

    async with supervisor.supervise_service("indexer", run_service, restart_delay_seconds=0):
        await restarted.wait()
    assert supervisor.list_failed_services() == ["indexer"]
    assert [(record.args, record.exc_info[1]) for record in caplog.records] == [(("indexer",), error)]


async def test_service_whose_cleanup_raises_is_not_restarted_at_shutdown():
    supervisor, started = TaskSupervisor(), asyncio.Event()

    async def run_service():
        started.set()
        try:
            await asyncio.Future()
        finally:
            raise OSError

    async with supervisor.supervise_service("indexer", run_service):
        await started.wait()
    assert supervisor.list_failed_services() == []


async def test_failed_periodic_job_runs_again_and_is_listed_by_ready(tmp_path):
    errors, succeeded = [RuntimeError()], asyncio.Event()

    @periodic_job(lambda _: 0.01)
    async def compact_rows(services):
        if errors:
            raise errors.pop()
        succeeded.set()

    async with open_database(build_sqlite_url(tmp_path / "swarmlet.db")) as database:
        services = Services(database, Settings(), "")
        async with compact_rows.start_loop(services):
            await succeeded.wait()
        readiness = await check_readiness.handler(CallContext(OPERATOR, "rest", services), Arguments())
    assert readiness.model_dump(by_alias=True, exclude_none=True) == {"ready": True, "failedServices": ["compact_rows"]}


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
async def test_crashed_postgresql_listener_is_restarted_and_listed_by_ready(database_url):
    async with open_database(parse_url(database_url)) as database, asyncio.timeout(30):
        # A listener that reconnects wakes every channel.
        with database.listen("any channel") as reconnected:
            await database.write(lambda tx: tx.scalar(select(func.pg_notify("swarmlet", "not JSON").label("sent"))))
            await reconnected.wait()
        call = CallContext(OPERATOR, "rest", Services(database, Settings(), ""))
        assert (await check_readiness.handler(call, Arguments())).failed_services == ["PostgreSQL listener"]
