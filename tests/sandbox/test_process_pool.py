"""Scheduling of runs, and the size of the process pool."""

import asyncio

import pytest

from swarmlet.core.errors import StartupError
from swarmlet.sandbox import deno, process_pool, scheduler
from tests.sandbox.support import (
    RecordingHost,
    SandboxClient,
    build_entry,
    create_executor,
    list_sandbox_processes,
    wait_until_async,
)

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

TRIVIAL_SOURCE = build_entry("return 1")
PROCESS_ID_SOURCE = build_entry("return performance.timeOrigin")
"""`performance.timeOrigin` is constant within a process, so it identifies the process."""
HOOK_SOURCE = build_entry("return await ctx.swarm.hook(args)")


class Gate:
    """Blocks runs until `opened` is set, and records the order in which they started."""

    def __init__(self, sandbox):
        self.sandbox, self.opened, self.started = sandbox, asyncio.Event(), []

    async def _block_call(self, host, args):
        self.started.append(args[0])
        await self.opened.wait()

    def start_run(self, identity):
        host = RecordingHost(self._block_call)
        return asyncio.create_task(
            self.sandbox.run_for_result(HOOK_SOURCE, args=[identity], identity=identity, host=host)
        )


async def test_a_process_serves_one_identity_and_is_reused():
    async with create_executor() as executor:
        process_ids = [
            await SandboxClient(executor).run_for_result(PROCESS_ID_SOURCE, identity=identity) for identity in "abab"
        ]
    assert process_ids[:2] == process_ids[2:]
    assert process_ids[0] != process_ids[1]
    assert not list_sandbox_processes()


async def test_blocked_runs_do_not_starve_a_short_run():
    async with create_executor() as executor:
        gate = Gate(SandboxClient(executor))
        blocked_runs = [gate.start_run("a") for _ in range(4)]
        await wait_until_async(lambda: len(gate.started) == 4)
        assert await gate.sandbox.run_for_result(TRIVIAL_SOURCE, identity="a") == 1
        gate.opened.set()
        await asyncio.gather(*blocked_runs)


async def test_one_identity_cannot_take_the_whole_budget(monkeypatch):
    monkeypatch.setattr(scheduler, "RESERVED_SHARE", 0.5)
    async with create_executor(memory_mb=128) as executor:
        gate = Gate(SandboxClient(executor))
        blocked_runs = [gate.start_run("a") for _ in range(20)]
        await asyncio.sleep(1)
        assert await gate.sandbox.run_for_result(TRIVIAL_SOURCE, identity="b") == 1
        assert len(gate.started) < 8
        gate.opened.set()
        await asyncio.gather(*blocked_runs)


async def test_identities_are_scheduled_fairly_when_the_budget_is_full():
    async with create_executor(memory_mb=1) as executor:
        gate = Gate(SandboxClient(executor))
        gate.opened.set()
        await asyncio.gather(*[gate.start_run(identity) for identity in "aaaaaab"])
        assert gate.started.index("b") <= 2
        await wait_until_async(lambda: len(list_sandbox_processes()) <= 1)


async def test_nested_runs_never_deadlock():
    async with create_executor(memory_mb=1) as executor:
        sandbox = SandboxClient(executor)

        async def run_children(parent, args):
            if not args[0]:
                return 1
            children = (
                sandbox.run_for_result(HOOK_SOURCE, args=[args[0] - 1], host=RecordingHost(run_children), parent=parent)
                for _ in "ab"
            )
            return sum(await asyncio.gather(*children))

        root_runs = (sandbox.run_for_result(HOOK_SOURCE, args=[2], host=RecordingHost(run_children)) for _ in "ab")
        assert await asyncio.gather(*root_runs) == [4, 4]


