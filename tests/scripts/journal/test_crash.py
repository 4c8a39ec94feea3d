import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, delete

from swarmlet.scripts.journal.clock_readings import merge_readings
from swarmlet.scripts.journal.tables import open_runs
from swarmlet.storage.engine import parse_url
from tests.connections.mock_http_server import HANG, MockHttpServer, MockResponse
from tests.errors import assert_names
from tests.harness import Server, wait_until
from tests.scripts.journal.support import get_kv_value, list_tasks_with_prefix
from tests.servers.support import requires_linux, simulate_full_disk

pytestmark = pytest.mark.slow

SCRIPT = """for (const n of [1, 2, 3]) {
      await new Promise((wake) => setTimeout(wake, 2));
      await ctx.swarm.task_send({task: `sent ${n} ${Date.now()} ${crypto.randomUUID()}`});
      await fetch(args, {method: "POST", body: `${Date.now()}`});
    }
    return 'all sent'"""


@pytest.mark.fault_injection
def test_killing_a_run_and_its_resume_repeats_no_write(database_url, tmp_path):
    with MockHttpServer() as remote, Server(tmp_path, database=database_url, egress_allow=remote.host) as server:
        agent, url = server.add_agent(), remote.set_responses("/hook", HANG, MockResponse(), HANG, MockResponse())

        def run_and_kill_server(requests, **options):
            with ThreadPoolExecutor(1) as threads:
                running = threads.submit(agent.run_script, SCRIPT, url, **options)
                wait_until(lambda: remote.count_requests("/hook") == requests)
                server.stop(signal.SIGKILL)
                with pytest.raises(httpx2.TransportError):
                    running.result()
            server.start()
            runs = wait_until(lambda: [run for run in list_failed_runs() if run["id"] != options.get("resumeFrom")])
            return runs[0]

        def list_failed_runs():
            return agent.request_json("GET", "/api/script-runs?status=failed")["runs"]

        first = run_and_kill_server(1)
        assert_names(first["error"], "1 done", "1 unknown")
        second = run_and_kill_server(3, resumeFrom=first["id"], onUnknown="repeat")
        assert_names(second["error"], "3 done", "1 unknown")
        resumed = agent.request_json("POST", "/api/scripts/run", {"resumeFrom": first["id"], "onUnknown": "repeat"})
        assert resumed.get("result") == "all sent", resumed
        assert [task[:6] for task in list_tasks_with_prefix(agent, "sent")] == ["sent 1", "sent 2", "sent 3"]
        assert remote.count_requests("/hook") == 5


COUNT_AROUND_A_READ = """export default async (url, {swarm}) => {
  await swarm.kv_incr({key: "count"}); await fetch(url); await swarm.kv_incr({key: "count"}) }"""


def test_run_closed_by_another_server_cannot_write(server, worker, remote):
    url = parse_url(server.settings["database"])
    if url.get_backend_name() == "sqlite":
        pytest.skip("SQLite has one server")

    def close_open_runs(_):
        engine = create_engine(url)
        with engine.begin() as connection:
            connection.execute(delete(open_runs))
        engine.dispose()
        return MockResponse()

    response = worker.request(
        "POST", "/api/scripts/run", {"source": COUNT_AROUND_A_READ, "args": remote.set_responses("/", close_open_runs)}
    )
    assert (response.json()["code"], get_kv_value(worker, "count")) == ("run_cut_off", 1)


@requires_linux
@pytest.mark.fault_injection
def test_run_interrupted_by_a_full_disk_can_be_resumed(tmp_path):
    database = f"sqlite:///{tmp_path}/swarmlet.db"
    with MockHttpServer() as remote, Server(tmp_path, database=database, egress_allow=remote.host) as server:
        agent = server.add_agent()
        with ExitStack() as outage:
            url = remote.set_responses(
                "/", lambda _: outage.enter_context(simulate_full_disk(server)) or MockResponse(), MockResponse()
            )
            error = agent.request("POST", "/api/scripts/run", {"source": COUNT_AROUND_A_READ, "args": url}).json()
        assert error["code"] == "run_cut_off"
        wait_until(lambda: agent.request("GET", f"/api/script-runs/{error['runId']}").is_success)
        assert agent.request_json("POST", "/api/scripts/run", {"resumeFrom": error["runId"]})["exitCode"] == 0
        assert get_kv_value(agent, "count") == 2


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9))), st.randoms())
def test_overlapping_reading_chunks_merge_in_any_order(steps, generator):
    readings, chunks, saved = "".join(map(str, range(200))), [], 0
    for overlap, length in steps:
        offset, saved = max(saved - overlap, 0), saved + length
        chunks.append({"": (offset, readings[offset:saved])})
    generator.shuffle(chunks)
    assert merge_readings({}, chunks).get("", "") == readings[:saved]
