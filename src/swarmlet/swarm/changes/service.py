"""The state transitions of a change. Each function takes a change that was read under `lock_change`.

    draft -> awaiting_review -> approved     (`review_status`; a new head commit returns it to the start)
    pending -> queued -> merged | checks_failed | conflict     (`merge_status`)
    checking -> checked -> pushing     (`merge_phase`, of the first change in the queue)

In the phase `pushing`, the candidate may already be on the remote. Only `merge_queue.py` ends that phase, after it has
read the remote's tip.
"""

from typing import Any

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, ForbiddenError
from swarmlet.core.events import PostEvent
from swarmlet.core.identity import Caller
from swarmlet.core.outbox import enqueue_row
from swarmlet.storage.database import Transaction
from swarmlet.swarm.changes import repository
from swarmlet.swarm.changes.commits import Snapshot
from swarmlet.swarm.changes.events import (
    CHANGE_FAILED,
    CHANGE_MERGED,
    CHANGE_READY,
    CHANGE_REVIEWED,
    ChangeEvent,
    ChangeReviewedEvent,
)
from swarmlet.swarm.changes.models import ChangeState, Review
from swarmlet.swarm.changes.repository import update_change
from swarmlet.swarm.repos.repository import get_repo
from swarmlet.swarm.tasks.repository import get_task

MERGE_KIND, PUSH_KIND, REFRESH_KIND = "change.merge", "change.push", "change.refresh"
"""The outbox kinds of `merge_queue.py` and `jobs.py`, which import this module."""
CHECKS_CHANGED = "changes.checks"
"""Notified when a check job becomes available."""

NO_CHECK: dict[str, Any] = dict.fromkeys(("check_id", "check_agent_id", "check_runner_id", "check_expires_at_ms"))
_NOT_QUEUED: dict[str, Any] = NO_CHECK | dict.fromkeys(
    ("queue_position", "merge_phase", "candidate_commit", "candidate_parent", "check_commands")
)


def require_worker_process(call: CallContext) -> str:
    """Return the caller's agent id. A harness must not store checkpoints or report checks, so it has another token."""
    if not call.caller.has_agent_token or call.run:
        raise ForbiddenError("only `swarmlet worker`, with an agent's own token, may call this operation.")
    return call.caller.id


def emit_change_event(tx: Transaction, event: PostEvent[ChangeEvent], change: ChangeState) -> None:
    event.emit(tx, lambda: ChangeEvent(change=change.to_change(), repo=get_repo(tx, change.repo_id)))


def wake_merge_queue(tx: Transaction, repo_id: str) -> None:
    enqueue_row(tx, MERGE_KIND, repo_id, ordering_key=f"merge:{repo_id}")


def enqueue_branch_push(tx: Transaction, change: ChangeState) -> None:
    enqueue_row(tx, PUSH_KIND, change.id, ordering_key=f"push:{change.id}")


def dequeue_change(tx: Transaction, change: ChangeState, **columns: Any) -> ChangeState:
    """Remove `change` from the merge queue if it is there, and set `columns`."""
    if change.merge_status == "queued":
        repository.delete_candidate_bundle(tx, change.id)
        wake_merge_queue(tx, change.repo_id)
        columns = {"merge_status": "pending", **_NOT_QUEUED, **columns}
    return update_change(tx, change, **columns)


def is_frozen(change: ChangeState) -> bool:
    """Return whether the head commit is, or may be, on the default branch."""
    return change.merge_status == "merged" or change.merge_phase == "pushing"


def mark_merged(tx: Transaction, change: ChangeState, merged_commit: str) -> ChangeState:
    change = dequeue_change(
        tx, change, merge_status="merged", review_status="approved", merged_commit=merged_commit, output=None
    )
    emit_change_event(tx, CHANGE_MERGED, change)
    for other in repository.list_stack(tx, change.stack_id):
        if other.merge_status != "merged":
            enqueue_row(tx, REFRESH_KIND, {"changeId": other.id, "mergedCommit": merged_commit})
    return change


def record_external_merge(tx: Transaction, change: ChangeState, merged_commit: str) -> None:
    """Record that the head commit was merged outside the queue.

    An active change may still get a new head commit, so `deactivate_if_finished` marks it as merged if it has not.
    """
    if change.is_active:
        update_change(tx, change, merged_commit=merged_commit)
    elif not is_frozen(change):
        mark_merged(tx, change, merged_commit)


