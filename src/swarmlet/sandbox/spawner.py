"""Starts confined programs by forking one long-lived launcher, because a Python start-up costs as much as Deno's."""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from swarmlet.core.subprocess_pool import start_child_process
from swarmlet.sandbox.confinement.linux import LAUNCHER_COMMAND

_TIMEOUT_SECONDS = 10


class SpawnedProcess:
    """A `ChildProcess` that the launcher forked."""

    def __init__(self, pid: int, stderr_descriptor: int) -> None:
        self.pid, self.stderr = pid, os.fdopen(stderr_descriptor, "rb")
        self._process = psutil.Process(pid)

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self) -> int:
        return int(self._process.wait() or 0)


class Spawner:
    """The client of `launcher.py` in its `serve` mode, which starts on first use and again after it has died."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        """`environment` is that of every program."""
        self._environment = environment
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def spawn_process(self, command: Sequence[str], stdio_descriptor: int) -> SpawnedProcess:
        """Start `command`, a result of `wrap_command`, as a child of this process. Raises OSError."""
        control = self._get_control_socket()
        request = b"\0".join(map(os.fsencode, command[len(LAUNCHER_COMMAND) :]))
        stderr_reader, stderr_writer = os.pipe()
        try:
            socket.send_fds(control, [request], [stdio_descriptor, stderr_writer])
            if not (reply := control.recv(32)):
                raise ConnectionResetError("The sandbox launcher exited before it forked a process.")
        except OSError:
            os.close(stderr_reader)
            self._stop_launcher()
            raise
        finally:
            os.close(stderr_writer)
        return SpawnedProcess(int(reply), stderr_reader)

    def _get_control_socket(self) -> socket.socket:
        if self._launcher and self._launcher[0].poll() is None:
            return self._launcher[1]
        self._stop_launcher()
        control, launcher_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        control.settimeout(_TIMEOUT_SECONDS)
        with launcher_socket:
            command = [*LAUNCHER_COMMAND, "serve"]
            self._launcher = start_child_process(command, self._environment, launcher_socket.fileno(), None), control
        return control

    def _stop_launcher(self) -> None:
        if self._launcher:
            process, control = self._launcher
            self._launcher = None
            control.close()
            process.kill()
            process.wait()
