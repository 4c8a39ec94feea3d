"""The git work on a change: restoring its commits from bundles, and computing its base, diff and merge candidate."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from swarmlet.core.errors import InvalidError, NotFoundError, TooLargeError
from swarmlet.core.services import Services
from swarmlet.storage.large_payloads import LARGE_PAYLOAD_BYTES, has_large_writes
from swarmlet.swarm.changes import repository
from swarmlet.swarm.changes.models import MAX_BUNDLE_BYTES, MAX_FILE_COUNT, MAX_PATCH_BYTES, ChangeState
from swarmlet.swarm.repos.diff import FileDiff, compute_diff
from swarmlet.swarm.repos.git import GitError, OutputLimitError
from swarmlet.swarm.repos.mirror import Mirror
from swarmlet.swarm.repos.repository import get_repo

_SNAPSHOT_SUBJECT = "Checkpoint"
"""The subject of the commits that a worker makes of uncommitted files."""
_MAX_MESSAGE_COMMITS, _MAX_MESSAGE_LENGTH = 100, 20_000


async def open_mirror(services: Services, repo_reference: str) -> Mirror:
    repo = await services.database.lookup(lambda tx: get_repo(tx, repo_reference))
    return await Mirror.open(services.settings.data, repo)


async def restore_commits(services: Services, mirror: Mirror, *commits: str) -> None:
    """Add each of `commits` that `mirror` lacks, from the remote or from a stored bundle."""
    for commit in dict.fromkeys(commits):
        if await mirror.has_commit(commit):
            continue
        await mirror.fetch_tip()
        bundle = await services.database.read(partial(repository.find_bundle, repo_id=mirror.repo.id, commit=commit))
        if bundle:
            await mirror.import_bundle(bundle)
        if not await mirror.has_commit(commit):
            raise NotFoundError(f"The repository `{mirror.repo.name}` has no commit {commit}.", code="unknown_commit")


async def create_bundle(mirror: Mirror, commit: str, prerequisite: str) -> bytes:
    with tempfile.TemporaryFile(dir=mirror.path) as file:
        await mirror.write_bundle(file, [commit], [prerequisite])
        return await asyncio.to_thread(file.read)


async def find_base(
    services: Services, mirror: Mirror, head: str, tip: str, stack: Sequence[ChangeState]
) -> tuple[str, str]:
    """Return the newest ancestor of `head` whose content is merged, and the newest that is on the default branch.

    They differ if `head` continues from a merged change of `stack`, whose commits were squashed.
    """
    if (fork_point := await mirror.find_merge_base(head, tip)) is None:
        raise InvalidError(
            f"Commit {head} shares no history with `{mirror.repo.default_branch}`.", code="invalid_bundle"
        )
    merged_heads = [
        change.head_commit
        for change in stack
        if (commit := change.merged_commit)
        and not (await mirror.has_commit(commit) and await mirror.is_ancestor(commit, fork_point))
    ]
    if not merged_heads:
        return fork_point, fork_point
    await restore_commits(services, mirror, *merged_heads)
    return await mirror.find_merge_base(head, fork_point, *merged_heads) or fork_point, fork_point


async def find_current_base(services: Services, mirror: Mirror, change: ChangeState, tip: str) -> str:
    """Return the stored base, or a descendant of it. The diff from it is therefore part of the reviewed diff."""
    await restore_commits(services, mirror, change.head_commit)
    stack = await services.database.read(lambda tx: repository.list_stack(tx, change.stack_id))
    if await mirror.find_merge_base(change.head_commit, tip) is None:
        return change.base_commit
    base, _ = await find_base(services, mirror, change.head_commit, tip, stack)
    return base if await mirror.is_ancestor(change.base_commit, base) else change.base_commit


@dataclass(frozen=True)
class Snapshot:
    """What is stored for one head commit."""

    head_commit: str
    base_commit: str
    bundle: bytes
    files: list[FileDiff]


async def build_snapshot(
    services: Services, mirror: Mirror, head: str, tip: str, stack: Sequence[ChangeState]
) -> Snapshot:
    """Raise TooLargeError if `head` exceeds a limit of a checkpoint."""
    base, fork_point = await find_base(services, mirror, head, tip, stack)
    files = await compute_limited_diff(mirror, base, head)
    bundle = await create_bundle(mirror, head, fork_point)
    require_bundle_size(bundle)
    if len(bundle) > LARGE_PAYLOAD_BYTES:
        has_large_writes.set(True)
    return Snapshot(head, base, bundle, files)


def require_bundle_size(bundle: bytes) -> None:
    if len(bundle) > MAX_BUNDLE_BYTES:
        raise _build_size_error(f"{MAX_BUNDLE_BYTES >> 20} MiB as a git bundle")


async def compute_limited_diff(mirror: Mirror, base: str, head: str) -> list[FileDiff]:
    try:
        files = await compute_diff(mirror, base, head, MAX_PATCH_BYTES)
    except OutputLimitError:
        raise _build_size_error(f"{MAX_PATCH_BYTES >> 20} MiB as a patch") from None
    if len(files) > MAX_FILE_COUNT:
        raise _build_size_error(f"{MAX_FILE_COUNT:,} files")
    if sum(len(file.patch) for file in files) > LARGE_PAYLOAD_BYTES:
        has_large_writes.set(True)
    return files


def _build_size_error(limit: str) -> TooLargeError:
    return TooLargeError(
        f"The change exceeds the limit of {limit}. Add generated files to .gitignore.", code="checkpoint_too_large"
    )


async def merge_commits(mirror: Mirror, heads: Sequence[str]) -> tuple[str, list[str]]:
    """Return a commit that descends from all `heads`, and a description of each conflict in it."""
    result = heads[0]
    conflicts: list[str] = []
    for head in heads[1:]:
        if (base := await mirror.find_merge_base(result, head)) is None:
            raise GitError(f"The commits {result} and {head} share no history.")
        if base == result:
            result = head
        elif base != head:
            merged = await mirror.apply_difference(base, head, result)
            result = await mirror.create_commit(merged.tree, [result, head], "Merge the earlier changes")
            conflicts += filter(None, [merged.conflict_output])
    return result, conflicts


async def create_candidate(mirror: Mirror, change: ChangeState, base: str, tree: str, tip: str) -> str:
    """Return one commit on `tip` with `tree`. Its author and message come from the commits of `change`."""
    output = await mirror.read_output(
        *("rev-list", "--no-commit-header", "--reverse", "--no-merges", f"--max-count={_MAX_MESSAGE_COMMITS}"),
        *("--format=%H%x00%P%x00%an%x00%ae%x00%B%x00", change.head_commit, f"^{base}", f"^{tip}"),
    )
    records = [record.split("\0") for record in f"{output}\n".split("\0\n") if record.count("\0") == 4]
    authored = [record for record in records if record[4].partition("\n")[0] != _SNAPSHOT_SUBJECT]
    if base == tip and [record[:2] for record in authored] == [[change.head_commit, tip]]:
        return change.head_commit
    messages = "\n\n".join(record[4].strip() for record in authored).strip() or change.title
    message = f"{messages[:_MAX_MESSAGE_LENGTH]}\n\nSwarmlet-Task: {change.id}\n"
    for _, _, name, email, _ in (authored or records)[:1]:
        if any(map(str.isalnum, name[:200])):  # git rejects a name of only punctuation.
            return await mirror.create_commit(tree, [tip], message, (name[:200], email[:200]))
    return await mirror.create_commit(tree, [tip], message)
