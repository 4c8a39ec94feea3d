"""Timeouts, the memory limit and protocol violations."""

import asyncio
import sys

import pytest

from swarmlet.core.subprocess_main import FRAME_LENGTH
from swarmlet.core.subprocess_pool import FramedSubprocess
from swarmlet.sandbox.execution import Execution
from swarmlet.sandbox.models import SandboxJob
from swarmlet.sandbox.process import SandboxProcess
from tests.errors import assert_names
from tests.sandbox.support import METHODS, SandboxClient, build_entry, create_executor, wait_until_async

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.mark.parametrize(
    ("body", "awaited"),
    [
        ("while (true);", "loop"),
        ("while (true) await null", "loop"),
        ("await ctx.swarm.hang()", "ctx.swarm.hang"),
        ("ctx.swarm.hang()", "ctx.swarm.hang"),
        ("await new Promise((resolve) => setTimeout(resolve, 1e12))", "timer"),
        ("await new Promise(() => {})", "promise"),
    ],
)
async def test_a_timeout_reports_what_was_awaited_and_preserves_the_logs(sandbox, host, body, awaited):
    outcome = await sandbox.run_script(build_entry(f'console.log("before"); {body}'), timeout_seconds=0.4, host=host)
    assert (outcome.failure.kind, outcome.stdout) == ("timeout", "before\n")
    assert_names(outcome.failure.message, awaited, "0.4 s")
    await wait_until_async(lambda: not host.in_flight_count)
    assert await sandbox.run_for_result(build_entry("return 1")) == 1


async def test_cancelling_a_run_cancels_its_calls(sandbox, host):
    run = asyncio.create_task(sandbox.run_script(build_entry("await ctx.swarm.hang()"), host=host))
    await wait_until_async(lambda: host.in_flight_count)
    run.cancel()
    await wait_until_async(lambda: host.cancelled == ["hang"])
    assert await sandbox.run_for_result(build_entry("return 1")) == 1


def build_allocating_script(megabytes, chunk):
    return build_entry(f"const held = []; while (held.length < {megabytes}) held.push({chunk}); return held.length")


CHUNKS = {"heap": "new Array(1 << 17).fill(0.5)", "buffers": "new Uint8Array(1 << 20).fill(1)"}


@pytest.mark.parametrize("chunk", CHUNKS.values(), ids=CHUNKS)
async def test_a_script_may_use_300_mb_and_fails_with_oom_at_1024_mb(sandbox, chunk):
    assert await sandbox.run_for_result(build_allocating_script(300, chunk)) == 300
    failure = await sandbox.run_for_failure(build_allocating_script(1024, chunk))
    assert failure.kind == "oom"
    assert "512 MB" in failure.message


async def test_the_memory_limit_is_enforced_without_rlimit(monkeypatch):
    monkeypatch.setattr(SandboxProcess, "_limit_memory", lambda self: None)
    body = "const held = new Uint8Array(1 << 30).fill(1); await ctx.swarm.hang(); return held.length"
    async with create_executor() as executor:
        assert (await SandboxClient(executor).run_for_failure(build_entry(body))).kind == "oom"


def encode_frames(*bodies):
    return b"".join(FRAME_LENGTH.pack(len(body)) + body for body in bodies)


INVALID_STREAMS = {
    "empty frame": encode_frames(b""),
    "unknown kind": encode_frames(b"?"),
    "huge frame": b"\xff\xff\xff\xff",
    "call without fields": encode_frames(b"C1"),
    "unknown method": encode_frames(b"C1\0other\0{}"),
    "repeated id": encode_frames(b"C1\0hang\0{}", b"C1\0hang\0{}"),
    "too many calls": encode_frames(*(b"C%d\0hang\0{}" % n for n in range(100))),
    "result with a call open": encode_frames(b"C1\0hang\0{}", b"R1"),
    "bad wait": encode_frames(b"W-1"),
    "out of turn": encode_frames(b"W", b"R1"),
    "empty log": encode_frames(b"O"),
    "bad failure": encode_frames(b'F{"kind":"killed"}'),
    "tainted before any run": encode_frames(b"X"),
}


@pytest.mark.parametrize("stream", INVALID_STREAMS.values(), ids=INVALID_STREAMS)
async def test_a_malformed_frame_ends_the_run_and_the_process(host, stream):
    program = f"import os, time; os.write(1, {stream!r}); time.sleep(60)"
    process = SandboxProcess(await FramedSubprocess.start([sys.executable, "-Sc", program], env={}))
    outcome = await Execution(process, SandboxJob("agent-1", "", None, 20), host, frozenset(METHODS)).run()
    assert (outcome.failure.kind, process.is_usable) == ("executor_error", False)
    await process.stop()
    assert not host.in_flight_count