def continue_change(tx: Transaction, change_id: str, task_id: str) -> bool:
    """Make `task_id` the next task on the change's branch. Return False if it is merged or already has an open task."""
    change = repository.find_locked_change(tx, change_id)
    if change is None or is_frozen(change) or not get_task(tx, change.task_id).finished_at:
        return False
    repository.link_task(tx, change.id, task_id)
    review_status = "changes_requested" if change.review_status == "changes_requested" else "draft"
    dequeue_change(tx, change, task_id=task_id, is_active=True, review_status=review_status)
    return True


def store_snapshot(tx: Transaction, change: ChangeState, snapshot: Snapshot, agent_id: str) -> ChangeState:
    """Replace the head commit, which ends any approval."""
    repository.store_bundle(tx, change.id, "head", snapshot.head_commit, snapshot.bundle, agent_id)
    change = repository.replace_diff(tx, change, snapshot.base_commit, snapshot.files)
    return dequeue_change(
        tx,
        change,
        head_commit=snapshot.head_commit,
        author_ids=list(dict.fromkeys([*change.author_ids, agent_id])),
        merge_status="pending",
        merged_commit=None,
        review_status="draft",
        is_active=True,
        output=None,
    )


def get_final_checkpoint_wait_ms(change: ChangeState) -> int:
    """Return how much longer readers wait for the final checkpoint of a task that has left its worker."""
    return max(0, (change.final_checkpoint_due_at_ms or 0) - clock.now_ms()) if change.is_checked_out else 0


def deactivate_if_finished(tx: Transaction, change: ChangeState) -> ChangeState:
    """Offer `change` for review if its task has ended, and its final checkpoint is stored or overdue."""
    task = get_task(tx, change.task_id)
    if not (change.is_active and task.finished_at) or get_final_checkpoint_wait_ms(change):
        return change
    error = change.checkpoint_error
    if change.is_checked_out and change.last_checkpoint_at_ms < clock.to_epoch_ms(task.finished_at):
        error = error or "The worker stored no checkpoint after the task ended."
    if change.merged_commit and error is None:
        return mark_merged(tx, update_change(tx, change, is_active=False), change.merged_commit)
    is_reviewable = task.status == "completed" and (change.has_own_work or error is not None)
    review_status = "awaiting_review" if is_reviewable else "draft"
    change = update_change(tx, change, is_active=False, review_status=review_status, checkpoint_error=error)
    if is_reviewable:
        emit_change_event(tx, CHANGE_FAILED if error else CHANGE_READY, change)
        if not (error or get_repo(tx, change.repo_id).allows_merge):
            enqueue_branch_push(tx, change)
    return change


def require_reviewable(change: ChangeState, caller: Caller, review: Review) -> None:
    if caller.id in change.author_ids:
        raise ForbiddenError(f"`{caller.id}` is an author of this change, so someone else must review it.")
    if review.commit != change.head_commit:
        raise ConflictError(
            f"The change is now at commit {change.head_commit}, not {review.commit}. Read its diff again.",
            code="stale_commit",
            headCommit=change.head_commit,
        )
    if change.is_active:
        raise ConflictError(f"Task {change.task_id} is still working on this change.", code="change_active")
    if review.decision == "request_changes":
        if is_frozen(change):
            raise ConflictError("This change is merged or is being pushed. Send a new task.", code="already_merged")
    elif change.checkpoint_error:
        raise ConflictError(
            f"This change is incomplete. {change.checkpoint_error} Request changes to have it finished.",
            code="incomplete_change",
        )
    elif not change.file_count:
        raise ConflictError(f"Task {change.task_id} changed no file.", code="empty_change")


def apply_review(tx: Transaction, change: ChangeState, review: Review) -> ChangeState:
    """Record `review`, which `require_reviewable` has accepted. A repeated approval keeps the queue position."""
    repo = get_repo(tx, change.repo_id)
    repository.insert_review(tx, change.id, review)
    if review.decision == "request_changes":
        change = dequeue_change(tx, change, review_status="changes_requested")
    elif change.merge_status not in ("queued", "merged"):
        position = repository.get_next_queue_position(tx, repo.id) if repo.allows_merge else None
        merge_status = "queued" if repo.allows_merge else "pending"
        change = update_change(
            tx, change, review_status="approved", merge_status=merge_status, queue_position=position, output=None
        )
        if repo.allows_merge:
            wake_merge_queue(tx, repo.id)
        else:
            enqueue_branch_push(tx, change)
    CHANGE_REVIEWED.emit(tx, ChangeReviewedEvent(change=change.to_change(), repo=repo, review=review))
    return change
