"""Subprocesses that exchange length-prefixed frames with the server, and a pool that starts them on demand.

Work whose duration a caller controls runs in a subprocess, because a process can be killed and a thread cannot.
"""

import asyncio
import io
import os
import resource
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import IO, Protocol, Self, cast

import psutil

from swarmlet.core.subprocess_main import FRAME_LENGTH

_READ_AHEAD_BYTES = 1 << 20
_MAX_STDERR_BYTES = 1 << 16
_MAX_RESPONSE_BYTES = 64 << 20
_MAX_WALL_TIME_FACTOR = 6


class SubprocessExitedError(Exception):
    """The subprocess has exited or was killed. From a `SubprocessPool`, the message says how."""


class FrameTooLargeError(Exception):
    """The subprocess sent a length prefix above the limit. Its stream can no longer be read."""


class FrameProtocol(asyncio.Protocol):
    """The server's end of the socket. `StreamReader` would need two reads for each frame."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._is_closed = False
        self._buffer = bytearray()
        self._large_frame = io.BytesIO()
        """The received part of a frame above `_READ_AHEAD_BYTES`. `getvalue` returns it without a copy."""
        self._loop = asyncio.get_running_loop()
        self._data_waiter: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if not self._wake_receiver() and len(self._buffer) > _READ_AHEAD_BYTES:
            self.transport.pause_reading()

    def connection_lost(self, _: Exception | None) -> None:
        self._is_closed = True
        self._wake_receiver()

    def send(self, frame: bytes) -> None:
        if self.transport.is_closing():
            return
        if len(frame) > _READ_AHEAD_BYTES:
            self.transport.writelines((FRAME_LENGTH.pack(len(frame)), frame))
        else:
            self.transport.write(FRAME_LENGTH.pack(len(frame)) + frame)

    async def receive(self, limit: int) -> bytes:
        buffer = self._buffer
        while True:
            if len(buffer) >= FRAME_LENGTH.size:
                (length,) = FRAME_LENGTH.unpack_from(buffer)
                if length > limit:
                    raise FrameTooLargeError
                if length > _READ_AHEAD_BYTES:
                    if frame := self._extend_large_frame(length):
                        return frame
                elif len(buffer) >= (end := FRAME_LENGTH.size + length):
                    frame = bytes(memoryview(buffer)[FRAME_LENGTH.size : end])
                    del buffer[:end]
                    return frame
            if self._is_closed:
                raise SubprocessExitedError
            self.transport.resume_reading()
            self._data_waiter = self._loop.create_future()
            await self._data_waiter

    def _extend_large_frame(self, length: int) -> bytes | None:
        """Move the buffered part of the frame to `_large_frame`, and return the frame once it has `length` bytes."""
        end = FRAME_LENGTH.size + length - self._large_frame.tell()
        self._large_frame.write(memoryview(self._buffer)[FRAME_LENGTH.size : end])
        if self._large_frame.tell() < length:
            del self._buffer[FRAME_LENGTH.size :]
            return None
        del self._buffer[:end]
        frame, self._large_frame = self._large_frame.getvalue(), io.BytesIO()
        return frame

    def _wake_receiver(self) -> bool:
        if self._data_waiter is None or self._data_waiter.done():
            return False
        self._data_waiter.set_result(None)
        return True


@cache
def _get_reaper() -> subprocess.Popen[bytes]:
    """Return the leader of the subprocesses' process group, which kills the group when its stdin closes.

    The pipe closes however the server exits, so no subprocess outlives it, even one that is not reading its input.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        process_group=0,
    )


class ChildProcess(Protocol):
    """The members of `subprocess.Popen` that `FramedSubprocess` uses."""

    pid: int

    @property
    def stderr(self) -> IO[bytes] | None: ...

    def kill(self) -> None: ...

    def wait(self) -> int: ...


def start_child_process(
    command: Sequence[str], env: Mapping[str, str], stdio_descriptor: int, stderr: int | None = subprocess.PIPE
) -> subprocess.Popen[bytes]:
    """Start `command` in the reaper's process group. Popen's vfork stalls the event loop less than uvloop's fork."""
    return subprocess.Popen(
        command,
        stdin=stdio_descriptor,
        stdout=stdio_descriptor,
        stderr=stderr,
        env=env,
        cwd="/",
        process_group=_get_reaper().pid,
    )


