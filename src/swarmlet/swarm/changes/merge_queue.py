"""Rebases, checks and pushes the approved changes of each repository, one at a time.

A change is merged at most once, because its candidate commit is stored before any push, and is never pushed with force.
A candidate is replaced only after the remote's tip has moved past its parent without containing it. From then on, no
delayed push of it can succeed.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from swarmlet.core import clock
from swarmlet.core.errors import InvalidError, NotFoundError
from swarmlet.core.hooks import BlockedError, GuardFailedError
from swarmlet.core.outbox import RetryLaterError, outbox_handler
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes import commits, repository, service
from swarmlet.swarm.changes.events import CHANGE_FAILED, CHANGE_MERGE, ChangeMergeEvent
from swarmlet.swarm.changes.models import MAX_FILE_COUNT, ChangeState, MergeStatus
from swarmlet.swarm.changes.repository import update_change
from swarmlet.swarm.changes.revisions import format_merge_failure, insert_revision, prepare_revision
from swarmlet.swarm.changes.service import mark_merged
from swarmlet.swarm.repos.git import GitError
from swarmlet.swarm.repos.mirror import Mirror
from swarmlet.swarm.repos.repository import get_repo

_RETRY_DELAY_MS = 5000
_MAX_OUTPUT_LENGTH = 100_000
_COMPARED_FIELDS = ("head_commit", "merge_status", "queue_position", "merge_phase", "candidate_commit", "is_active")

logger = logging.getLogger(__name__)

type _Transition = Callable[[Transaction, ChangeState], object]


@outbox_handler(service.MERGE_KIND, concurrency=8)
async def advance_merge_queue(services: Services, repo_id: str) -> None:
    """Run until the queue is empty or waits for a check. After a crash, the stored state selects the same step."""
    while change := await services.database.lookup(lambda tx: repository.find_queue_head(tx, repo_id)):
        try:
            if not await _advance_change(services, await commits.open_mirror(services, repo_id), change):
                return
        except (GitError, GuardFailedError, InvalidError, NotFoundError) as error:
            await _record_delay(services, change, services.redactor.redact_text(error.message))
            raise RetryLaterError(clock.now_ms() + _RETRY_DELAY_MS) from None


def _is_unchanged(current: ChangeState, earlier: ChangeState) -> bool:
    return all(getattr(current, name) == getattr(earlier, name) for name in _COMPARED_FIELDS)


async def _apply_transition(services: Services, change: ChangeState, transition: _Transition) -> None:
    """Run `transition` unless another transaction has changed the state that it was computed from."""

    def apply_if_unchanged(tx: Transaction) -> None:
        if (current := repository.find_locked_change(tx, change.id)) and _is_unchanged(current, change):
            transition(tx, current)

    await services.database.write(apply_if_unchanged)


async def _advance_change(services: Services, mirror: Mirror, change: ChangeState) -> bool:
    """Take one step. Return False if `change` waits for a check."""
    repo, candidate = mirror.repo, change.candidate_commit
    tip = await mirror.fetch_tip()
    if candidate and await mirror.has_commit(candidate) and await mirror.is_ancestor(candidate, tip):
        await _apply_transition(services, change, lambda tx, current: mark_merged(tx, current, candidate))
    elif not repo.allows_merge:
        await _apply_transition(services, change, _push_branch_instead)
    elif not candidate or change.candidate_parent != tip:
        await _create_candidate(services, mirror, change, tip)
    elif change.check_commands != repo.check_commands:
        await _apply_transition(services, change, lambda tx, current: _start_checks(tx, current, repo.check_commands))
    elif change.merge_phase == "checking":
        return False
    elif change.merge_phase == "checked":
        await _run_merge_hooks(services, mirror, change, candidate)
    else:
        await _push_candidate(services, mirror, change, candidate)
    return True


async def _create_candidate(services: Services, mirror: Mirror, change: ChangeState, tip: str) -> None:
    base = await commits.find_current_base(services, mirror, change, tip)
    merged = await mirror.apply_difference(base, change.head_commit, tip)
    if merged.conflict_output is not None:
        await services.database.write(await prepare_failure(services, change, "conflict", merged.conflict_output))
        return
    if merged.tree == await mirror.get_tree(tip):
        await _apply_transition(services, change, lambda tx, current: mark_merged(tx, current, tip))
        return
    candidate = await commits.create_candidate(mirror, change, base, merged.tree, tip)
    bundle = await commits.create_bundle(mirror, candidate, tip)

    def store_candidate(tx: Transaction, current: ChangeState) -> None:
        repository.store_bundle(tx, current.id, "candidate", candidate, bundle)
        current = update_change(tx, current, candidate_commit=candidate, candidate_parent=tip)
        _start_checks(tx, current, mirror.repo.check_commands)

    await _apply_transition(services, change, store_candidate)


def _start_checks(tx: Transaction, change: ChangeState, commands: list[str]) -> None:
    phase = "checking" if commands else "checked"
    update_change(
        tx, change, merge_phase=phase, check_commands=commands, check_attempt_count=0, output=None, **service.NO_CHECK
    )
    tx.notify_after_commit(service.CHECKS_CHANGED)


async def _run_merge_hooks(services: Services, mirror: Mirror, change: ChangeState, candidate: str) -> None:
    files = await services.database.read(
        lambda tx: repository.list_files(tx, change.id, 0, MAX_FILE_COUNT, include_patch=False)
    )
    paths = [path for file in files for path in (file["old_path"], file["path"]) if path]
    event = ChangeMergeEvent(change=change.to_change(), repo=mirror.repo, commit=candidate, paths=paths)
    try:
        await CHANGE_MERGE.run_hooks(services, event)
    except BlockedError as error:
        output = f"An extension blocked the merge: {error.message}"
        await _apply_transition(services, change, lambda tx, current: _return_to_review(tx, current, output))
    else:
        await _apply_transition(services, change, lambda tx, current: update_change(tx, current, merge_phase="pushing"))


async def _push_candidate(services: Services, mirror: Mirror, change: ChangeState, candidate: str) -> None:
    """The next step reads the remote, and so records the outcome in the same way as after a crash."""
    await commits.restore_commits(services, mirror, candidate)
    try:
        await mirror.push_commit(candidate, mirror.repo.default_branch)
    except GitError:
        if await mirror.fetch_tip() == change.candidate_parent:
            raise


def _return_to_review(tx: Transaction, change: ChangeState, output: str) -> None:
    change = service.dequeue_change(tx, change, review_status="awaiting_review", output=output)
    service.emit_change_event(tx, CHANGE_FAILED, change)


def _push_branch_instead(tx: Transaction, change: ChangeState) -> None:
    service.enqueue_branch_push(tx, service.dequeue_change(tx, change, output=None))


async def _record_delay(services: Services, change: ChangeState, output: str) -> None:
    """Show why the queue is not moving. Only the first error emits an event."""

    def store_output(tx: Transaction, current: ChangeState) -> None:
        updated = update_change(tx, current, output=output)
        if current.output is None:
            logger.warning("The merge of %s will be retried: %s", change.branch, output)
            service.emit_change_event(tx, CHANGE_FAILED, updated)

    if change.output != output:
        await _apply_transition(services, change, store_output)


@outbox_handler(service.REFRESH_KIND, concurrency=4)
async def refresh_diff(services: Services, payload: dict[str, str]) -> None:
    """Remove from a change's diff the part that was merged with another change of its stack."""
    change = await services.database.lookup(lambda tx: repository.find_change(tx, payload["changeId"]))
    if change is None or change.merge_status == "merged":
        return
    mirror = await commits.open_mirror(services, change.repo_id)
    base = await commits.find_current_base(services, mirror, change, await mirror.fetch_tip())
    if base == change.head_commit and change.has_own_work:
        if not (change.is_active or change.checkpoint_error or change.merge_status == "queued"):
            await _apply_transition(
                services, change, lambda tx, current: mark_merged(tx, current, payload["mergedCommit"])
            )
    elif base != change.base_commit:
        files = await commits.compute_limited_diff(mirror, base, change.head_commit)
        await _apply_transition(services, change, lambda tx, current: repository.replace_diff(tx, current, base, files))


async def prepare_failure(
    services: Services, change: ChangeState, status: MergeStatus, output: str
) -> Callable[[Transaction], None]:
    """Return the transaction that ends the merge of `change` with `status`, and sends `output` to its author."""
    await services.redactor.refresh()
    output = services.redactor.redact_text(output)[:_MAX_OUTPUT_LENGTH]
    repo = await services.database.lookup(lambda tx: get_repo(tx, change.repo_id))
    revision_row = None
    with suppress(BlockedError):
        revision_row = await prepare_revision(services, change, format_merge_failure(repo, status, output))

    def fail_merge(tx: Transaction) -> None:
        current = repository.lock_change(tx, change)
        if _is_unchanged(current, change):
            current = service.dequeue_change(tx, current, merge_status=status, review_status="draft", output=output)
            service.emit_change_event(tx, CHANGE_FAILED, current)
            if revision_row:
                insert_revision(tx, current, revision_row)

    return fail_merge
