"""Runs the merge queue's `prChecks`, with no token, model key or git credential."""

import asyncio
import hashlib
import logging
import socket
import time

from swarmlet.client.requests import RefusedError
from swarmlet.swarm.repos.git import GitError
from swarmlet.worker.api_client import MAX_WAIT_SECONDS, Json
from swarmlet.worker.confinement import run_confined
from swarmlet.worker.git.storage import RepoStorage, Worktree, delete_directory
from swarmlet.worker.waiting import wait_for_first
from swarmlet.worker.workspace import get_system_variables

_RETRY_DELAY_SECONDS = 5

logger = logging.getLogger(__name__)


class CheckRunner:
    def __init__(self, storage: RepoStorage) -> None:
        self._api, self._storage = storage.api, storage
        # A write path can be an SSH agent's socket, or a cache through which a harness could change a check's result.
        profile = storage.assignment.profile.model_copy(update={"write_paths": []})
        self._assignment = storage.assignment.model_copy(update={"profile": profile})
        # The id is the same after a restart, so that the server returns a killed worker's check to it at once.
        self._id = hashlib.sha256(socket.gethostname().encode() + bytes(self._assignment.directory)).hexdigest()

    async def run_claim_loop(self) -> None:
        await delete_directory(self._storage.checks_directory)
        while True:
            match await self._api.try_call("claim_check", runnerId=self._id, waitMs=MAX_WAIT_SECONDS * 1000):
                case {"check": dict(check)}:
                    await self._run_check(check)
                case response if not response:
                    await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def _run_check(self, check: Json) -> None:
        logger.info("Checking commit %s of %s.", check["commit"], check["repo"]["name"])
        try:
            worktree = self._storage.allocate_worktree(self._storage.checks_directory, "check", check["repo"]["id"])
            if result := await wait_for_first(self._run_commands(check, worktree), self._renew_lease(check)):
                has_passed, output = result
                await self._api.try_call("report_check", checkId=check["id"], passed=has_passed, output=output)
        except (GitError, OSError, RefusedError) as error:
            logger.warning("Commit %s could not be checked: %s", check["commit"], error)
            await asyncio.sleep(2 * check["leaseSeconds"])  # The lease expires, and another worker takes the check.
        finally:
            await delete_directory(self._storage.checks_directory)

    async def _renew_lease(self, check: Json) -> None:
        """Return when this worker no longer has the lease."""
        while True:
            await asyncio.sleep(check["leaseSeconds"] / 3)
            try:
                await self._api.call("renew_check", checkId=check["id"])
            except RefusedError:
                return

    async def _run_commands(self, check: Json, worktree: Worktree) -> tuple[bool, str]:
        """Return whether every command succeeded, and the output of the last one that ran."""
        repo = check["repo"]
        await self._storage.check_out(
            worktree, repo, tip_commit=check["tipCommit"], branch=repo["defaultBranch"], commit=check["commit"]
        )
        home_directory = worktree.root / "home"
        home_directory.mkdir()
        deadline, output = time.monotonic() + check["timeoutSeconds"], ""
        for command in check["commands"]:
            result = await run_confined(
                self._assignment,
                ["/bin/sh", "-c", "--", command],
                cwd=worktree.path,
                env=get_system_variables() | {"HOME": str(home_directory), "CI": "true"},
                read_paths=worktree.object_directories,
                write_paths=[worktree.path, home_directory],
                timeout_seconds=max(0, deadline - time.monotonic()),
            )
            output = f"$ {command}\n{result.output}"
            if result.has_timed_out:
                return False, f"{output}\nThe checks did not finish within {check['timeoutSeconds']} s."
            if result.exit_status:
                return False, f"{output}\nThe command exited with status {result.exit_status}."
        return True, output
