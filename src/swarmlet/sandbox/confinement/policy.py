"""What a confined process may do, independent of the operating system."""

import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

_SHARED_LIBRARY_PATHS = {
    "linux": ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/nix/store"),
    "darwin": ("/usr/lib", "/System/Library", "/System/Volumes/Preboot/Cryptexes", "/opt/homebrew/Cellar"),
}


class ConfinementError(Exception):
    """This host cannot confine a process. The message gives the cause."""


class Confinement(Protocol):
    """A policy compiled for this host."""

    def apply(self, parent_pid: int) -> None:
        """Confine the calling process, which must have one thread, irreversibly. Raises OSError on failure.

        Descriptors that are already open stay usable, so close those that the process must not have. Resource limits
        cannot be changed afterwards, except by another process. On Linux, the process is killed when `parent_pid`
        exits.
        """

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        """Return a command line that executes `command` confined, as a direct child of the calling process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """A confined process can compute, use its open descriptors and read `read_paths`.

    It cannot write a file, open a socket, start a process, or signal or inspect another process.
    """

    read_paths: Sequence[str | Path] = ()
    """Files and directory trees that the process may read. A path that does not exist is ignored."""
    executable: str | None = None
    """The program that `wrap_command` will start. Without it, the process cannot execute anything."""
    allow_threads: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class ProgramPolicy:
    """For an arbitrary program, such as a coding agent. It can start processes, which inherit the policy.

    It cannot access other files than those listed, or inspect a process outside its confinement. The longest path that
    contains a file decides, and a path that does not exist is ignored.
    """

    read_paths: Sequence[str | Path] = ()
    """Files and directory trees that the program may read and execute."""
    write_paths: Sequence[str | Path] = ()
    """Files and directory trees that the program may also write."""
    denied_paths: Sequence[str | Path] = ()
    """Exceptions to both. On Linux, the directories above one cannot be listed or get new entries."""
    allow_network: bool = True


def get_shared_library_paths() -> tuple[str, ...]:
    """Return the paths that the dynamic linker reads."""
    return _SHARED_LIBRARY_PATHS.get(sys.platform, ())


def get_interpreter_paths() -> tuple[str, ...]:
    """Return the paths that CPython reads to import its standard library, native modules included."""
    library_directory = str(Path(sys.base_exec_prefix, sys.platlibdir))
    # A macOS framework build keeps the interpreter itself outside `library_directory`.
    framework_paths = [sys.base_prefix] if sysconfig.get_config_var("PYTHONFRAMEWORK") else []
    return (sysconfig.get_path("stdlib"), library_directory, *framework_paths, *get_shared_library_paths())