class _StderrTail:
    """Drains a child's stderr pipe, so that a write to it never blocks, and keeps the last 64 KiB."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._tail = pipe, b""
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self._read_chunk)

    def _read_chunk(self) -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), _MAX_STDERR_BYTES):
                self._tail = (self._tail + chunk)[-_MAX_STDERR_BYTES:]
            else:
                self._close_pipe()

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()

    def read_final_text(self) -> str:
        """Return the tail and close the pipe. The child must have exited."""
        if not self._pipe.closed:
            self._read_chunk()
        self._close_pipe()
        return self._tail.decode(errors="replace")


class FramedSubprocess:
    """A subprocess that reads frames from stdin and writes frames to stdout."""

    def __init__(self, process: ChildProcess, frames: FrameProtocol) -> None:
        self._process, self._frames = process, frames
        self.send, self.receive = frames.send, frames.receive
        self.pid = process.pid
        self._stderr = _StderrTail(process.stderr) if process.stderr else None

    @classmethod
    async def start(cls, command: Sequence[str], *, env: Mapping[str, str], data_limit: int | None = None) -> Self:
        """Start `command`. On Linux, `data_limit` limits its private memory in bytes."""
        return await cls.start_with(partial(start_child_process, command, env), data_limit=data_limit)

    @classmethod
    async def start_with(cls, spawn: Callable[[int], ChildProcess], *, data_limit: int | None = None) -> Self:
        """Like `start`. `spawn` starts the process, given the descriptor for its stdin and stdout."""
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            process = spawn(child_socket.fileno())
        if sys.platform == "linux":
            resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
            if data_limit:
                resource.prlimit(process.pid, resource.RLIMIT_DATA, (data_limit, data_limit))
        _, frames = await asyncio.get_running_loop().create_unix_connection(FrameProtocol, sock=parent_socket)
        return cls(process, frames)

    @property
    def is_alive(self) -> bool:
        return not self._frames.transport.is_closing()

    @property
    def write_buffer_size(self) -> int:
        """The number of sent bytes that are still buffered because the subprocess has not read them."""
        return self._frames.transport.get_write_buffer_size()

    def get_cpu_seconds(self) -> float:
        """Return the total CPU time of the process, or 0 if it has exited."""
        try:
            return sum(psutil.Process(self.pid).cpu_times()[:2])
        except psutil.Error:
            return 0

    def kill(self) -> None:
        """Kill the process. Frames that it has sent can still be received. The caller must still call `stop`."""
        self._process.kill()

    async def stop(self) -> tuple[int, str]:
        """Kill the process if it is running. Return its exit status and the last 64 KiB of its stderr."""
        self.kill()
        self._frames.transport.abort()
        status = await asyncio.to_thread(self._process.wait)
        return status, self._stderr.read_final_text() if self._stderr else ""


def build_module_command(name: str, *arguments: str) -> list[str]:
    """Return the command that runs the module `name`, which calls `serve_requests`."""
    return [sys.executable, "-P", "-m", name, *arguments]


@asynccontextmanager
async def _limit_cpu_time(child: FramedSubprocess, cpu_seconds: float) -> AsyncIterator[None]:
    loop, initial_cpu_seconds = asyncio.get_running_loop(), child.get_cpu_seconds()
    timer: asyncio.TimerHandle

    def check_cpu_time() -> None:
        nonlocal timer
        if (remaining_seconds := cpu_seconds - child.get_cpu_seconds() + initial_cpu_seconds) > 0:
            timer = loop.call_later(max(remaining_seconds, cpu_seconds / 10), check_cpu_time)
        elif not limit.expired():
            limit.reschedule(0)

    timer = loop.call_later(cpu_seconds, check_cpu_time)
    try:
        async with asyncio.timeout(cpu_seconds * _MAX_WALL_TIME_FACTOR) as limit:
            yield
    finally:
        timer.cancel()


def _describe_exit(status: int, stderr_text: str) -> str:
    """Return the signal or exit status, and the last line of stderr, which names an uncaught exception."""
    cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    last_line = stderr_text.strip().rpartition("\n")[2][:200]
    return f"{cause} ({last_line})" if last_line else cause


class SubprocessPool:
    def __init__(
        self,
        command: Sequence[str],
        *,
        size: int,
        env: Mapping[str, str] | None = None,
        idle_seconds: float = 60,
        data_limit: int | None = None,
    ) -> None:
        self._command, self._env, self._data_limit = command, env or {}, data_limit
        self._idle_seconds = idle_seconds
        self.keeps_last_process = False
        """Whether the only idle process is exempt from the idle timeout."""
        self._slots = asyncio.Semaphore(size)
        self._idle_timers: dict[FramedSubprocess, asyncio.TimerHandle] = {}
        self._stop_tasks: set[asyncio.Task[object]] = set()

    async def send_request(self, request: bytes, *, timeout_seconds: float, use_cpu_time: bool = False) -> bytes:
        """Wait for a free process, send it `request` and return its response.

        With `use_cpu_time`, `timeout_seconds` is CPU time, so that machine load does not cause a timeout. Raises
        TimeoutError, SubprocessExitedError, or FrameTooLargeError for a response above 64 MiB.
        """
        async with self._slots:
            child = await self._acquire_process()
            try:
                child.send(request)
                async with (
                    _limit_cpu_time(child, timeout_seconds) if use_cpu_time else asyncio.timeout(timeout_seconds)
                ):
                    response = await child.receive(_MAX_RESPONSE_BYTES)
            except SubprocessExitedError:
                raise SubprocessExitedError(_describe_exit(*await child.stop())) from None
            except BaseException:
                self._stop_process(child)
                raise
            self._idle_timers[child] = asyncio.get_running_loop().call_later(
                self._idle_seconds, self._handle_idle_timeout, child
            )
            return response

    async def aclose(self) -> None:
        for child in list(self._idle_timers):
            self._stop_process(child)
        await asyncio.gather(*self._stop_tasks)

    async def _acquire_process(self) -> FramedSubprocess:
        while self._idle_timers:
            # Take the most recently used process, so that the others reach their idle timeout.
            child, timer = self._idle_timers.popitem()
            timer.cancel()
            if child.is_alive:
                return child
            self._stop_process(child)
        return await FramedSubprocess.start(self._command, env=self._env, data_limit=self._data_limit)

    def _handle_idle_timeout(self, child: FramedSubprocess) -> None:
        """Stop `child`, and any process that has been idle for longer because it was the last one."""
        for other in list(self._idle_timers):
            if not (self.keeps_last_process and len(self._idle_timers) == 1):
                self._stop_process(other)
            if other is child:
                return

    def _stop_process(self, child: FramedSubprocess) -> None:
        if timer := self._idle_timers.pop(child, None):
            timer.cancel()
        stop_task = asyncio.create_task(child.stop())
        self._stop_tasks.add(stop_task)
        stop_task.add_done_callback(self._stop_tasks.discard)
