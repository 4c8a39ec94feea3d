"""Python scripts that run away or crash end only their own run."""

import asyncio
import os
import signal
import sys

import psutil
import pytest

from swarmlet.sandbox.models import SandboxJob
from swarmlet.sandbox.python import fork_server
from tests.harness import Server, find_child_processes, wait_until
from tests.sandbox.support import CONFIG, RecordingHost, SandboxClient, build_entry, create_executor, wait_until_async
from tests.scripts.languages.support import build_python_script

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

IMPORTS = "import asyncio, ctypes, os, re, signal, sys, threading, time\n"
FORK_SERVER = "fork_server_main"


@pytest.fixture(scope="module")
async def executor(anyio_backend):
    async with create_executor() as executor:
        yield executor


async def run_body(executor, body, host=None, timeout_seconds=30):
    job = SandboxJob("agent-1", build_python_script(body, IMPORTS), None, timeout_seconds, "python", config=CONFIG)
    return await executor.run_job(job, host or RecordingHost())


async def assert_next_run_succeeds(executor):
    assert (await run_body(executor, "return 1")).result == 1


@pytest.mark.parametrize(
    "body",
    [
        "while True: pass",
        "while True: await asyncio.sleep(0)",
        "re.match('(a+)+$', 'a' * 99 + 'b')",
        "await ctx.swarm.hang()",
        "ctx.swarm.hang()",
        "time.sleep(1e9)",
        "await asyncio.sleep(float('inf'))",
        "await asyncio.Event().wait()",
        "threading.Event().wait()",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True:\n    try: sum(range(10**12))\n    except: pass",
        "os.close(3)\nwhile True: pass",
    ],
)
async def test_a_runaway_script_is_killed_and_keeps_its_logs(executor, body):
    host = RecordingHost()
    outcome = await run_body(executor, f"print(os.getpid())\n{body}", host, timeout_seconds=1)
    assert outcome.failure.kind == ("killed" if "close" in body else "timeout")
    await wait_until_async(lambda: not host.in_flight_count and not psutil.pid_exists(int(outcome.stdout)))
    await assert_next_run_succeeds(executor)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits an allocation when it is made.")
@pytest.mark.parametrize(
    "body",
    [
        "return len(bytearray(2**30))",
        "chunks = []\nwhile True: chunks.append(b'x' * 2**20)",
        "rows = []\nwhile True: rows.append('x' * (400 + len(rows) % 2))",
    ],
)
async def test_a_script_over_the_memory_limit_fails_with_oom(executor, body):
    assert (await run_body(executor, body)).failure.kind == "oom"
    await assert_next_run_succeeds(executor)


async def test_a_script_may_use_400_mb(executor):
    assert (await run_body(executor, "return len(b'x' * (400 << 20)) >> 20")).result == 400


@pytest.mark.parametrize(
    ("body", "kind", "name"),
    [
        ("ctypes.string_at(0)", "executor_error", "SandboxError"),
        ("os.abort()", "executor_error", "SandboxError"),
        ("os._exit(0)", "executor_error", "SandboxError"),
        ("os.write(3, b'\\0\\0\\0\\1?')", "executor_error", "SandboxError"),
        ("sys.exit(2)", "eval_error", "SystemExit"),
        ("raise KeyboardInterrupt", "eval_error", "KeyboardInterrupt"),
        ("asyncio.current_task().cancel()\nawait asyncio.sleep(1)", "eval_error", "CancelledError"),
        ("rows = []\nfor _ in range(10**6): rows = [rows]\nreturn rows", "eval_error", "RecursionError"),
        ("return 'x' * (65 << 20)", "eval_error", "ValueError"),
    ],
)
async def test_a_crash_fails_only_its_own_run(executor, body, kind, name):
    failure = (await run_body(executor, body)).failure
    assert (failure.kind, failure.name) == (kind, name)
    await assert_next_run_succeeds(executor)


async def test_a_thread_that_outlives_main_is_killed(executor):
    body = "threading.Thread(target=time.sleep, args=[1e6]).start()\nreturn os.getpid()"
    pid = (await run_body(executor, body)).result
    await wait_until_async(lambda: not psutil.pid_exists(pid))


async def test_a_log_flood_is_truncated(executor):
    outcome = await run_body(executor, "for n in range(10**5): print('é' * 50)\nreturn 1")
    assert (outcome.result, outcome.stdout_truncated) == (1, True)
    assert len(outcome.stdout.encode()) <= 1 << 20


async def test_each_run_gets_a_new_process_and_new_random_values(executor):
    body = "import random\nseen = hasattr(re, 'mark')\nre.mark = 1\nreturn [seen, os.getpid(), random.random()]"
    outcomes = await asyncio.gather(*[run_body(executor, body) for _ in range(12)])
    assert [len(set(column)) for column in zip(*[outcome.result for outcome in outcomes], strict=True)] == [1, 12, 12]
    assert outcomes[-1].result[0] is False


@pytest.mark.parametrize("target", ["os.getpid()", "os.getppid()"], ids=["run", "fork_server"])
async def test_an_externally_killed_process_fails_its_run_as_killed(executor, target):
    async def kill_process(_, arguments):
        os.kill(arguments["pid"], signal.SIGKILL)
        await asyncio.Event().wait()

    outcome = await run_body(executor, f"await ctx.swarm.hook(pid={target})", RecordingHost(kill_process))
    assert outcome.failure.kind == "killed"
    await asyncio.sleep(0.1)  # The idle processes die with the fork server, and their sockets close.
    await assert_next_run_succeeds(executor)


async def test_without_confinement_python_is_rejected_and_typescript_runs(monkeypatch):
    monkeypatch.setattr(fork_server, "get_unavailable_reason", lambda: "Landlock is disabled.")
    fork_servers = find_child_processes(os.getpid(), FORK_SERVER)
    async with create_executor() as executor:
        failure = (await run_body(executor, "return 1")).failure
        assert failure.kind == "executor_error"
        assert "Landlock is disabled." in failure.message
        assert set(find_child_processes(os.getpid(), FORK_SERVER)) <= set(fork_servers)
        assert await SandboxClient(executor).run_for_result(build_entry("return 1")) == 1


@pytest.mark.fault_injection
def test_a_busy_script_dies_with_the_server(tmp_path):
    with Server(tmp_path) as server:
        agent = server.add_agent()
        body = "await ctx.swarm.kv_set(key='pid', value=os.getpid())\nwhile True: pass"
        agent.request_json(
            "POST", "/api/script-runs", {"source": build_python_script(body, IMPORTS), "language": "python"}
        )
        script = psutil.Process(wait_until(lambda: agent.request("GET", "/api/kv/pid").json().get("value")))
        processes = [script, script.parent()]
        server.stop(signal.SIGKILL)

    def is_dead(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_dead, processes)))
