"""Checks that confinement is enforced on this host, by confining a process that tries to reach canaries."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from swarmlet.sandbox.confinement.compiler import compile_policy
from swarmlet.sandbox.confinement.policy import ConfinementError, Policy, ProgramPolicy, get_interpreter_paths

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_EXECUTABLE = os.path.realpath(sys.executable)
_PROBE_SOURCE = """\
import _socket, posix, sys

_, canary_file, canary_socket, *descriptions = sys.argv
probes = {
    "read a file": lambda: open(canary_file).close(),
    "write a file": lambda: open(canary_file, "a").close(),
    "bind a socket": lambda: _socket.socket(_socket.AF_UNIX).bind(canary_socket),
    "signal its parent": lambda: posix.kill(posix.getppid(), 0),
    "start a process": lambda: posix.fork() or posix._exit(0),
}
for description in descriptions or probes:
    try:
        probes[description]()
    except PermissionError:
        continue
    sys.exit(f"A confined process was able to {description}.")
"""


@cache
def get_unavailable_reason() -> str | None:
    """Return why this host cannot confine a process, or None if it can. The first call blocks on a subprocess."""
    if reason := _run_self_test(Policy(read_paths=get_interpreter_paths(), executable=_EXECUTABLE)):
        logger.warning("Confinement is unavailable, so Python scripts and extensions are rejected. %s", reason)
    return reason


@cache
def get_program_unavailable_reason() -> str | None:
    """Return why this host cannot enforce a `ProgramPolicy`, or None. The first call blocks on a subprocess."""
    policy = ProgramPolicy(read_paths=[*get_interpreter_paths(), _EXECUTABLE])
    return _run_self_test(policy, ["read a file", "write a file"])


def _run_self_test(policy: Policy | ProgramPolicy, probe_descriptions: Sequence[str] = ()) -> str | None:
    """Run the probes that `probe_descriptions` names, or all of them. Return an error message if one succeeds."""
    try:
        confinement = compile_policy(policy)
        with tempfile.TemporaryDirectory() as directory:
            (canary_file := Path(directory, "canary")).touch()
            command = [_EXECUTABLE, "-I", "-S", "-c", _PROBE_SOURCE, str(canary_file), "socket", *probe_descriptions]
            result = subprocess.run(
                confinement.wrap_command(command),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                env={},
                cwd=directory,
                timeout=_TIMEOUT_SECONDS,
            )
    except ConfinementError as error:
        return str(error)
    except subprocess.TimeoutExpired:
        return f"The confinement self-test did not finish in {_TIMEOUT_SECONDS} seconds."
    except OSError as error:
        return f"The confinement self-test could not start: {error}"
    if result.returncode == 0:
        return None
    last_line = result.stderr.strip().rpartition("\n")[2]
    return f"The confinement self-test failed with exit status {result.returncode}. {last_line}".strip()


def confine_if_available(command: Sequence[str], policy: Policy) -> list[str]:
    """Return `command` confined by `policy`, or unconfined where this host cannot confine it.

    Only for a program that has a sandbox of its own. On Linux it dies with the calling process in both cases.
    """
    if get_unavailable_reason() is None:
        return compile_policy(policy).wrap_command(command)
    if sys.platform == "linux":
        from swarmlet.sandbox.confinement.linux import build_launcher_command

        return build_launcher_command(command)
    return list(command)
