"""Builds the confinement policies of the programs that a worker starts, and runs those other than the harness."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from swarmlet.sandbox.confinement import ProgramPolicy, compile_policy
from swarmlet.worker.harness_process import HarnessProcess, read_lines
from swarmlet.worker.home import get_home_directory, get_temporary_directory, list_home_links
from swarmlet.worker.installed_software import find_software_paths
from swarmlet.worker.models import Assignment, Profile, WorkerError
from swarmlet.worker.paths import METADATA_NAME, get_repos_directory, is_inside, resolve_inside
from swarmlet.worker.workspace import get_inherited_variables

_WRITABLE_DEVICES = ("/dev/full", "/dev/null", "/dev/random", "/dev/shm", "/dev/urandom", "/dev/zero")
"""/dev/pts is absent, because it includes the user's terminals."""
_FILE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_MAX_OUTPUT_LENGTH = 64_000


def require_disjoint_paths(profile: Profile, worker_directory: Path, private_paths: Sequence[Path]) -> None:
    """Raise WorkerError if a path that the harness may write contains one of `private_paths`."""
    own_paths = (worker_directory, get_repos_directory(worker_directory))
    for path in (worker_directory, *map(Path, profile.write_paths)):
        for private_path in private_paths:
            if (
                not (path in own_paths and private_path in own_paths)
                and private_path.exists()
                and is_inside(private_path, path)
            ):
                raise WorkerError(
                    f"A harness may write to {path}, which contains the private path {private_path}. Move one of them."
                )


def build_policy(
    assignment: Assignment, read_paths: Sequence[Path], write_paths: Sequence[Path], *, allow_network: bool = True
) -> ProgramPolicy:
    """Allow `read_paths`, `write_paths`, the profile's paths and the installed software, and deny other agents' files.

    Raises PermissionError if a path in one of the worker's directories is a symbolic link that leaves it.
    """
    profile, own_directories = assignment.profile, (assignment.directory, assignment.repos_directory)
    for path in (*read_paths, *write_paths):
        for directory in filter(path.is_relative_to, own_directories):
            resolve_inside(path, directory)
    private_paths = (*own_directories, *(path.resolve() for path in assignment.private_paths))
    # These come from the worker's own environment: the harness's includes config, which an agent can change.
    variables = get_inherited_variables(_FILE_VARIABLES, profile.env)
    programs = tuple(argument for argument in profile.command if argument.startswith("/"))
    software_paths = find_software_paths(variables.get("PATH", os.defpath), programs, private_paths)
    variable_paths = [variables[name] for name in _FILE_VARIABLES if variables.get(name, "").startswith("/")]
    denied_paths = {*private_paths, *_find_worker_directories(assignment.directory.parent)}
    return ProgramPolicy(
        read_paths=[*software_paths, *variable_paths, *profile.read_paths, *read_paths],
        write_paths=[*_WRITABLE_DEVICES, *profile.write_paths, *write_paths],
        denied_paths=sorted(denied_paths - {*read_paths, *write_paths}),
        allow_network=allow_network,
    )


def _find_worker_directories(parent: Path) -> list[Path]:
    directories = [task_file.parent.parent for task_file in parent.glob(f"*/{METADATA_NAME}/task")]
    return [*directories, *map(get_repos_directory, directories)]


def build_harness_policy(
    assignment: Assignment, read_paths: Sequence[Path], write_paths: Sequence[Path]
) -> ProgramPolicy | None:
    """As `build_policy`, with the harness's home and temporary directory. Return None if the worker is unconfined."""
    if not assignment.is_confined:
        return None
    own_paths = [get_home_directory(assignment), get_temporary_directory(assignment)]
    policy = build_policy(assignment, read_paths, [*write_paths, *own_paths])
    links = list_home_links(assignment)
    return replace(
        policy,
        read_paths=[*policy.read_paths, *(link.target for link in links)],
        write_paths=[*policy.write_paths, *(link.target for link in links if link.is_writable)],
    )


def confine_command(
    assignment: Assignment,
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    read_paths: Sequence[Path] = (),
    write_paths: Sequence[Path] = (),
    allow_network: bool = True,
) -> list[str]:
    """Return a command line that executes `command` confined. Its descendants can outlive it.

    `env` is the environment that it will be started with. It applies before the confinement does, so it must contain
    nothing that an agent chose.
    """
    if not assignment.is_confined:
        return list(command)
    if not (program := shutil.which(command[0], path=env.get("PATH"))):
        raise FileNotFoundError(f"The program `{command[0]}` was not found on PATH.")
    policy = build_policy(assignment, read_paths, write_paths, allow_network=allow_network)
    return compile_policy(policy).wrap_command([program, *command[1:]])


@dataclass(frozen=True)
class ProgramResult:
    exit_status: int
    """128 + N after signal N, and 127 if the program could not be started."""
    has_timed_out: bool
    output: str
    """The end of standard output and standard error."""


async def run_confined(
    assignment: Assignment,
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    read_paths: Sequence[Path] = (),
    write_paths: Sequence[Path] = (),
    allow_network: bool = True,
    timeout_seconds: float,
    record_line: Callable[[str], None] | None = None,
) -> ProgramResult:
    """Run `command` with only the variables in `env`, and then kill its descendants.

    HOME and TMPDIR default to a directory that is deleted afterwards.
    """
    output, has_timed_out = "", False

    async def read_output(stream: asyncio.StreamReader) -> None:
        nonlocal output
        async for line in read_lines(stream):
            output = f"{output}{line}\n"[-_MAX_OUTPUT_LENGTH:]
            if record_line:
                record_line(line)

    with tempfile.TemporaryDirectory(prefix="swarmlet-", ignore_cleanup_errors=True) as scratch_directory:
        policy = None
        if assignment.is_confined:
            policy = build_policy(
                assignment, read_paths, [*write_paths, Path(scratch_directory)], allow_network=allow_network
            )
        variables = {"HOME": scratch_directory, "TMPDIR": scratch_directory, **env}
        process = await HarnessProcess.start_subreaper()
        completion = asyncio.gather(read_output(process.stdout), read_output(process.stderr))
        try:
            await process.start_program(command, variables, cwd, signal.SIGTERM, policy)
            process.stdin.close()
            await asyncio.wait_for(asyncio.shield(completion), timeout_seconds)
        except TimeoutError:
            has_timed_out = True
        finally:
            process.stop()
            await completion
            exit_status = await process.wait()
    return ProgramResult(exit_status, has_timed_out, output)
