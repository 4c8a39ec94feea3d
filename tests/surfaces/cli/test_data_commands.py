"""The commands `backup`, `restore`, `migrate` and `rotate-key`."""

import os
import pty
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.durable.support import DurableRun, get_counter
from tests.harness import ENCRYPTION_KEY, Server, wait_until

pytestmark = pytest.mark.slow

SECRET = "a-secret-that-must-survive-1"
BODY = """
    await ctx.swarm.kv_incr({ key: "begun" });
    await ctx.fs.writeFile("/tmp/scratch", "é😀");
    const output = await ctx.step.agentTask("ask", { task: "Answer" });
    return [output, args, (await ctx.sh("cat /tmp/scratch")).stdout];
"""


def run_command(server, *arguments, **options):
    process_result = server.run_command(*arguments, **options)
    assert process_result.returncode == 0, process_result.stderr
    return process_result.stdout


def run_failing_command(server, *arguments):
    process_result = server.run_command(*arguments)
    assert (process_result.returncode, "Traceback" in process_result.stderr) == (1, False), process_result.stderr
    return process_result.stderr


def test_running_durable_run_survives_backup_restore_key_rotation_and_migration(tmp_path):
    require_postgres()
    file, url, stop_event = tmp_path / "backup.db", postgres.get_shared_cluster().create_database(), Event()
    with Server(tmp_path / "first", database=None) as server, ThreadPoolExecutor(1) as thread:
        agent = server.add_agent()
        server.operator.request_json("PUT", "/api/config", {"key": "KEPT_TOKEN", "value": SECRET, "scope": "global"})
        run = DurableRun(agent, BODY, {"n": 1})
        run.wait_for_step("ask")

        def write_until_stopped():
            while not stop_event.wait(0.01):
                agent.call_tool("kv-incr", key="busy")

        writer_future = thread.submit(write_until_stopped)
        try:
            acknowledged = wait_until(lambda: get_counter(agent, "busy"))
            assert "checked them" in run_command(server, "backup", file)
        finally:
            stop_event.set()
        writer_future.result()
        assert "swarmlet serve" in run_failing_command(server, "migrate", "--to", url)

    data = tmp_path / "second"
    server.settings.update(data=data, encryption_key=None)
    run_command(server, "restore", file)
    (data / "encryption.key").write_text(ENCRYPTION_KEY)
    run_command(server, "rotate-key")
    run_command(server, "migrate", "--to", url)

    with Server(data, database=url, encryption_key=None) as moved:
        agent.server = moved
        assert "swarmlet serve" in run_failing_command(moved, "rotate-key")
        run.finish_task("ask", "42")
        assert run.wait_for_output() == ["42", {"n": 1}, "é😀"]
        assert get_counter(agent, "begun") == 1
        assert get_counter(agent, "busy") >= acknowledged
        assert SECRET in moved.operator.request("GET", "/api/config?includeSecrets=true").text
        assert agent.call_tool("send-task", task="Numbering goes on")["task"]["id"]


def test_two_servers_may_start_at_once_on_an_empty_database(tmp_path):
    require_postgres()
    url = postgres.get_shared_cluster().create_database()
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        first, second = threads.map(stack.enter_context, [Server(tmp_path / n, database=url) for n in "ab"])
        agent = first.add_agent()
        assert [entry["id"] for entry in second.operator.request_json("GET", "/api/agents")["agents"]] == [agent.id]


def test_a_terminal_shows_the_progress_of_a_copy(server, tmp_path):
    master_fd, slave_fd = pty.openpty()
    with os.fdopen(slave_fd, "w") as terminal:
        environment = server.build_environment() | {"TERM": "xterm"}
        process = server.launch_process(
            ["backup", tmp_path / "backup.db"], env=environment, stdout=terminal, stderr=terminal
        )
    output = b""
    with os.fdopen(master_fd, "rb", buffering=0) as screen:
        while b"checked them" not in output:
            chunk = screen.read(65536)
            assert chunk, output
            output += chunk
        assert process.wait(60) == 0
    assert re.search(rb"Checking.*100%", output)
