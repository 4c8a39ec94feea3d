"""The parent process of a harness. It ensures that no descendant outlives the harness or the worker.

A process group is insufficient, because coding agents start their shells in new sessions. The subreaper reads one start
request from its control socket, and stops the program when that socket closes, which happens however the worker exits.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO, Any

import psutil

from swarmlet.sandbox.confinement import ConfinementError, ProgramPolicy, compile_policy

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 3


def supervise_program(control_socket: IO[bytes]) -> int:
    """Run the requested program, and return its exit status in shell convention (128 + N for signal N)."""
    if sys.platform == "linux":  # Orphaned descendants are reparented to this process.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)  # A service manager signals all; this process must exit last.
    with suppress(ConfinementError):
        compile_policy(ProgramPolicy())  # Loads libseccomp before the request arrives.
    if not (line := control_socket.readline()):
        return 0
    request = json.loads(line)
    try:
        program = _start_program(request)
    except (OSError, ValueError, ConfinementError, subprocess.SubprocessError) as error:
        print(f"Cannot start {request['command'][0]}: {error}", file=sys.stderr)
        return 127
    os.close(0)  # So that the worker's write fails once the program closes stdin.
    threading.Thread(target=_stop_on_close, args=(control_socket, program.pid, request["signal"]), daemon=True).start()
    while (wait_result := os.wait())[0] != program.pid:
        pass
    _kill_descendants(program.pid)
    with suppress(ChildProcessError):  # A container may have no init process to reap them.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    status = os.waitstatus_to_exitcode(wait_result[1])
    return status if status >= 0 else 128 - status


def _start_program(request: dict[str, Any]) -> subprocess.Popen[bytes]:
    """Confine the child before it executes anything, so that no variable such as LD_PRELOAD acts unconfined."""
    policy = request["policy"]
    return subprocess.Popen(
        request["command"],
        env=request["env"],
        cwd=request["cwd"],
        start_new_session=True,
        preexec_fn=policy and partial(compile_policy(ProgramPolicy(**policy)).apply, os.getpid()),
    )


def _stop_on_close(control_socket: IO[bytes], group_id: int, stop_signal: int) -> None:
    with suppress(OSError):
        control_socket.read()
    with suppress(OSError):
        os.killpg(group_id, stop_signal)
    time.sleep(_GRACE_SECONDS)
    _kill_descendants(group_id)


def _kill_descendants(group_id: int) -> None:
    descendants = psutil.Process().children(recursive=True)
    with suppress(OSError):
        os.killpg(group_id, signal.SIGKILL)
    # A descendant may have forked since it was listed, so repeat until no process can be killed.
    while sum(map(_kill_process, descendants)):
        descendants = psutil.Process().children(recursive=True)


def _kill_process(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        if process.status() != psutil.STATUS_ZOMBIE:
            process.kill()
            return True
    return False


if __name__ == "__main__":
    # `sys.exit` would wait for the thread that reads the socket.
    os._exit(supervise_program(os.fdopen(int(sys.argv[1]), "rb")))
