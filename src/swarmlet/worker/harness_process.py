"""Starts a harness under a subreaper process, and reads its output."""

import asyncio
import signal
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import orjson

from swarmlet.sandbox.confinement import ProgramPolicy

_MAX_LINE_BYTES = 32 * 1024 * 1024


class HarnessProcess:
    """A subreaper, started in advance to reduce task latency. The program inherits its standard streams."""

    def __init__(self, subreaper: asyncio.subprocess.Process, control_socket: socket.socket) -> None:
        assert subreaper.stdin
        assert subreaper.stdout
        assert subreaper.stderr
        self.stdin, self.stdout, self.stderr = subreaper.stdin, subreaper.stdout, subreaper.stderr
        self._subreaper, self._control_socket = subreaper, control_socket
        self._is_started = False

    @classmethod
    async def start_subreaper(cls) -> Self:
        parent_socket, child_socket = socket.socketpair()
        parent_socket.setblocking(False)
        with child_socket:
            subreaper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "swarmlet.worker.subreaper_main", str(child_socket.fileno())),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                limit=_MAX_LINE_BYTES,
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        return cls(subreaper, parent_socket)

    @property
    def is_used(self) -> bool:
        return self._is_started or self._subreaper.returncode is not None

    async def start_program(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        stop_signal: signal.Signals,
        policy: ProgramPolicy | None,
    ) -> None:
        """Start `command`, unconfined if `policy` is None."""
        self._is_started = True
        request = {"command": command, "env": env, "cwd": str(cwd), "signal": int(stop_signal), "policy": policy}
        await asyncio.get_running_loop().sock_sendall(self._control_socket, orjson.dumps(request, default=str) + b"\n")

    def stop(self) -> None:
        """Signal the program, and kill it after a grace period. Its remaining output can still be read."""
        self._control_socket.close()

    async def wait(self) -> int:
        """Return the exit status once the program and all of its descendants have exited."""
        status = await self._subreaper.wait()
        self._control_socket.close()
        return status


async def read_lines(stream: asyncio.StreamReader) -> AsyncIterator[str]:
    while not stream.at_eof():
        try:
            line = await stream.readline()
        except ValueError:
            line = f"({_MAX_LINE_BYTES:,} or more bytes of one line are omitted here.)".encode()
        if line:
            yield line.decode(errors="replace").removesuffix("\n")
