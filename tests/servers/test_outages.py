"""Error responses while the database is unavailable or full, and recovery afterwards."""

import psycopg
import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.durable.support import DurableRun, get_counter
from tests.errors import assert_error
from tests.extensions.support import InstalledExtension, build_bundle, post_task
from tests.harness import Server, wait_until
from tests.servers.support import requires_linux, simulate_full_disk

pytestmark = pytest.mark.fault_injection

KV_DISK_FULL_TRIGGER = """
    CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER full_disk BEFORE INSERT ON kv_entries EXECUTE FUNCTION full_disk()
"""


def get_status_and_code(response):
    return response.status_code, response.json().get("code")


@requires_linux
def test_full_disk_rejects_writes_and_allows_reads(tmp_path):
    with Server(tmp_path, database=None) as server:
        worker = server.add_agent()
        worker.request_json("POST", "/api/kv/n/incr", {})
        with simulate_full_disk(server):
            assert get_status_and_code(worker.request("POST", "/api/kv/n/incr", {})) == (507, "storage_full")
            assert_error(worker.call_tool_expecting_error("send-task", task="x"), "storage_full")
            assert get_counter(worker, "n") == 1
        assert worker.request_json("POST", "/api/kv/n/incr", {})["value"] == 2


def test_runs_and_hooks_retry_after_a_full_disk_without_counting_a_failure(tmp_path):
    """Small writes often still succeed on a full disk, including those that would record a failure."""
    require_postgres()
    url = postgres.get_shared_cluster().create_database()
    hooks = """api.on("post.task.created", async (_, ctx) => { await ctx.state.set("received", 1); });"""
    with (
        Server(tmp_path, database=url, extension_max_failures=1) as server,
        psycopg.connect(url, autocommit=True) as sql,
    ):
        worker, extension = server.add_agent(), InstalledExtension(server.operator, build_bundle(hooks)).enable()
        sql.execute(KV_DISK_FULL_TRIGGER)
        assert get_status_and_code(worker.request("PUT", "/api/kv/k", {"value": 1})) == (507, "storage_full")
        post_task(worker, "x")
        run = DurableRun(worker, 'return (await ctx.swarm.kv_incr({ key: "n" })).data.value;')
        wait_until(lambda: sql.execute("SELECT attempt > 1 FROM durable_runs").fetchone()[0])
        wait_until(lambda: sql.execute("SELECT 1 FROM outbox WHERE attempts > 1").fetchone())
        assert sql.execute("SELECT mishaps FROM durable_runs").fetchone() == (0,)
        sql.execute("DROP TRIGGER full_disk ON kv_entries")
        assert run.wait_for_output(60) == 1
        wait_until(lambda: extension.get_state("received"))
        assert extension.get_record()["status"] == "enabled"


def test_unavailable_database_returns_503_and_server_recovers(tmp_path):
    require_postgres()
    with postgres.Cluster() as cluster, Server(tmp_path, database=cluster.create_database()) as server:
        worker = server.add_agent()
        assert server.http.get(f"{server.url}/ready").json() == {"ready": True}
        DurableRun(worker, "return 1;").wait_for_output(60)
        cluster.stop()
        try:
            for caller in (worker, server.operator):
                assert get_status_and_code(caller.request("GET", "/api/tasks")) == (503, "database_unavailable")
            query = server.operator.request("POST", "/api/db-query", {"sql": "SELECT id FROM agents"})
            assert get_status_and_code(query) == (503, "database_unavailable")
            assert_error(server.operator.call_tool_expecting_error("send-task", task="x"), "database_unavailable")
            assert server.http.get(f"{server.url}/ready").status_code == 503
            assert server.http.get(f"{server.url}/health").status_code == 200
        finally:
            cluster.start()
        wait_until(lambda: server.http.get(f"{server.url}/ready").is_success)
        assert DurableRun(worker, "return 2;").wait_for_output(60) == 2
        cluster.stop()
        try:
            server.stop()
            assert server.process.returncode == 0
        finally:
            cluster.start()
