"""Child processes, retention settings, CPU affinity, health probes and closing the Python client."""

import asyncio
import os
import subprocess
import sys

import pytest

from swarmlet import Client
from swarmlet.core.audit import audit_trail
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.core.subprocess_pool import FramedSubprocess, SubprocessExitedError
from swarmlet.server import registry
from swarmlet.storage.engine import build_sqlite_url, open_database


@pytest.mark.anyio
async def test_child_that_writes_a_megabyte_to_stderr_exits_and_leaves_the_tail():
    program = "import sys; sys.stderr.write('x' * 1_000_000 + 'last line'); sys.exit(3)"
    child = await FramedSubprocess.start([sys.executable, "-c", program], env={})
    with pytest.raises(SubprocessExitedError):
        await asyncio.wait_for(child.receive(1), 60)
    _, stderr_text = await child.stop()
    assert stderr_text == ("x" * 1_000_000 + "last line")[-65_536:]


@pytest.mark.anyio
@pytest.mark.parametrize("days", [800_000, 1e12, float("inf")])
async def test_cleanup_jobs_with_huge_retention_keep_an_old_audit_entry(tmp_path, days):
    names = [name for name in Settings.model_fields if name.endswith("_days")]
    settings = Settings(**dict.fromkeys(names, days), history_runs=10**30)
    entry = {
        "at": "1990-01-01T00:00:00.000Z",
        "actor": "a",
        "via": "rest",
        "operation": "o",
        "rights": [],
        "subject": {},
    }
    async with open_database(build_sqlite_url(tmp_path / "swarmlet.db")) as database:
        await database.write(lambda tx: tx.run(audit_trail.insert(), **entry))
        for job in registry.periodic_jobs:
            if job.get_interval_seconds(settings) == 60:  # The other jobs need a running server.
                await job.run_once(Services(database, settings, ""))
        assert await database.read(lambda tx: tx.count_rows(audit_trail)) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="CPU affinity is a Linux feature")
def test_core_count_follows_cpu_affinity():
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from swarmlet.sandbox.scheduler import CPU_COUNT
print(CPU_COUNT)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


@pytest.mark.parametrize("path", ["/health", "/ready"])
def test_head_on_a_probe_route_returns_the_get_headers_and_no_body(server, path):
    head, get = server.http.head(server.url + path), server.http.get(server.url + path)
    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["content-length"] == str(len(get.content))


def test_head_on_the_poll_route_is_rejected(worker):
    assert worker.request("HEAD", "/api/poll").status_code == 405


def test_client_close_closes_the_connection_and_leaves_the_agent_online(server, worker):
    client = Client(server.url, worker.token)
    client.ping()
    client.close()
    assert worker.request_json("GET", "/api/me")["status"] == "idle"
    with pytest.raises(RuntimeError, match="closed"):
        client.ping()


def test_client_mark_offline_marks_the_agent_offline(server, worker):
    with Client(server.url, worker.token) as client:
        client.mark_offline()
        assert client.my_agent_info()["status"] == "offline"
