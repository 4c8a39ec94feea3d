"""Commits the state of a task's worktree without modifying it, and bundles the commit.

The harness controls the worktree and its `.git`. So every command is confined, and commands that read files use the
configuration of the private git directory, which has no hook or filter.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from swarmlet.swarm.repos.git import GitError
from swarmlet.worker.confinement import confine_command
from swarmlet.worker.git.command import Git, quote_value
from swarmlet.worker.git.models import Checkout
from swarmlet.worker.git.storage import Worktree
from swarmlet.worker.models import Assignment

_COMMIT_SUBJECT = "Checkpoint"
"""The server omits commits with this subject from the message of the merged commit."""
_MAX_PATH_LIST_LENGTH = 2000


@dataclass(frozen=True)
class Snapshot:
    commit: str
    head: str
    """`commit` without the uncommitted changes."""
    omission: str | None = None
    """Why `commit` does not have all of the worktree's files."""


class SnapshotWriter:
    def __init__(self, assignment: Assignment, worktree: Worktree, checkout: Checkout) -> None:
        def wrap_command(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
            return confine_command(
                assignment,
                command,
                env=env,
                read_paths=[worktree.path, *worktree.object_directories],
                write_paths=[worktree.private_git_directory],
                allow_network=False,
            )

        self._checkout, self._private_directory = checkout, worktree.private_git_directory
        self._task_git = Git(worktree.path / ".git", confine_command=wrap_command)
        # With a constant date, an unchanged worktree gives the same commit, also after the worker restarts.
        date = f"@{checkout.opened_at} +0000"
        variables = {
            "GIT_WORK_TREE": str(worktree.path),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": quote_value(str(worktree.path / ".git/objects")),
            "GIT_AUTHOR_DATE": date,
            "GIT_COMMITTER_DATE": date,
            **checkout.identity_variables,
        }
        settings = {"core.excludesFile": str(worktree.path / ".git/info/exclude")}
        self._git = Git(worktree.private_git_directory, variables, settings, wrap_command)

    async def create_snapshot(self) -> Snapshot:
        """Return HEAD, with a commit on top if the worktree has the changes that `git add --all` would stage."""
        for name in ("index.lock", "HEAD.lock"):  # A killed command may have left them.
            (self._private_directory / name).unlink(missing_ok=True)
        try:
            head, branch_head, merge_head = await self._task_git.resolve_commits(
                "HEAD", f"refs/heads/{self._checkout.branch}", "MERGE_HEAD"
            )
        except GitError:  # The harness has deleted or broken `.git`.
            head = branch_head = merge_head = None
        if branch_head and (omission := await self._find_interruption(head, branch_head)):
            return Snapshot(branch_head, branch_head, omission)
        if not (head and await self._git.run("merge-base", head, self._checkout.tip_commit, expected_statuses=(0, 1))):
            head = self._checkout.start_commit
        tree = await self._stage_files(head)
        omission = await self._find_skipped_paths() or await self._find_nested_repositories(tree)
        if not merge_head and tree == await self._git.run("rev-parse", f"{head}^{{tree}}"):
            return Snapshot(head, head, omission)
        parents = ["-p", head, *(["-p", merge_head] if merge_head else [])]
        return Snapshot(await self._git.run("commit-tree", *parents, "-m", _COMMIT_SUBJECT, tree), head, omission)

    async def _find_interruption(self, head: str | None, branch_head: str) -> str | None:
        """Return a description of a state in which a snapshot of HEAD would lose the commits of the task's branch."""
        if any((self._task_git.git_directory / name).exists() for name in ("rebase-merge", "rebase-apply/onto")):
            return "A rebase is in progress."
        tip_commit = self._checkout.tip_commit
        if (
            head
            and not await self.has_commits(head, excluded=[branch_head, tip_commit])
            and await self.has_commits(branch_head, excluded=[head, tip_commit])
        ):
            return f"HEAD is at {head}, which lacks commits of the branch {self._checkout.branch}."
        return None

    async def _stage_files(self, head: str) -> str:
        """Return the tree. The harness's index is the basis, because it has the forcibly added and sparse paths."""
        index = self._private_directory / "index"
        try:
            _link_index(self._task_git.git_directory, index)
            return await self._write_tree()
        except GitError, OSError:  # The index is missing, or refers to a missing file or object.
            index.unlink(missing_ok=True)
            await self._git.run("read-tree", head)
            return await self._write_tree()

    async def _write_tree(self) -> str:
        await self._git.run("add", "--all", "--ignore-errors", expected_statuses=(0, 1))
        return await self._git.run("write-tree")

    async def _find_skipped_paths(self) -> str | None:
        """Name the paths that `git add` skipped, such as an unreadable file or a nested repository with no commit."""
        paths = await self._git.run("ls-files", "--others", "--exclude-standard")
        return f"git cannot add these paths:\n{paths[:_MAX_PATH_LIST_LENGTH]}" if paths else None

    async def _find_nested_repositories(self, tree: str) -> str | None:
        """Name the new repositories in `tree` that are not submodules. git stores only their commit ids."""
        options = ("-r", "-z", "--diff-filter=AT", "--ignore-submodules=none")
        fields = (await self._git.run("diff-tree", *options, self._checkout.start_commit, tree)).split("\0")
        paths = {path for modes, path in zip(fields[::2], fields[1::2], strict=False) if " 160000 " in modes}
        if paths:
            query = ("-z", f"--blob={tree}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
            settings = await self._git.run("config", *query, expected_statuses=(0, 1, 128))
            paths -= {setting.partition("\n")[2] for setting in settings.split("\0")}
        if not paths:
            return None
        path_list = "\n".join(f"{path}/" for path in sorted(paths))[:_MAX_PATH_LIST_LENGTH]
        return f"git omits the files of these nested repositories, which are not in .gitmodules:\n{path_list}"

    async def has_commits(self, commit: str, *, excluded: Sequence[str]) -> bool:
        return bool(await self._git.run("rev-list", "--max-count=1", commit, "--not", *excluded, "--"))

    async def create_bundle(self, commit: str) -> bytes | None:
        """Return None if the server has `commit`. Raise `OutputLimitError` above `max_bundle_bytes`."""
        known_commits = [self._checkout.start_commit, self._checkout.tip_commit]
        if not await self.has_commits(commit, excluded=known_commits):
            return None
        await self._git.run("update-ref", "--no-deref", "HEAD", commit)
        arguments = ("bundle", "create", "-q", "-", "HEAD", "--not", *known_commits)
        return await self._git.read_bytes(*arguments, max_bytes=self._checkout.max_bundle_bytes)


def _link_index(git_directory: Path, link: Path) -> None:
    """Git replaces an index and never modifies it, so a hard link is a copy. No symbolic link is followed."""
    link.unlink(missing_ok=True)
    directory_fd = os.open(git_directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.link("index", link, src_dir_fd=directory_fd, follow_symlinks=False)
    finally:
        os.close(directory_fd)
