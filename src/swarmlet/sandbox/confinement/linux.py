"""Confinement on Linux. Landlock limits access to files and other processes, and seccomp limits system calls."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from swarmlet.sandbox.confinement import launcher
from swarmlet.sandbox.confinement.policy import ConfinementError, Policy, ProgramPolicy
from swarmlet.sandbox.confinement.syscall_filter import compile_program_filter, compile_syscall_filter

LAUNCHER_COMMAND = (sys.executable, "-I", "-S", launcher.__file__)
_LANDLOCK_REMEDIES = {
    errno.ENOSYS: "It requires Linux 5.13 or later, and a container runtime that allows the landlock system calls.",
    errno.EPERM: "The container's seccomp profile must allow the landlock system calls.",
    errno.EOPNOTSUPP: "Add landlock to the lsm= kernel parameter.",
}


def _require_landlock() -> int:
    """Return the Landlock ABI version. Raises ConfinementError if Landlock is unavailable."""
    try:
        return launcher.get_landlock_abi()
    except OSError as error:
        remedy = _LANDLOCK_REMEDIES.get(error.errno or 0, "")
        raise ConfinementError(f"Landlock is unavailable ({error.strerror}). {remedy}".strip()) from error


class LinuxConfinement:
    def __init__(self, policy: Policy) -> None:
        _require_landlock()
        self._rules = [f"r:{path}" for path in (*policy.read_paths, policy.executable) if path]
        self._seccomp_filter = compile_syscall_filter(
            allow_exec=policy.executable is not None, allow_threads=policy.allow_threads
        )

    def apply(self, parent_pid: int) -> None:
        launcher.set_parent_death_signal(parent_pid)
        launcher.restrict_process(self._rules, self._seccomp_filter)

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        return build_launcher_command(command, "process", self._seccomp_filter, self._rules)


class LinuxProgramConfinement:
    def __init__(self, policy: ProgramPolicy) -> None:
        if (abi := _require_landlock()) < launcher.TRUNCATE_ABI:
            raise ConfinementError(f"Landlock ABI {abi} cannot stop a file's truncation. Use Linux 6.2 or later.")
        denied_paths = {os.path.realpath(path) for path in policy.denied_paths}
        self._rules = [
            f"{kind}:{allowed_path}"
            for kind, paths in (("r", policy.read_paths), ("w", policy.write_paths))
            for path in paths
            for allowed_path in _exclude_paths(os.path.realpath(path), denied_paths)
        ]
        self._seccomp_filter = compile_program_filter(
            allow_network=policy.allow_network, allow_unix_sockets=abi >= launcher.UNIX_SOCKET_ABI
        )

    def apply(self, parent_pid: int) -> None:
        launcher.set_parent_death_signal(parent_pid)
        launcher.restrict_program(self._rules, self._seccomp_filter)

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        return build_launcher_command(command, "program", self._seccomp_filter, self._rules)


def _exclude_paths(path: str, denied_paths: set[str]) -> Iterator[str]:
    """Yield the trees that make up `path` without `denied_paths`, because a Landlock rule can only allow."""
    if path in denied_paths:
        return
    prefix = f"{path.rstrip('/')}/"
    if not any(denied_path.startswith(prefix) for denied_path in denied_paths):
        yield path
        return
    with suppress(OSError):
        for entry in Path(path).iterdir():
            if not entry.is_symlink():  # A rule would apply to the link's target.
                yield from _exclude_paths(str(entry), denied_paths)


def build_launcher_command(
    command: Sequence[str], mode: str = "none", seccomp_filter: bytes = b"", rules: Sequence[str] = ()
) -> list[str]:
    """Return the command line that starts `command` through `launcher.py`."""
    options = [str(os.getpid()), mode, seccomp_filter.hex(), *rules]
    return [*LAUNCHER_COMMAND, *options, "--", *command]