async def test_the_wait_for_a_process_is_bounded(monkeypatch):
    monkeypatch.setattr(scheduler, "QUEUE_TIMEOUT_SECONDS", 0.1)
    async with create_executor(memory_mb=1) as executor:
        gate = Gate(SandboxClient(executor))
        first, cancelled = gate.start_run("a"), gate.start_run("a")
        await wait_until_async(lambda: gate.started)
        cancelled.cancel()
        failure = await gate.sandbox.run_for_failure(TRIVIAL_SOURCE)
        assert (failure.kind, "0.1 s" in failure.message) == ("executor_error", True)
        gate.opened.set()
        await first
        assert gate.started == ["a"]


async def test_an_idle_process_is_stopped_and_an_unassigned_one_remains(monkeypatch):
    monkeypatch.setattr(process_pool, "IDLE_TIMEOUT_SECONDS", 0.1)
    async with create_executor() as executor:
        first = list_sandbox_processes()
        await SandboxClient(executor).run_for_result(TRIVIAL_SOURCE)
        await wait_until_async(lambda: len(list_sandbox_processes()) == 1 and list_sandbox_processes() != first)


async def test_an_externally_killed_process_fails_only_its_run():
    async with create_executor() as executor:
        sandbox, host, (process,) = SandboxClient(executor), RecordingHost(), list_sandbox_processes()
        run = asyncio.create_task(sandbox.run_for_failure(build_entry("await ctx.swarm.hang()"), host=host))
        await wait_until_async(lambda: host.in_flight_count)
        process.kill()
        assert (await run).kind == "killed"
        assert await sandbox.run_for_result(TRIVIAL_SOURCE) == 1


async def test_a_runtime_that_cannot_start_is_reported(monkeypatch, tmp_path):
    async with create_executor() as executor:
        monkeypatch.setattr(deno, "BUNDLE_DIRECTORY", tmp_path)
        await SandboxClient(executor).run_for_result(TRIVIAL_SOURCE, identity="a")
        failure = await SandboxClient(executor).run_for_failure(TRIVIAL_SOURCE, identity="b")
        assert (failure.kind, "runtime.js" in failure.message) == ("executor_error", True)
    with pytest.raises(StartupError, match=r"runtime\.js"):
        await create_executor().__aenter__()


async def test_one_unassigned_process_is_kept_per_recent_identity(monkeypatch):
    monkeypatch.setattr(process_pool, "SURPLUS_IDLE_SECONDS", 0)
    async with create_executor() as executor:
        unassigned = executor._scheduler._pool._unassigned["typescript"]
        for identity in "abab":
            await SandboxClient(executor).run_for_result(TRIVIAL_SOURCE, identity=identity)
        await wait_until_async(lambda: len(unassigned) == 2)
        monkeypatch.setattr(process_pool, "ARRIVAL_WINDOW_SECONDS", 0)
        await wait_until_async(lambda: len(unassigned) == 1)


@pytest.mark.parametrize(("waits", "slowdown", "grows"), [(False, 1, False), (True, 1, True), (True, 10, False)])
async def test_processes_exceed_the_cpu_count_only_for_waiting_runs_on_an_idle_host(
    monkeypatch, waits, slowdown, grows
):
    body = "await ctx.swarm.echo({});" if waits else ""
    monkeypatch.setattr(process_pool.ProcessPool, "slowdown", slowdown)
    overrides = {"SHORT_RUN_SECONDS": 60, "LONG_WAIT_SECONDS": 0, "GROUP_COMMIT_PROCESS_COUNT": 1, "CPU_COUNT": 1}
    for name, value in overrides.items():
        monkeypatch.setattr(scheduler, name, value)
    async with create_executor() as executor:
        sandbox, source = SandboxClient(executor), build_entry(f"{body} return performance.timeOrigin")
        await sandbox.run_for_result(source)
        await wait_until_async(lambda: executor._scheduler._pool._unassigned["typescript"])
        process_ids = set(await asyncio.gather(*(sandbox.run_for_result(source) for _ in range(20))))
    assert (len(process_ids) > 1) == grows


