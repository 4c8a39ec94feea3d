"""The client of the fork server (`fork_server_main.py`), and the processes that it forks."""

import asyncio
import os
import signal
import socket
from contextlib import suppress
from typing import Any, Self

import orjson

from swarmlet.core.errors import StartupError
from swarmlet.core.subprocess_main import FRAME_LENGTH
from swarmlet.core.subprocess_pool import FramedSubprocess, FrameProtocol, SubprocessExitedError, build_module_command
from swarmlet.sandbox.confinement.self_test import get_unavailable_reason
from swarmlet.sandbox.process import START_TIMEOUT_SECONDS, SandboxProcess
from swarmlet.sandbox.protocol import MEMORY_LIMIT_BYTES
from swarmlet.sandbox.python.packages import resolve_packages

_MAX_REPLY_BYTES = 4096
_ENVIRONMENT = {
    "TZ": "UTC",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",  # A replay on another fork server must iterate a set in the same order.
    "PYTHONTZPATH": "",  # Time zones come from the tzdata package.
    "PYDANTIC_DISABLE_PLUGINS": "__all__",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


class _ForkServerProcess(FramedSubprocess):
    """One execution of the fork server."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._lock = asyncio.Lock()

    async def send_request(self, request: object, descriptor: int | None = None) -> Any:
        """Return the reply. Raises ChildGoneError. A cancellation kills the process, whose next reply is unread."""
        async with self._lock:
            if not self.is_alive:
                raise SubprocessExitedError
            try:
                self._send_frame(orjson.dumps(request), descriptor)
                async with asyncio.timeout(START_TIMEOUT_SECONDS):
                    return orjson.loads(await self.receive(_MAX_REPLY_BYTES))
            except BaseException as error:
                self.kill()
                self._frames.transport.abort()
                if isinstance(error, OSError):  # TimeoutError included.
                    raise SubprocessExitedError from error
                raise

    def _send_frame(self, frame: bytes, descriptor: int | None) -> None:
        if descriptor is None:
            self.send(frame)
            return
        # asyncio cannot send a descriptor. The socket's buffer is empty, since every earlier request has its reply.
        with socket.socket(fileno=os.dup(self._frames.transport.get_extra_info("socket").fileno())) as control:
            socket.send_fds(control, [FRAME_LENGTH.pack(len(frame)) + frame], [descriptor])


class ForkedChild(FramedSubprocess):
    """A child of the fork server, which reaps it only on request, so its pid stays valid until `stop`."""

    def __init__(self, parent: _ForkServerProcess, pid: int, frames: FrameProtocol) -> None:
        self._parent, self._frames, self.pid = parent, frames, pid
        self.send, self.receive = frames.send, frames.receive
        self._is_killed = False

    def kill(self) -> None:
        if not self._is_killed and (self._parent.is_alive or self.is_alive):
            self._is_killed = True
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    async def stop(self) -> tuple[int, str]:
        self.kill()
        self._frames.transport.abort()
        try:
            reply = await self._parent.send_request({"reap": self.pid})
        except SubprocessExitedError:
            return -signal.SIGKILL, ""
        # Unlike V8, CPython prints nothing when it crashes on a failed allocation.
        return reply["status"], "out of memory" if reply["peakBytes"] > MEMORY_LIMIT_BYTES else ""


class ForkServer:
    """Starts the fork server on first use, and again after it has died."""

    def __init__(self, package_names: str = "") -> None:
        """`package_names` is the argument of `resolve_packages`."""
        self._package_names = package_names
        self._process: _ForkServerProcess | None = None
        self._start_lock = asyncio.Lock()

    async def fork_child(self, entry: str) -> ForkedChild:
        """Return a confined process that runs `entry`, a key of `ENTRY_MODULES`. Raises StartupError."""
        fork = asyncio.create_task(self._fork_child(entry))
        try:
            # Shielded, because a cancelled request ends the fork server and every run with it.
            return await asyncio.shield(fork)
        except asyncio.CancelledError:
            with suppress(StartupError):
                await (await fork).stop()
            raise

    async def close(self) -> None:
        async with self._start_lock:
            if process := self._process:
                self._process = None
                await process.stop()

    async def _fork_child(self, entry: str) -> ForkedChild:
        process = await self._get_or_start_process()
        server_end, child_end = socket.socketpair()
        with child_end:
            try:
                reply = await process.send_request({"fork": entry}, child_end.fileno())
            except SubprocessExitedError:
                reply = {"error": "The fork server has exited."}
        if "error" in reply:
            server_end.close()
            raise StartupError(f"A Python process did not start. {reply['error']}")
        _, frames = await asyncio.get_running_loop().create_unix_connection(FrameProtocol, sock=server_end)
        return ForkedChild(process, reply["pid"], frames)

    async def _get_or_start_process(self) -> _ForkServerProcess:
        async with self._start_lock:
            if self._process and self._process.is_alive:
                return self._process
            if self._process:
                await self._process.stop()
                self._process = None
            if reason := await asyncio.to_thread(get_unavailable_reason):
                raise StartupError(f"Python cannot run on this host, which cannot confine a process. {reason}")
            packages = await asyncio.to_thread(resolve_packages, self._package_names)
            command = build_module_command("swarmlet.sandbox.python.fork_server_main")
            process = await _ForkServerProcess.start(command, env=_ENVIRONMENT)
            try:
                await process.send_request({"moduleNames": packages.module_names, "paths": packages.paths})
            except SubprocessExitedError:
                status, stderr_text = await process.stop()
                raise StartupError(f"The Python fork server did not start (status {status}). {stderr_text}") from None
            self._process = process
            return process


_UNASSIGNED_PROCESS_BYTES = 4 << 20
"""The approximate private memory of a forked process before its script starts."""


class PythonProcess(SandboxProcess):
    language = "python"
    is_reusable = False

    @classmethod
    async def fork(cls, fork_server: ForkServer, setup: bytes, entry: str = "script") -> Self:
        """Return a process that is ready for its first frame. Raises StartupError."""
        process = cls(await fork_server.fork_child(entry))
        await process._initialize(setup)
        # The resident size counts the pages inherited from the fork server as private.
        process._inherited_bytes = max(process.memory_bytes - _UNASSIGNED_PROCESS_BYTES, 0)
        process.memory_bytes = _UNASSIGNED_PROCESS_BYTES
        return process
