"""Follows the tasks of a change, pushes branches, adds diffstats to follow-ups, and deletes expired data."""

import asyncio
import logging
import shutil

from sqlalchemy import select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.outbox import RetryLaterError, outbox_handler
from swarmlet.core.periodic_jobs import SCAN_INTERVAL_SECONDS, get_history_cutoff, periodic_job, scan_and_delete_rows
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.changes import commits, repository, service
from swarmlet.swarm.changes.events import CHANGE_FAILED, CHANGE_PUSHED
from swarmlet.swarm.changes.models import ChangeState
from swarmlet.swarm.changes.repository import lock_change, update_change
from swarmlet.swarm.changes.tables import change_bundles, changes
from swarmlet.swarm.repos.git import GitError
from swarmlet.swarm.repos.mirror import Mirror, get_mirror_path, list_mirror_paths
from swarmlet.swarm.repos.repository import list_all_repos
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TaskEvent
from swarmlet.swarm.tasks.jobs import FollowUpSection
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.tables import tasks

_FOLLOW_UP_RETRY_MS = 250
_MAX_DIFFSTAT_FILES, _MAX_DIFFSTAT_PATH_LENGTH = 20, 200

logger = logging.getLogger(__name__)


def _find_task_change(tx: Transaction, task: Task) -> ChangeState | None:
    may_have_change = task.vcs_repo or task.parent_task_id or task.depends_on
    return repository.find_change_by_task(tx, task.id) if may_have_change else None


@event_listener(*FINAL_TASK_EVENTS.values())
def record_task_end(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if (change := _find_task_change(tx, task)) is None or (change := lock_change(tx, change)).task_id != task.id:
        return
    if change.is_checked_out:
        # Crash recovery means that the worker is gone, or that it has already sent what it had.
        has_crashed = task.superseded_by and task.failure_reason == "crash_recovery"
        change = request_final_checkpoint(tx, change, 0 if has_crashed else services.settings.final_checkpoint_seconds)
    if task.superseded_by:
        repository.link_task(tx, change.id, task.superseded_by)
        update_change(tx, change, task_id=task.superseded_by)
    else:
        service.deactivate_if_finished(tx, change)


def request_final_checkpoint(tx: Transaction, change: ChangeState, timeout_seconds: float) -> ChangeState:
    now_ms = clock.now_ms()
    due_at_ms = now_ms + round(timeout_seconds * 1000)
    expire_checkout.enqueue(tx, change.id, at_ms=due_at_ms)
    return update_change(tx, change, checkpoint_requested_at_ms=now_ms, final_checkpoint_due_at_ms=due_at_ms)


@outbox_handler("change.checkout-timeout")
async def expire_checkout(services: Services, change_id: str) -> TransactionFunction[None]:
    def deactivate_change(tx: Transaction) -> None:
        if (change := repository.find_locked_change(tx, change_id)) is None:
            return
        if service.get_final_checkpoint_wait_ms(change):  # The clocks of two servers may differ.
            expire_checkout.enqueue(tx, change_id, at_ms=change.final_checkpoint_due_at_ms)
        else:
            service.deactivate_if_finished(tx, change)

    return deactivate_change


def _format_diffstat(tx: Transaction, task: Task) -> str | None:
    if (change := _find_task_change(tx, task)) is None:
        return None
    if change.is_active and change.task_id == task.id:
        raise RetryLaterError(clock.now_ms() + _FOLLOW_UP_RETRY_MS)
    files = repository.list_files(tx, change.id, 0, _MAX_DIFFSTAT_FILES, include_patch=False)
    lines = [f"Change: {change.format_totals()}, on {change.branch} at commit {change.head_commit}"]
    for file in files:
        counts = "binary" if file["is_binary"] else f"+{file['additions']} -{file['deletions']}"
        path = file["path"][:_MAX_DIFFSTAT_PATH_LENGTH]
        lines.append(f"  {path if path.isprintable() else repr(path)} | {counts}")
    if change.file_count > len(files):
        lines.append(f"  and {change.file_count - len(files)} more")
    if change.checkpoint_error:
        lines.append(f"The change is incomplete. {change.checkpoint_error}")
    if change.review_status == "awaiting_review":
        lines.append(f"Read it with get-task-diff, then call review-change, both with taskId {task.id}.")
    return "\n".join(lines)


diffstat_section = FollowUpSection(_format_diffstat)


@outbox_handler(service.PUSH_KIND, concurrency=8)
async def push_branch(services: Services, change_id: str) -> TransactionFunction[None] | None:
    """An unreachable remote is retried. A rejected push is reported, and the next approval repeats it."""

    def record_attempt(tx: Transaction) -> ChangeState | None:
        if (change := repository.find_locked_change(tx, change_id)) is None or change.is_active:
            return None  # The end of the active task enqueues another push.
        return update_change(tx, change, push_attempts=list(dict.fromkeys([*change.push_attempts, change.head_commit])))

    if (change := await services.database.write(record_attempt)) is None:
        return None
    mirror, head, output = await commits.open_mirror(services, change.repo_id), change.head_commit, None
    if (remote_commit := await mirror.find_remote_commit(change.branch)) != head:
        await commits.restore_commits(services, mirror, head)
        replaced_commit = remote_commit if remote_commit in change.push_attempts else None
        try:
            await mirror.push_commit(head, change.branch, replaced_commit=replaced_commit)
        except GitError as error:
            output = services.redactor.redact_text(error.message)

    def record_result(tx: Transaction) -> None:
        if (current := repository.find_locked_change(tx, change_id)) is None:
            return
        if output:
            service.emit_change_event(tx, CHANGE_FAILED, update_change(tx, current, output=output))
        elif current.pushed_commit != head:
            service.emit_change_event(tx, CHANGE_PUSHED, update_change(tx, current, pushed_commit=head, output=None))

    return record_result


@periodic_job(lambda _: 300)
async def compact_mirrors(services: Services) -> None:
    """Also delete the mirrors of deleted repositories. They are listed first, so a new one is not among them."""
    paths = await asyncio.to_thread(list_mirror_paths, services.settings.data)
    repos = {
        get_mirror_path(services.settings.data, repo.id): repo for repo in await services.database.read(list_all_repos)
    }
    for path in paths:
        if path in repos:
            await _compact_mirror(services, Mirror(path, repos[path]))
        else:
            await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)


