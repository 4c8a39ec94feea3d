"""The race in this test lasts one iteration of the event loop, so the services run in the test's process."""

import asyncio
import sqlite3

import pytest

from swarmlet import server
from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import dispatch
from swarmlet.core.identity import OPERATOR_ID, Caller, Role
from swarmlet.core.settings import Settings
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.open_runs import RunOrphanedError
from swarmlet.scripts.journal.repository import ResumeRecord
from swarmlet.scripts.journal.write_recorder import WriteLog
from swarmlet.scripts.models import ResolvedScript
from swarmlet.swarm.agents.operations import register_agent
from tests.storage.test_deferred_commit import make_commit_fail

pytestmark = pytest.mark.anyio


@pytest.fixture
async def services(tmp_path, monkeypatch):
    monkeypatch.setattr(server.registry, "periodic_jobs", [])  # While a job writes, no commit is deferred.
    settings = Settings(data=tmp_path, embedding_model="none", warm_up=False)
    async with server.start_services(settings, "http://127.0.0.1") as services:
        yield services


async def test_committed_write_is_reported_if_a_concurrent_call_loses_the_next_commit(services):
    agent = {"id": "agent", "name": "agent"}
    await dispatch(register_agent, CallContext(Caller(OPERATOR_ID, Role.OPERATOR), "rest", services), agent)
    caller, script = Caller(agent["id"], Role.WORKER), ResolvedScript("", "typescript", None, None)
    run = RunRecord("run", caller, script, None, "", None, clock.now(), services.redactor)
    log = WriteLog(services, run, ResumeRecord.from_run(run))
    database, commit = services.database, log.deferred_commit

    # This operation notifies a channel, so its call waits for its commit.
    operation, call = services.registry.methods["profile_update"], CallContext(caller, "script", services)
    call.deferred_commit = commit
    write = asyncio.create_task(log.create_root_recorder().dispatch_write(operation, call, {"description": "New"}))
    while not (commit.future or write.done()):  # noqa: ASYNC110
        await asyncio.sleep(0)
    await (commit.future or write)

    async def lose_commit():
        await database.write_deferred(make_commit_fail, commit)
        await asyncio.wait([write])
        await database.flush_commit(commit)

    with pytest.raises(sqlite3.IntegrityError):
        await lose_commit()
    assert write.result().success
    with pytest.raises(RunOrphanedError):
        log.raise_if_written()
