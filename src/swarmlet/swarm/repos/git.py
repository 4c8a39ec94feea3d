"""Runs the `git` program, with a timeout and limits on its output and memory."""

import asyncio
import os
import re
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from swarmlet.core.errors import SwarmError

_LOCAL_TIMEOUT_SECONDS = 120
_TRANSFER_TIMEOUT_SECONDS = 1800
_MAX_ERROR_LENGTH = 2000
_READ_BYTES = 1 << 20
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
"""An `insteadOf` setting of the server's user can add a token to a URL, which some of git's errors print."""

NO_PROGRAM_OPTIONS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
"""Disables the programs that a repository's own directory can name."""
_OPTIONS = (
    *NO_PROGRAM_OPTIONS,
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", f"core.attributesFile={os.devnull}"),
    # A pack is added atomically, so a commit that exists is complete. Loose objects appear one at a time.
    *("-c", "fetch.unpackLimit=1"),
    *("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"),
)
_LOCAL_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALLOC_LIMIT": "1g",
}
_REMOTE_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:http:https:ssh"}
_EXCLUDED_PREFIXES = ("SWARMLET_", "GIT_WORK_TREE", "GIT_OBJECT_", "GIT_ALTERNATE_", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitError(SwarmError):
    status = 422
    default_code = "git_failed"


class OutputLimitError(GitError):
    """The output of git exceeded `max_output_bytes`."""


async def run_git(
    git_directory: Path,
    *arguments: str,
    stdin: bytes = b"",
    stdout_file: BinaryIO | None = None,
    variables: Mapping[str, str] = {},
    expected_statuses: Collection[int] = (0,),
    max_output_bytes: int = 64 << 20,
    is_remote: bool = False,
    timeout_seconds: float | None = None,
    wrap_command: Callable[[Sequence[str], Mapping[str, str]], Sequence[str]] = lambda command, env: command,
) -> tuple[int, bytes]:
    """Return the exit status and the output. Raise GitError for a status that is not in `expected_statuses`.

    Only a command with `is_remote` gets the environment and git configuration of the server's user, and so its
    credentials. `wrap_command` receives the command line and its environment, and returns the one to execute.
    """
    if is_remote:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_PREFIXES)}
        environment = inherited | _REMOTE_ENVIRONMENT
    else:
        environment = {"PATH": os.environ.get("PATH", os.defpath)} | _LOCAL_ENVIRONMENT
    environment |= {**variables, "GIT_DIR": str(git_directory), "LC_ALL": "C"}
    try:
        process = await asyncio.create_subprocess_exec(
            *wrap_command(["git", *_OPTIONS, *arguments], environment),
            env=environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=stdout_file or asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # Without a terminal, ssh fails instead of prompting.
        )
    except FileNotFoundError:
        raise GitError("The program `git` was not found. Install git 2.38 or later.") from None
    if timeout_seconds is None:
        timeout_seconds = _TRANSFER_TIMEOUT_SECONDS if is_remote or stdout_file else _LOCAL_TIMEOUT_SECONDS
    try:
        async with asyncio.timeout(timeout_seconds):
            output, error_output, _ = await asyncio.gather(
                _read_stream(process.stdout, max_output_bytes),
                _read_stream(process.stderr, 1 << 20),
                _write_stream(process.stdin, stdin),
            )
            status = await process.wait()
    except TimeoutError:
        raise GitError(f"git {arguments[0]} exceeded its timeout of {timeout_seconds} s.") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if status not in expected_statuses:
        message = _URL_CREDENTIALS.sub("", decode_text(error_output)).strip()
        raise GitError(f"git {arguments[0]} failed: {message[-_MAX_ERROR_LENGTH:]}")
    return status, output


def decode_text(content: bytes) -> str:
    """Decode UTF-8. Other bytes become escapes such as `\\xe9`, so different names stay different."""
    return content.decode(errors="backslashreplace")


async def _read_stream(stream: asyncio.StreamReader | None, max_bytes: int) -> bytes:
    content = bytearray()
    while stream and (chunk := await stream.read(_READ_BYTES)):
        content += chunk
        if len(content) > max_bytes:
            raise OutputLimitError(f"The output of git exceeds {max_bytes >> 20} MiB.")
    return bytes(content)


async def _write_stream(stream: asyncio.StreamWriter | None, content: bytes) -> None:
    if stream:
        # If git exits before it has read `content`, its exit status reports the cause. uvloop raises RuntimeError.
        with suppress(ConnectionError, RuntimeError):
            stream.write(content)
            await stream.drain()
        stream.close()