async def _compact_mirror(services: Services, mirror: Mirror) -> None:
    try:
        if mirror.is_pruning_due():
            kept_commits = await services.database.read(lambda tx: repository.list_bundle_commits(tx, mirror.repo.id))
            await mirror.prune_objects(kept_commits)
        await mirror.merge_packs()
    except GitError as error:
        logger.warning("The mirror of `%s` was not compacted: %s", mirror.repo.name, error.message)


@periodic_job(lambda _: SCAN_INTERVAL_SECONDS)
async def delete_expired_changes(services: Services) -> None:
    """A change is deleted with its task. Its bundle goes earlier, once no unmerged change can need its commits."""
    other = changes.alias().c
    has_unmerged_relative = (
        select(other.id)
        .where(other.stack_id == changes.c.stack_id, other.merge_status != "merged", other.file_count > 0)
        .exists()
    )
    is_obsolete = (
        select(changes.c.id)
        .where(changes.c.id == change_bundles.c.change_id, changes.c.merge_status == "merged")
        .where(changes.c.last_updated_at < get_history_cutoff(services.settings), ~has_unmerged_relative)
        .exists()
    )
    await scan_and_delete_rows(services.database, change_bundles, is_obsolete)
    if services.settings.task_days is not None:
        has_task = select(tasks.c.id).where(tasks.c.id == changes.c.task_id).exists()
        await scan_and_delete_rows(services.database, changes, ~has_task & (changes.c.merge_status != "queued"))
