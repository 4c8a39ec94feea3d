"""Runs a guest bundle in Deno with no permissions."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType

from deno import find_deno_bin

from swarmlet.core.subprocess_pool import FramedSubprocess
from swarmlet.sandbox.confinement import Policy, get_shared_library_paths
from swarmlet.sandbox.confinement.self_test import confine_if_available, get_unavailable_reason
from swarmlet.sandbox.spawner import Spawner

BUNDLE_DIRECTORY = Path(__file__).with_name("bundle")
_SYSTEM_FILES = ("/dev/urandom", "/proc/self/maps", "/sys/devices/system/cpu/online")
"""V8 reads these for its random seeds, its stack bounds and its thread count."""

ENVIRONMENT = MappingProxyType(
    {
        # This directory cannot exist, so Deno keeps its caches in memory and processes share nothing.
        "DENO_DIR": "/dev/null/deno",
        "DENO_NO_UPDATE_CHECK": "1",
        "DENO_NO_PACKAGE_JSON": "1",
        # With more arenas, glibc keeps the memory of V8's parser, which is a third of a process that has loaded zod.
        "MALLOC_ARENA_MAX": "1",
        "NO_COLOR": "1",
        "TZ": "UTC",
    }
)
"""The complete environment of the process. No variable is inherited from the server."""

_spawner = Spawner(ENVIRONMENT)


async def start_process(bundle: str, v8_flags: Sequence[str]) -> FramedSubprocess:
    """Start the command of `build_command`. Raises OSError."""
    command = build_command(bundle, v8_flags=v8_flags)
    if sys.platform == "linux" and get_unavailable_reason() is None:
        return await FramedSubprocess.start_with(partial(_spawner.spawn_process, command))
    return await FramedSubprocess.start(command, env=ENVIRONMENT)


def build_command(bundle: str, *, v8_flags: Sequence[str] = ()) -> list[str]:
    """Return the command line that runs `bundle/<bundle>.js` with no permissions. Use it with ENVIRONMENT."""
    arguments = [
        "run",
        "--quiet",
        "--no-prompt",
        "--no-config",
        "--no-lock",
        "--no-remote",
        "--no-npm",
        "--no-code-cache",
        "--deny-import",
        *([f"--v8-flags={','.join(v8_flags)}"] if v8_flags else []),
        str(BUNDLE_DIRECTORY / f"{bundle}.js"),
    ]
    return confine_command([find_deno_bin(), *arguments])


@cache
def read_lazy_bundle(name: bytes) -> bytes:
    return (BUNDLE_DIRECTORY / f"{name.decode()}.js").read_bytes()


def confine_command(command: Sequence[str]) -> list[str]:
    """Add the kernel's confinement to a Deno command line, so that code that escapes V8 still reaches nothing."""
    policy = Policy(read_paths=[BUNDLE_DIRECTORY, *_SYSTEM_FILES, *get_shared_library_paths()], executable=command[0])
    return confine_if_available(command, policy)
