"""A worker's directory of repository caches and worktrees, which is outside the paths that a harness can write."""

import asyncio
import os
import shutil
import stat
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarmlet.swarm.repos.git import GitError
from swarmlet.worker.api_client import ApiClient, Json
from swarmlet.worker.git.command import Git
from swarmlet.worker.models import Assignment

RETENTION_DAYS = 30
"""How long an unused cache, or a worktree that could not be uploaded, is kept."""
_MAX_PACK_COUNT = 4
_TIP_REF = "refs/heads/tip"


@dataclass(frozen=True)
class Worktree:
    """A repository for one task or check. It shares no configuration, hook, ref or stash with any other.

    It reads objects from the cache and from `private_git_directory`, which has the commits that the cache lacks.
    """

    root: Path
    cache_directory: Path

    @property
    def path(self) -> Path:
        return self.root / "worktree"

    @property
    def private_git_directory(self) -> Path:
        return self.root / "private.git"

    @property
    def object_directories(self) -> list[Path]:
        """The paths outside `path` that git must be able to read."""
        return [self.private_git_directory / "objects", self.cache_directory / "objects"]


class RepoStorage:
    def __init__(self, assignment: Assignment, api: ApiClient) -> None:
        self.assignment, self.api = assignment, api
        directory = assignment.repos_directory
        self._cache_directory = directory / "cache"
        self.tasks_directory, self.checks_directory = directory / "tasks", directory / "checks"
        self.retained_directory = directory / "retained"
        self._cache_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def get_worktree(self, root: Path, repo_id: str) -> Worktree:
        return Worktree(root, self._cache_directory / f"{repo_id}.git")

    def allocate_worktree(self, parent: Path, name: str, repo_id: str) -> Worktree:
        """Return a worktree with a new, empty `root` in `parent`."""
        parent.parent.mkdir(mode=0o700, exist_ok=True)
        parent.mkdir(exist_ok=True)
        return self.get_worktree(Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent)), repo_id)

    async def check_out(self, worktree: Worktree, repo: Json, *, tip_commit: str, branch: str, commit: str) -> None:
        """Check out `commit` as `branch`. Git is unconfined, because no harness or check has used `worktree` yet."""
        repo_id, default_branch = repo["id"], repo["defaultBranch"]
        await self._update_cache(worktree.cache_directory, repo_id, tip_commit)
        private_git = Git(worktree.private_git_directory)
        await private_git.create_repository(alternates=[worktree.cache_directory / "objects"])
        if commit != tip_commit:
            await self._download_commit(private_git, repo_id, commit, known_commit=tip_commit)
        git = Git(worktree.path / ".git", {"GIT_WORK_TREE": str(worktree.path)}, {"checkout.workers": "0"})
        await git.create_repository(alternates=worktree.object_directories, is_bare=False)
        refs = {f"heads/{default_branch}": tip_commit, f"remotes/origin/{default_branch}": tip_commit}
        refs[f"heads/{branch}"] = commit
        commands = "".join(f"create refs/{name}\0{target}\0" for name, target in refs.items())
        await git.run("update-ref", "-z", "--stdin", stdin=commands)
        await git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        await git.run("read-tree", "--reset", "-u", "HEAD")

    async def _update_cache(self, directory: Path, repo_id: str, tip_commit: str) -> None:
        """The cache has only commits of the default branch, so no task's work reaches another task through it."""
        git = Git(directory)
        async with self._cache_locks[repo_id]:
            if not (directory / "objects/info/alternates").exists():  # `create_repository` writes this file last.
                await delete_directory(directory)
                await git.create_repository()
            os.utime(directory)
            (cached_tip,) = await git.resolve_commits(_TIP_REF)
            if cached_tip != tip_commit:
                await self._download_commit(git, repo_id, tip_commit, known_commit=cached_tip)
                (directory / f"{_TIP_REF}.lock").unlink(missing_ok=True)  # A killed worker may have left it.
                await git.run("update-ref", "--", _TIP_REF, tip_commit)
            if len(list((directory / "objects/pack").glob("*.pack"))) > _MAX_PACK_COUNT:
                # Each download adds a pack. This merges only the small ones, and deletes no object.
                await git.run("repack", "-q", "-d", "--geometric=2", "--no-write-bitmap-index")

    async def _download_commit(self, git: Git, repo_id: str, commit: str, *, known_commit: str | None) -> None:
        bundle_file = git.git_directory / "download.bundle"
        query = {"commit": commit} | ({"have": known_commit} if known_commit else {})
        try:
            bundle_file.unlink(missing_ok=True)
            await self.api.download_file(f"/api/repos/{repo_id}/bundle", query, bundle_file)
            if bundle_file.exists():
                await git.run("bundle", "unbundle", str(bundle_file))
        finally:
            bundle_file.unlink(missing_ok=True)
        if await git.resolve_commits(commit) != [commit]:
            raise GitError(f"The server's bundle does not contain commit {commit}.")

    def retain_worktree(self, worktree: Worktree) -> Path:
        """Keep `worktree` for `RETENTION_DAYS`, and return its new path. Its alternates are relative, so git works."""
        self.retained_directory.mkdir(exist_ok=True)
        root = worktree.root.move_into(self.retained_directory)
        for directory in (root, worktree.cache_directory):
            os.utime(directory)
        return Worktree(root, worktree.cache_directory).path

    async def delete_expired_directories(self) -> None:
        cutoff = time.time() - RETENTION_DAYS * 86_400
        for directory in (*self.retained_directory.glob("*"), *self._cache_directory.glob("*")):
            # A cache that is being updated is not expired, and waiting for its lock would delay the next task.
            if not (lock := self._cache_locks[directory.stem]).locked() and directory.stat().st_mtime < cutoff:
                async with lock:
                    await delete_directory(directory)


async def delete_directory(directory: Path) -> None:
    """Delete as much of `directory` as possible, including read-only subdirectories. Follows no symbolic link."""

    def delete() -> None:
        shutil.rmtree(directory, ignore_errors=True)
        for parent, directory_names, _ in directory.walk():
            for name in directory_names:
                with suppress(OSError):
                    (parent / name).chmod(stat.S_IRWXU)
        shutil.rmtree(directory, ignore_errors=True)

    await asyncio.to_thread(delete)
