"""Runs each worker of a team in its own process, optionally as another user."""

import asyncio
import logging
import os
import pwd
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from swarmlet.sandbox.confinement.self_test import get_program_unavailable_reason
from swarmlet.worker.api_client import ApiClient
from swarmlet.worker.confinement import require_disjoint_paths
from swarmlet.worker.harnesses import load_harness_class
from swarmlet.worker.main_loop import SHUTDOWN_TIMEOUT_SECONDS
from swarmlet.worker.models import Assignment, Profile, WorkerError
from swarmlet.worker.paths import get_repos_directory
from swarmlet.worker.registration import register_agent
from swarmlet.worker.team import Team, TeamMember
from swarmlet.worker.team_repos import register_repo
from swarmlet.worker.workspace import get_inherited_variables, resolve_profile_paths

_LOGIN_VARIABLE_PREFIXES = ("XDG_", "SSH_AUTH_SOCK", "TMPDIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME")


@dataclass(frozen=True)
class Account:
    passwd_entry: pwd.struct_passwd | None
    """None for the current user."""

    @classmethod
    def from_user_name(cls, user: str | None) -> Self:
        try:
            entry = pwd.getpwnam(user) if user else None
        except KeyError:
            raise WorkerError(f"This machine has no user `{user}`.") from None
        if entry is None or entry.pw_uid == os.geteuid():
            return cls(None)
        if os.geteuid() != 0:
            raise WorkerError(f"Only root can start a worker as `{user}`.")
        return cls(entry)

    def get_process_options(self) -> dict[str, Any]:
        if (entry := self.passwd_entry) is None:
            return {}
        groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
        return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": groups}

    def build_environment(self, variables: dict[str, str]) -> dict[str, str]:
        if (entry := self.passwd_entry) is None:
            return variables
        retained = {name: value for name, value in variables.items() if not name.startswith(_LOGIN_VARIABLE_PREFIXES)}
        return retained | {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}

    def can_access(self, paths: Sequence[Path]) -> bool:
        """Return whether this user can read, enter or owns any of `paths`. The check runs as that user."""
        if self.passwd_entry is None or self.passwd_entry.pw_uid == 0:
            return True
        script = 'for path; do if [ -r "$path" ] || [ -x "$path" ] || [ -O "$path" ]; then exit 1; fi; done'
        return not self._check_command(["/bin/sh", "-c", script, "sh", *map(str, paths)])

    def require_python_access(self) -> None:
        if self.passwd_entry and not self._check_command([sys.executable, "-P", "-c", "import swarmlet.worker"]):
            raise WorkerError(
                f"`{self.passwd_entry.pw_name}` cannot run Swarmlet with {sys.executable}. "
                "Install Python and Swarmlet where that user can read them."
            )

    def _check_command(self, command: Sequence[str]) -> bool:
        env = {name: value for name, value in os.environ.items() if name == "PYTHONPATH"}
        try:
            return not subprocess.run(
                command, env=env, cwd="/", capture_output=True, **self.get_process_options()
            ).returncode
        except OSError:
            return False

    def create_directory(self, path: Path) -> None:
        """Create `path`, owned by this user. An existing directory keeps its owner."""
        try:
            if not path.exists():
                path.mkdir(mode=0o700, parents=True)
                if self.passwd_entry:
                    os.chown(path, self.passwd_entry.pw_uid, self.passwd_entry.pw_gid, follow_symlinks=False)
        except OSError as error:
            raise WorkerError(f"Cannot create the directory {path}: {error.strerror}.") from None


_RESTART_DELAY_SECONDS = 1

logger = logging.getLogger(__name__)


