"""The server's bare copy of a repository. It is a cache of the remote and of the stored bundles.

Only plumbing commands run here, and nothing is checked out, so a repository's hooks, filters and attributes have no
effect. Commits are addressed by id and need no refs, so concurrent commands share no lock file.
"""

import asyncio
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self
from weakref import WeakValueDictionary

from swarmlet.core.errors import InvalidError
from swarmlet.swarm.repos.git import NO_PROGRAM_OPTIONS, GitError, decode_text, run_git
from swarmlet.swarm.repos.models import Repo, parse_url

_LISTING_TIMEOUT_SECONDS = 30
_MAX_PACK_COUNT = 50
_FETCHED_REF = "refs/remote/tip"
_KEPT_REFS, _PRUNED_FILE = "refs/kept", "last-pruned"
_PRUNING_INTERVAL_SECONDS, _PRUNING_TIMEOUT_SECONDS = 86_400, 1800
_OBJECT_EXPIRY = "7.days.ago"
_SERVER_NAME, _SERVER_EMAIL = "Swarmlet", "swarmlet@localhost"
_LOCAL_RECEIVE_PACK = shlex.join(
    [
        *("git", *NO_PROGRAM_OPTIONS, "-c", "core.alternateRefsCommand=true"),
        *("-c", "receive.denyCurrentBranch=refuse", "-c", "receive.autogc=false", "receive-pack"),
    ]
)
"""A push to a path runs the receiving side on the server, where it must start none of that repository's programs."""

_fetch_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class MergedTree:
    tree: str
    """With a conflict, its files contain conflict markers."""
    conflict_output: str | None


def get_mirror_path(data_directory: Path, repo_id: str) -> Path:
    return data_directory.absolute() / "repos" / f"{repo_id}.git"


def list_mirror_paths(data_directory: Path) -> list[Path]:
    pattern = get_mirror_path(data_directory, "????????-????-????-????-????????????")
    return list(pattern.parent.glob(pattern.name))


