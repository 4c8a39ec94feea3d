import asyncio
import random
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.subprocess_main import FRAME_LENGTH
from swarmlet.core.subprocess_pool import (
    FramedSubprocess,
    FrameProtocol,
    FrameTooLargeError,
    SubprocessExitedError,
    SubprocessPool,
)

pytestmark = pytest.mark.slow


async def connect_protocol():
    parent_socket, child_socket = socket.socketpair()
    child_socket.setblocking(False)
    _, frames = await asyncio.get_running_loop().create_unix_connection(FrameProtocol, sock=parent_socket)
    return frames, child_socket


def encode_frames(*bodies):
    return b"".join(FRAME_LENGTH.pack(len(body)) + body for body in bodies)


@given(st.lists(st.binary(max_size=20), max_size=6), st.integers(1, 30), st.integers(0, 5))
def test_frames_are_reassembled_from_any_chunks_and_truncated_frame_raises(bodies, chunk_size, partial_length):
    async def run_scenario():
        frames, child_socket = await connect_protocol()
        stream = encode_frames(*bodies) + encode_frames(b"unfinished")[:partial_length]

        async def write_chunks():
            with child_socket:
                for start in range(0, len(stream), chunk_size):
                    child_socket.send(stream[start : start + chunk_size])
                    await asyncio.sleep(0)

        write_task = asyncio.create_task(write_chunks())
        assert [await frames.receive(20) for _ in bodies] == bodies
        with pytest.raises(SubprocessExitedError):
            await frames.receive(20)
        await write_task

    asyncio.run(run_scenario())


def test_large_frames_are_reassembled_across_a_cancelled_receive():
    async def run_scenario():
        frames, child_socket = await connect_protocol()
        bodies = [random.Random(length).randbytes(length) for length in (3 << 20, 0, (1 << 20) + 1, 2 << 20, 5)]
        stream, loop = encode_frames(*bodies), asyncio.get_running_loop()
        with child_socket:
            receive_task = asyncio.create_task(frames.receive(3 << 20))
            await loop.sock_sendall(child_socket, stream[: 2 << 20])
            receive_task.cancel()
            write_task = asyncio.create_task(loop.sock_sendall(child_socket, stream[2 << 20 :]))
            await asyncio.wait([receive_task])
            assert [await frames.receive(3 << 20) for _ in bodies] == bodies
            await write_task
        frames.transport.close()

    asyncio.run(run_scenario())


def test_unread_frames_apply_backpressure_to_the_sender():
    async def run_scenario():
        frames, child_socket = await connect_protocol()
        bodies = [bytes([index]) * (1 << 20) for index in range(8)]
        with child_socket:
            write_task = asyncio.create_task(
                asyncio.get_running_loop().sock_sendall(child_socket, encode_frames(*bodies))
            )
            while frames.transport.is_reading() and not write_task.done():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            assert not write_task.done()
            assert [await frames.receive(1 << 20) for _ in bodies] == bodies
        frames.transport.close()

    asyncio.run(run_scenario())


def test_subprocess_echoes_frames_and_oversized_frame_is_rejected():
    async def run_scenario():
        child = await FramedSubprocess.start(["/bin/cat"], env={})
        for frame in (b"", b"a", bytes(range(256)) * 10_000):
            child.send(frame)
            assert await child.receive(len(frame)) == frame
        child.send(b"ab")
        with pytest.raises(FrameTooLargeError):
            await child.receive(1)
        await child.stop()
        assert not child.is_alive

    asyncio.run(run_scenario())


def test_stop_returns_exit_status_and_stderr():
    async def run_scenario():
        child = await FramedSubprocess.start(["/bin/sh", "-c", "echo why >&2; exit 3"], env={})
        with pytest.raises(SubprocessExitedError):
            await child.receive(1)
        return await child.stop()

    assert asyncio.run(run_scenario()) == (3, "why\n")


SERVER_PROGRAM = """
import asyncio
from swarmlet.core.subprocess_pool import FramedSubprocess

async def main():
    child = await FramedSubprocess.start(["/bin/sleep", "60"], env={})
    print(child.pid, flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""


def test_subprocess_exits_when_its_server_is_killed():
    with subprocess.Popen([sys.executable, "-c", SERVER_PROGRAM], stdout=subprocess.PIPE) as server:
        child = psutil.Process(int(server.stdout.readline()))
        server.kill()
    _, survivors = psutil.wait_procs([child], timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)


def send_request(command, **options):
    async def run_request():
        pool = SubprocessPool(command, size=1)
        try:
            return await pool.send_request(b"echo", **options)
        finally:
            await pool.aclose()

    return asyncio.run(run_request())


def test_cpu_timeout_ignores_sleep_and_wall_timeout_does_not():
    slow_command = ["/bin/sh", "-c", "/bin/sleep 1.3; exec /bin/cat"]
    assert send_request(slow_command, timeout_seconds=1.2, use_cpu_time=True) == b"echo"
    with pytest.raises(TimeoutError):
        send_request(slow_command, timeout_seconds=0.1)


@pytest.mark.parametrize("command", [[sys.executable, "-c", "while True: pass"], ["/bin/sleep", "60"]])
def test_cpu_timeout_stops_busy_and_sleeping_processes(command):
    with pytest.raises(TimeoutError):
        send_request(command, timeout_seconds=0.1, use_cpu_time=True)


def test_only_the_last_process_outlives_the_idle_timeout():
    async def run_scenario():
        code = "import os, swarmlet.core.subprocess_main as main; main.serve_requests(lambda _: b'%d' % os.getpid())"
        pool = SubprocessPool([sys.executable, "-c", code], size=2, idle_seconds=0.01)
        pool.keeps_last_process = True
        try:
            for _ in range(2):
                pids = await asyncio.gather(*(pool.send_request(b"", timeout_seconds=30) for _ in range(2)))
                await asyncio.sleep(0.05)
                await asyncio.gather(*pool._stop_tasks)
                (running_pid,) = [pid for pid in pids if psutil.pid_exists(int(pid))]
                assert await pool.send_request(b"", timeout_seconds=30) == running_pid
        finally:
            await pool.aclose()

    asyncio.run(run_scenario())