class WorkerSupervisor:
    def __init__(self, team: Team, team_file: Path, private_paths: Sequence[Path]) -> None:
        """Validate `team` before the server starts. `private_paths` contain the server's data."""
        base_directory = team_file.absolute().parent
        self._repos, self._base_directory = team.repos, base_directory
        root_directory = (base_directory / Path(team.folder).expanduser()).resolve()
        self._workers = [_WorkerProcess(member, root_directory, base_directory) for member in team.list_members()]
        unavailable_reason = None if team.trust_workers else get_program_unavailable_reason()
        self._is_confined = not (team.trust_workers or unavailable_reason)
        self._private_paths = [
            *private_paths,
            team_file.absolute(),
            *(path for worker in self._workers for path in worker.directories),
        ]
        if self._is_confined:
            for worker in self._workers:
                require_disjoint_paths(worker.profile, worker.directories[0], self._private_paths)
        elif unavailable_reason and (
            unconfined := [worker for worker in self._workers if worker.account.can_access(private_paths)]
        ):
            names = ", ".join(worker.member.name for worker in unconfined)
            raise WorkerError(
                f"This host cannot confine workers. {unavailable_reason}\n"
                f"{names} could read the data directory, {private_paths[0]}, and so "
                "get the operator key and every secret. Give each a `user` that cannot enter it, or accept this with "
                f"`trust_workers = true` at the top of {team_file}."
            )
        for account in {worker.account for worker in self._workers}:
            account.require_python_access()

    @asynccontextmanager
    async def run_workers(self, url: str, operator_key: str) -> AsyncIterator[None]:
        """On exit, each worker supersedes its task, so the server must still be running."""
        async with aclosing(ApiClient(url, operator_key)) as operator_api:
            for table in self._repos:
                await register_repo(operator_api, table, self._base_directory)
            assignments = [
                await worker.register_agent(operator_api, self._private_paths, is_confined=self._is_confined)
                for worker in self._workers
            ]
        tasks = [
            asyncio.create_task(worker.supervise_process(assignment))
            for worker, assignment in zip(self._workers, assignments, strict=True)
        ]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


class _WorkerProcess:
    def __init__(self, member: TeamMember, root_directory: Path, base_directory: Path) -> None:
        self.member, self._directory = member, root_directory / member.name
        self.directories = (self._directory, get_repos_directory(self._directory))
        self.account = Account.from_user_name(member.table.user)
        self.profile = resolve_profile_paths(
            Profile(**member.table.model_dump(include=set(Profile.model_fields))), base_directory
        )

    async def register_agent(
        self, operator_api: ApiClient, private_paths: list[Path], *, is_confined: bool
    ) -> Assignment:
        member = self.member
        for directory in self.directories:
            self.account.create_directory(directory)
        token = await register_agent(
            operator_api, member.name, is_lead=member.is_lead, capabilities=member.table.capabilities
        )
        return Assignment(
            profile=self.profile,
            url=operator_api.url,
            agent_id=member.name,
            token=token,
            directory=self._directory.resolve(),
            is_confined=is_confined,
            private_paths=private_paths,
        )

    async def supervise_process(self, assignment: Assignment) -> None:
        """Restart the worker if a signal kills it. One that exits has logged an error that a restart would repeat."""
        try:
            while (status := await self._run_process(assignment)) < 0:
                logger.warning("%s was killed by signal %d. Restarting it.", self.member.name, -status)
                await asyncio.sleep(_RESTART_DELAY_SECONDS)
            logger.warning("%s has exited with status %d.", self.member.name, status)
        except OSError as error:
            logger.error("%s cannot start: %s", self.member.name, error)

    async def _run_process(self, assignment: Assignment) -> int:
        # An unconfined agent can read its worker's environment, so the worker gets only what the agent may see.
        env = get_inherited_variables(
            (*load_harness_class(self.profile.harness).credential_patterns, "PYTHONPATH"), self.profile.env
        )
        process = subprocess.Popen(  # noqa: ASYNC220 - uvloop cannot start a process as another user
            [sys.executable, "-P", "-m", "swarmlet.worker"],
            stdin=subprocess.PIPE,
            env=self.account.build_environment(env),
            cwd="/",
            start_new_session=True,
            **self.account.get_process_options(),
        )
        assert process.stdin
        try:
            with process.stdin:
                process.stdin.write(assignment.model_dump_json().encode() + b"\n")
                process.stdin.flush()
                return await _wait_for_exit(process, poll_interval_seconds=0.5)
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    _wait_for_exit(process, poll_interval_seconds=0.02), SHUTDOWN_TIMEOUT_SECONDS + 1
                )
            process.kill()


async def _wait_for_exit(process: subprocess.Popen[bytes], poll_interval_seconds: float) -> int:
    while (status := process.poll()) is None:  # noqa: ASYNC110 - the alternative is a thread for each worker
        await asyncio.sleep(poll_interval_seconds)
    return status