class Mirror:
    """Each argument that names a commit must be a validated commit id."""

    def __init__(self, path: Path, repo: Repo) -> None:
        self.path, self.repo = path, repo

    @classmethod
    async def open(cls, data_directory: Path, repo: Repo) -> Self:
        path = get_mirror_path(data_directory, repo.id)
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
                new_path = Path(temporary_directory, "new.git")
                await run_git(new_path, "init", "--quiet", "--bare", "--template=")
                with suppress(OSError):  # A concurrent call has created it.
                    await asyncio.to_thread(new_path.rename, path)
        return cls(path, repo)

    async def read_output(self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] = {}) -> str:
        return decode_text((await run_git(self.path, *arguments, stdin=stdin, variables=variables))[1]).strip()

    async def has_commit(self, commit: str) -> bool:
        return await self.read_output("cat-file", "--batch-check=%(objecttype)", stdin=commit.encode()) == "commit"

    async def is_ancestor(self, ancestor: str, commit: str) -> bool:
        status, _ = await run_git(self.path, "merge-base", "--is-ancestor", ancestor, commit, expected_statuses=(0, 1))
        return status == 0

    async def find_merge_base(self, commit: str, *others: str) -> str | None:
        """Return the newest ancestor of `commit` that is an ancestor of one of `others`."""
        _, output = await run_git(self.path, "merge-base", commit, *others, expected_statuses=(0, 1))
        return output.decode().strip() or None

    async def find_remote_commit(self, branch: str) -> str | None:
        ref = f"refs/heads/{branch}"
        _, output = await run_git(
            self.path,
            "ls-remote",
            "--heads",
            "--",
            self.repo.url,
            ref,
            is_remote=True,
            timeout_seconds=_LISTING_TIMEOUT_SECONDS,
        )
        commits_by_ref = {line[41:]: line[:40] for line in decode_text(output).split("\n")}
        return commits_by_ref.get(ref)

    async def fetch_tip(self) -> str:
        """Return the commit that the remote's default branch has now."""
        repo = self.repo
        if (tip := await self.find_remote_commit(repo.default_branch)) is None:
            raise GitError(
                f"{repo.url} has no branch `{repo.default_branch}`. Push a commit to it, or set `defaultBranch`."
            )
        async with _fetch_locks.setdefault(self.path, asyncio.Lock()):
            if not await self.has_commit(tip):
                options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
                ref = f"refs/heads/{repo.default_branch}"
                await run_git(
                    self.path,
                    "fetch",
                    *options,
                    "--",
                    repo.url,
                    ref,
                    is_remote=True,
                )
            # The ref tells the remote what the next fetch can omit. If it is locked, an older value serves as well.
            with suppress(GitError):
                await run_git(self.path, "update-ref", _FETCHED_REF, tip)
        return tip

    async def fetch_or_reuse_tip(self) -> str:
        """Like `fetch_tip`, but if the remote is unreachable and an earlier call succeeded, return its result."""
        try:
            return await self.fetch_tip()
        except GitError:
            if tip := await self.read_output("for-each-ref", "--format=%(objectname)", _FETCHED_REF):
                return tip
            raise

    async def push_commit(self, commit: str, branch: str, *, replaced_commit: str | None = None) -> None:
        """Fast-forward the remote's `branch` to `commit`, or overwrite it if it is at exactly `replaced_commit`."""
        ref, options = f"refs/heads/{branch}", ["--quiet", "--no-follow-tags", "--no-recurse-submodules"]
        if replaced_commit:
            options.append(f"--force-with-lease={ref}:{replaced_commit}")
        if parse_url(self.repo.url)[0] == "file":
            options.append(f"--receive-pack={_LOCAL_RECEIVE_PACK}")
        await run_git(self.path, "push", *options, "--", self.repo.url, f"{commit}:{ref}", is_remote=True)

    async def import_bundle(self, bundle: bytes) -> None:
        """Add the objects of `bundle`, and ignore its refs. Unlike `git bundle unbundle`, this validates them."""
        header, _, pack = bundle.partition(b"\n\n")
        if not header.startswith((b"# v2 git bundle\n", b"# v3 git bundle\n")):
            raise InvalidError("`bundle` is not a git bundle.", code="invalid_bundle")
        try:
            await run_git(self.path, "index-pack", "--stdin", "--fix-thin", "--strict", stdin=pack)
        except GitError as error:
            raise InvalidError(f"`bundle` is invalid. {error.message}", code="invalid_bundle") from None

    async def write_bundle(self, file: BinaryIO, commits: Sequence[str], prerequisites: Sequence[str]) -> None:
        """Write a bundle of `commits` without the history of `prerequisites`. `git bundle create` would need refs."""
        header = [
            "# v2 git bundle",
            *(f"-{commit}" for commit in prerequisites),
            *(f"{commit} refs/heads/{commit}-bundle" for commit in commits),
        ]
        file.write("\n".join([*header, "", ""]).encode())
        file.flush()
        revisions = "\n".join([*commits, *(f"^{commit}" for commit in prerequisites), ""]).encode()
        options = ("--quiet", "--revs", "--thin", "--delta-base-offset", "--stdout")
        await run_git(
            self.path,
            "pack-objects",
            *options,
            stdin=revisions,
            stdout_file=file,
        )
        file.seek(0)

    async def create_commit(
        self, tree: str, parents: Sequence[str], message: str, author: tuple[str, str] = (_SERVER_NAME, _SERVER_EMAIL)
    ) -> str:
        """`author` is a name and an email address."""
        variables = {
            "GIT_AUTHOR_NAME": author[0],
            "GIT_AUTHOR_EMAIL": author[1],
            "GIT_COMMITTER_NAME": _SERVER_NAME,
            "GIT_COMMITTER_EMAIL": _SERVER_EMAIL,
        }
        options = [option for parent in parents for option in ("-p", parent)]
        return await self.read_output("commit-tree", *options, tree, stdin=message.encode(), variables=variables)

    async def get_tree(self, commit: str) -> str:
        return await self.read_output("rev-parse", f"{commit}^{{tree}}")

    async def apply_difference(self, base: str, head: str, onto: str) -> MergedTree:
        """Return the tree of `onto` with the difference from `base` to `head`, which must descend from `base`."""
        # This commit makes `base` the merge base. `merge-tree --merge-base` requires git 2.40.
        target = await self.create_commit(f"{onto}^{{tree}}", [base], "Merge target")
        status, output = await run_git(
            self.path, "merge-tree", "--write-tree", "--name-only", target, head, expected_statuses=(0, 1)
        )
        tree, _, details = decode_text(output).partition("\n")
        if not tree:
            raise GitError(f"git merge-tree could not merge {head} into {onto}.")
        return MergedTree(tree, details.replace(target, onto).strip() if status else None)

    async def merge_packs(self) -> None:
        """Limit the number of packs, which each fetch and each bundle increase."""
        async with _fetch_locks.setdefault(self.path, asyncio.Lock()):
            if len(list(self.path.glob("objects/pack/*.pack"))) > _MAX_PACK_COUNT:
                options = ("--quiet", "-d", "--geometric=2", "--no-write-bitmap-index")
                await run_git(self.path, "repack", *options)

    def is_pruning_due(self) -> bool:
        marker = self.path / _PRUNED_FILE
        return not marker.exists() or marker.stat().st_mtime < time.time() - _PRUNING_INTERVAL_SECONDS

    async def prune_objects(self, kept_commits: Sequence[str]) -> None:
        """Delete the objects that neither the fetched tip nor `kept_commits` reach, such as replaced checkpoints.

        Recent objects are kept, because a concurrent command may be using them.
        """
        (self.path / _PRUNED_FILE).touch()
        await asyncio.to_thread(shutil.rmtree, self.path / _KEPT_REFS, ignore_errors=True)
        names = "".join(f"{commit}\n" for commit in set(kept_commits))
        lines = await self.read_output("cat-file", "--batch-check=%(objectname)", stdin=names.encode())
        present_commits = [line for line in lines.splitlines() if not line.endswith(" missing")]
        commands = "".join(f"update {_KEPT_REFS}/{commit} {commit}\n" for commit in present_commits)
        await self.read_output("update-ref", "--stdin", stdin=commands.encode())
        options = ("--quiet", "-d", "--no-write-bitmap-index", "--cruft", f"--cruft-expiration={_OBJECT_EXPIRY}")
        await run_git(self.path, "repack", *options, timeout_seconds=_PRUNING_TIMEOUT_SECONDS)
        await run_git(self.path, "prune", f"--expire={_OBJECT_EXPIRY}", timeout_seconds=_PRUNING_TIMEOUT_SECONDS)
