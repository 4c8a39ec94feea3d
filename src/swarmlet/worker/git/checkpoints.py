"""Uploads the snapshots of a task's worktree: periodically, when the task ends, and after a killed worker restarts."""

import asyncio
import base64
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from swarmlet.client.requests import RefusedError
from swarmlet.swarm.repos.git import GitError, OutputLimitError
from swarmlet.worker.git.models import Checkout
from swarmlet.worker.git.snapshot import Snapshot, SnapshotWriter
from swarmlet.worker.git.storage import RETENTION_DAYS, RepoStorage, Worktree, delete_directory

_CHECKOUT_FILE = "checkout.json"
"""Exists until the server has accepted or rejected the final checkpoint."""
_READY_FILE = "ready"
"""Marks a complete checkout. A snapshot of a partial one would delete files."""
_MAX_ERROR_LENGTH = 3000
_CHECKPOINT_ERRORS = (GitError, OSError, RefusedError)

logger = logging.getLogger(__name__)


class CheckpointUploader:
    def __init__(self, storage: RepoStorage, worktree: Worktree, checkout: Checkout) -> None:
        self._api, self._storage, self.worktree, self.checkout = storage.api, storage, worktree, checkout
        self._interval_seconds = storage.assignment.profile.heartbeat_seconds
        self._snapshots = SnapshotWriter(storage.assignment, worktree, checkout)
        self._stored_commit = checkout.start_commit

    def save_state(self) -> None:
        temporary_file = self.worktree.root / f"{_CHECKOUT_FILE}.new"
        temporary_file.write_text(self.checkout.model_dump_json())
        temporary_file.replace(self.worktree.root / _CHECKOUT_FILE)

    def mark_ready(self) -> None:
        (self.worktree.root / _READY_FILE).touch()

    async def run_periodic_uploads(self, report_warning: Callable[[str], Awaitable[None]]) -> None:
        """Upload a changed worktree at each interval, and any worktree when the server requests it."""
        has_warned = False
        while True:
            try:
                response = await self._api.call(
                    "wait_checkpoint_request", checkoutId=self.checkout.id, waitMs=round(self._interval_seconds * 1000)
                )
                snapshot = await self._snapshots.create_snapshot()
                if response["isRequested"] or snapshot.commit != self._stored_commit:
                    await self._upload_snapshot(snapshot, is_final=False)
                has_warned = False
            except _CHECKPOINT_ERRORS as error:
                if _is_stale(error):
                    return
                if not has_warned:
                    await report_warning(f"A checkpoint was not stored. {self._describe_error(error)}")
                has_warned = True
                await asyncio.sleep(self._interval_seconds)

    async def upload_final_checkpoint(self) -> str | None:
        """If some work is not stored, retain the worktree and return the cause. `clean_up_worktrees` deletes others."""
        try:
            snapshot = Snapshot(self._stored_commit, self._stored_commit)
            if (self.worktree.root / _READY_FILE).exists():
                snapshot = await self._snapshots.create_snapshot()
            await self._upload_snapshot(snapshot, is_final=True)
            cause = snapshot.omission
        except _CHECKPOINT_ERRORS as error:
            cause = self._describe_error(error)
            if not _is_stale(error):
                await self._api.try_call("store_checkpoint", checkoutId=self.checkout.id, isFinal=True, error=cause)
        if cause is None:
            (self.worktree.root / _CHECKOUT_FILE).unlink(missing_ok=True)
            return None
        path = self.worktree.path
        with suppress(OSError):  # It keeps `_CHECKOUT_FILE`, so the next clean-up retries the upload.
            path = self._storage.retain_worktree(self.worktree)
        return f"The final checkpoint is incomplete. {cause}\nThe worktree is kept for {RETENTION_DAYS} days in {path}"

    async def _upload_snapshot(self, snapshot: Snapshot, *, is_final: bool) -> None:
        """If the snapshot is too large, store the new commits before raising: the cause is often an untracked file."""
        try:
            await self._upload_commit(snapshot.commit, is_final=is_final, error=snapshot.omission if is_final else None)
        except (OutputLimitError, RefusedError) as error:
            is_too_large = isinstance(error, OutputLimitError) or error.code == "checkpoint_too_large"
            if is_too_large and await self._snapshots.has_commits(snapshot.head, excluded=[self._stored_commit]):
                await self._upload_commit(snapshot.head, is_final=False)
            raise

    async def _upload_commit(self, commit: str, *, is_final: bool, error: str | None = None) -> None:
        bundle = None if commit == self._stored_commit else await self._snapshots.create_bundle(commit)
        await self._api.call(
            "store_checkpoint",
            checkoutId=self.checkout.id,
            headCommit=commit,
            bundle=bundle and base64.b64encode(bundle).decode(),
            isFinal=is_final,
            error=error,
        )
        self._stored_commit = commit

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, OutputLimitError):
            limit = self.checkout.max_bundle_bytes
            return f"The change's bundle is larger than {limit:,} bytes. Delete or ignore generated files."
        return str(error)[:_MAX_ERROR_LENGTH]


def _is_stale(error: Exception) -> bool:
    return isinstance(error, RefusedError) and error.code == "stale_checkout"


async def clean_up_worktrees(storage: RepoStorage) -> None:
    """Delete the worktrees of ended tasks. First upload the final checkpoints that a killed worker did not."""
    for root in list(storage.tasks_directory.glob("*")):
        if checkout := _read_checkout(root):
            worktree = storage.get_worktree(root, checkout.repo["id"])
            uploader = CheckpointUploader(storage, worktree, checkout)
            if message := await uploader.upload_final_checkpoint():
                logger.warning("Branch %s: %s", checkout.branch, message)
                continue
        await delete_directory(root)
    await storage.delete_expired_directories()


def _read_checkout(root: Path) -> Checkout | None:
    file = root / _CHECKOUT_FILE
    return Checkout.model_validate_json(file.read_bytes()) if file.exists() else None
