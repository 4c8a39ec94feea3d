import errno
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.harness import SELECTED_DATABASE, Client, Server, wait_until

pytestmark = pytest.mark.slow


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.fault_injection
def test_sigkill_loses_no_acknowledged_write_and_leaves_no_process(tmp_path, empty_database_url):
    acknowledged = []

    def write_until_killed(agent):
        with suppress(httpx2.TransportError):
            for _ in range(20_000):
                acknowledged.append(agent.call_tool("send-task", task="work")["task"]["id"])  # noqa: PERF401

    with Server(tmp_path, database=empty_database_url) as server, ThreadPoolExecutor(5) as threads:
        agent = server.add_agent()
        agent.call_tool("script-upsert", name="s", source="export default () => 1;")
        threads.submit(agent.run_script, "await ctx.swarm.kv_set({ key: 'spinning', value: 1 }); for (;;);")
        wait_until(lambda: agent.call_tool("kv-get", key="spinning")["entry"])
        writers = [threads.submit(write_until_killed, agent) for _ in range(4)]
        wait_until(lambda: len(acknowledged) > 100)
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert any(child.name() == "deno" for child in children)

        server.stop(signal.SIGKILL)

        wait_until(lambda: all(map(has_exited, children)))
        assert [writer.result() for writer in writers] == [None] * 4
        server.start()
        assert set(acknowledged) <= {task["id"] for task in agent.call_tool("get-tasks", limit=10_000)["tasks"]}


def test_sigterm_lets_a_running_script_finish(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as thread:
        body = "await ctx.swarm.kv_set({ key: 'k', value: 1 }); await new Promise((r) => setTimeout(r, 500)); return 1;"
        run_future = thread.submit(server.operator.evaluate_script, body)
        wait_until(lambda: server.operator.call_tool("kv-get", key="k")["entry"])
        server.stop()
        assert (run_future.result(), server.process.returncode) == (1, 0)


def test_generated_key_is_private_and_persistent_and_tokens_are_not_stored(tmp_path):
    data = tmp_path / "new"
    with Server(data, operator_key=None) as server:
        operator = Client(server, (data / "operator.key").read_text().strip())
        token = operator.request_json("POST", "/api/agents", {"name": "a"})["token"]
        for path in (data / "operator.key", *data.glob("swarmlet.db"), *data.glob("swarmlet.db-*")):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert token.encode() not in path.read_bytes()
        server.stop()
        server.start()
        assert len(operator.request_json("GET", "/api/agents")["agents"]) == 1


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ([], os.strerror(errno.EADDRINUSE)),
        (["--port", "0"], "swarmlet.db"),
        (["--port", "70000"], "`port`"),
        (["--port", "0", "--database", "mysql://x"], "postgresql://"),
        (["--port", "0", "--data", "/dev/null/x"], "/dev/null/x"),
    ],
)
def test_startup_failure_prints_its_cause_without_a_traceback(server, options, expected_text):
    if expected_text == "swarmlet.db" and SELECTED_DATABASE == "postgresql":
        pytest.skip("servers may share a PostgreSQL")
    process = server.run_command("serve", *options)
    assert process.returncode == 1
    assert expected_text in process.stderr
    assert "Traceback" not in process.stderr


def test_the_version_option_prints_the_version_that_health_reports(server):
    version = server.http.get(f"{server.url}/health").json()["version"]
    assert server.run_command("--version").stdout == f"swarmlet {version}\n"