async def test_crashed_sweeper_is_reported_and_restarted(monkeypatch):
    errors, swept = [RuntimeError()], asyncio.Event()

    def sweep_processes(pool):
        if errors:
            raise errors.pop()
        swept.set()

    monkeypatch.setattr(process_pool.ProcessPool, "_sweep_processes", sweep_processes)
    async with create_executor() as executor, asyncio.timeout(30):
        await swept.wait()
        assert executor.supervisor.list_failed_services() == ["sandbox sweeper"]


async def test_an_unassigned_process_is_kept_for_each_expected_identity_without_a_process(monkeypatch):
    monkeypatch.setattr(process_pool, "SURPLUS_IDLE_SECONDS", 0)
    async with create_executor() as executor:
        pool = executor._scheduler._pool
        for identity in "abcab":
            executor.expect_identity(identity)
        await wait_until_async(lambda: len(pool._unassigned["typescript"]) == 3 and not pool._starting)
        await SandboxClient(executor).run_for_result(TRIVIAL_SOURCE, identity="a")
        executor.expect_identity("a")
        assert (len(pool._unassigned["typescript"]), pool._starting) == (2, {})
        monkeypatch.setattr(process_pool, "ARRIVAL_WINDOW_SECONDS", 0)
        await wait_until_async(lambda: len(pool._unassigned["typescript"]) == 1)


async def test_only_identities_with_one_run_lose_their_process_to_new_identities(monkeypatch):
    monkeypatch.setattr(process_pool, "MAX_ONE_TIME_IDENTITIES", 1)
    process_ids = {identity: [] for identity in "abcd"}
    async with create_executor() as executor:
        for identity in "aabcbdab":
            process_id = await SandboxClient(executor).run_for_result(PROCESS_ID_SOURCE, identity=identity)
            process_ids[identity].append(process_id)
    assert process_ids["a"][0] == process_ids["a"][1] == process_ids["a"][2]
    assert process_ids["b"][0] != process_ids["b"][1] == process_ids["b"][2]


async def test_an_idle_process_frees_its_garbage_and_is_reused(monkeypatch):
    monkeypatch.setattr(process_pool, "COMPACT_AFTER_SECONDS", 0)
    source = build_entry("Array.from({ length: 300_000 }, (_, id) => ({ id })); return performance.timeOrigin")
    async with create_executor() as executor:
        process_id = await SandboxClient(executor).run_for_result(source)
        (process,) = executor._scheduler._pool._idle["agent-1", "typescript"]
        initial_bytes = process.memory_bytes
        await wait_until_async(lambda: process.compacted_bytes)
        assert process.memory_bytes < initial_bytes - (8 << 20)
        assert await SandboxClient(executor).run_for_result(source) == process_id


@pytest.mark.parametrize(("change", "is_reused"), [("", True), ("Object.prototype.leak = 1", False)])
async def test_a_run_waits_for_compaction_and_gets_a_new_process_if_that_fails(change, is_reused):
    async with create_executor() as executor:
        sandbox = SandboxClient(executor)
        process_id = await sandbox.run_for_result(build_entry(f"{change}; return performance.timeOrigin"))
        (process,) = executor._scheduler._pool._idle["agent-1", "typescript"]
        process.start_compaction(loads_zod=True)
        assert (await sandbox.run_for_result(PROCESS_ID_SOURCE) == process_id) == is_reused


async def test_an_unassigned_process_preloads_zod(monkeypatch):
    source = build_entry("return z.string().parse('a')", 'import * as z from "zod";')
    async with create_executor(preloads_zod=True) as executor:
        (process,) = executor._scheduler._pool._unassigned["typescript"]
        await wait_until_async(lambda: process.compacted_bytes)
        requested_names, read_bundle = [], deno.read_lazy_bundle
        monkeypatch.setattr(deno, "read_lazy_bundle", lambda name: requested_names.append(name) or read_bundle(name))
        assert (await SandboxClient(executor).run_for_result(source), requested_names) == ("a", [])
