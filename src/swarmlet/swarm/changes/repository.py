"""Queries for changes, their files, bundles and reviews."""

from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import bindparam, delete, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Statement, Upsert
from swarmlet.swarm.changes.models import ChangeState, Review
from swarmlet.swarm.changes.tables import change_bundles, change_files, change_reviews, change_tasks, changes
from swarmlet.swarm.repos.diff import FileDiff
from swarmlet.swarm.tasks.repository import get_latest_task

_c = changes.c
_SELECT_BY_ID = select(changes).where(_c.id == bindparam("id"))
_SELECT_BY_TASK = select(changes).where(_c.id == change_tasks.c.change_id, change_tasks.c.task_id == bindparam("id"))
_SELECT_BY_BRANCH = select(changes).where(_c.branch == bindparam("branch"), _c.repo_id == bindparam("repo_id"))
_SELECT_BY_CHECKOUT = select(changes).where(_c.checkout_id == bindparam("id"))
_SELECT_STACK = select(changes).where(_c.stack_id == bindparam("id")).order_by(_c.created_at)
_SELECT_MERGING = select(changes).where(_c.merge_phase.is_not(None))
_IS_QUEUED = (_c.repo_id == bindparam("repo_id"), _c.merge_status == "queued")
_SELECT_QUEUE_HEAD = select(changes).where(*_IS_QUEUED).order_by(_c.queue_position).limit(1)
_SELECT_LAST_POSITION = select(func.max(_c.queue_position).label("position")).where(*_IS_QUEUED)
_INSERT_CHANGE = insert(changes).returning(changes)
_UPDATE_CHANGE = update(changes).where(_c.id == bindparam("change_id")).returning(changes)
_UPDATE_STACK = update(changes).where(_c.stack_id == bindparam("old_id"))
_INSERT_TASK_LINK = insert(change_tasks)


def _find_change(tx: Transaction, query: Statement, /, **values: Any) -> ChangeState | None:
    row = tx.first(query, **values)
    return ChangeState.model_validate(row) if row else None


def find_change(tx: Transaction, change_id: str) -> ChangeState | None:
    return _find_change(tx, _SELECT_BY_ID, id=change_id)


def find_change_by_task(tx: Transaction, task_id: str) -> ChangeState | None:
    return _find_change(tx, _SELECT_BY_TASK, id=task_id)


def find_change_by_branch(tx: Transaction, repo_id: str, branch: str) -> ChangeState | None:
    return _find_change(tx, _SELECT_BY_BRANCH, repo_id=repo_id, branch=branch)


def find_change_by_checkout(tx: Transaction, checkout_id: str) -> ChangeState | None:
    return _find_change(tx, _SELECT_BY_CHECKOUT, id=checkout_id)


def find_queue_head(tx: Transaction, repo_id: str) -> ChangeState | None:
    return _find_change(tx, _SELECT_QUEUE_HEAD, repo_id=repo_id)


def get_next_queue_position(tx: Transaction, repo_id: str) -> int:
    return int(tx.scalar(_SELECT_LAST_POSITION, repo_id=repo_id) or 0) + 1


def get_task_change(tx: Transaction, task_id: str) -> ChangeState:
    """Return the change of the task, or of the task that resumes it."""
    if change := find_change_by_task(tx, get_latest_task(tx, task_id).id):
        return change
    raise NotFoundError(
        f"Task {task_id} has no change. It gets one when a worker starts it with a registered `vcsRepo`.",
        code="no_change",
    )


def list_stack(tx: Transaction, stack_id: str) -> list[ChangeState]:
    return [ChangeState.model_validate(row) for row in tx.all(_SELECT_STACK, id=stack_id)]


def list_merging_changes(tx: Transaction) -> list[ChangeState]:
    """Return the changes that have a candidate, of which each repository has at most one."""
    return [ChangeState.model_validate(row) for row in tx.all(_SELECT_MERGING)]


def lock_repo_changes(tx: Transaction, repo_id: str) -> None:
    """Every transaction that updates a change holds this lock. It is acquired after any lock on a task."""
    tx.acquire_lock(f"changes:{repo_id}")


def find_locked_change(tx: Transaction, change_id: str) -> ChangeState | None:
    """Like `lock_change`, for a job, whose change may have been deleted."""
    if change := find_change(tx, change_id):
        lock_repo_changes(tx, change.repo_id)
        return find_change(tx, change_id)
    return None


def lock_change(tx: Transaction, change: ChangeState) -> ChangeState:
    """Acquire the lock of `change`, and return its current state."""
    lock_repo_changes(tx, change.repo_id)
    if current := find_change(tx, change.id):
        return current
    raise NotFoundError(f"The change of task {change.task_id} was deleted.", code="no_change")


def get_change_channel(change_id: str) -> str:
    """Return the channel that is notified when the change is updated."""
    return f"change:{change_id}"


def insert_change(tx: Transaction, **columns: Any) -> ChangeState:
    now = clock.now()
    change = ChangeState.model_validate(tx.one(_INSERT_CHANGE, created_at=now, last_updated_at=now, **columns))
    link_task(tx, change.id, change.task_id)
    return change


def update_change(tx: Transaction, change: ChangeState, **columns: Any) -> ChangeState:
    tx.notify_after_commit(get_change_channel(change.id))
    columns.setdefault("last_updated_at", clock.now())
    return ChangeState.model_validate(tx.one(_UPDATE_CHANGE, change_id=change.id, **columns))


def link_task(tx: Transaction, change_id: str, task_id: str) -> None:
    tx.run(_INSERT_TASK_LINK, change_id=change_id, task_id=task_id)


def rename_stack(tx: Transaction, old_id: str, new_id: str) -> None:
    tx.run(_UPDATE_STACK, old_id=old_id, stack_id=new_id)


_file = change_files.c
_INSERT_FILE = insert(change_files)
_DELETE_FILES = delete(change_files).where(_file.change_id == bindparam("id"))
_SELECT_FILES = (
    select(change_files)
    .where(_file.change_id == bindparam("id"), _file.position >= bindparam("offset"))
    .order_by(_file.position)
    .limit(bindparam("limit"))
)
_SELECT_FILE_COUNTS = _SELECT_FILES.with_only_columns(*(column for column in _file if column is not _file.patch))


def replace_diff(tx: Transaction, change: ChangeState, base_commit: str, files: Sequence[FileDiff]) -> ChangeState:
    tx.run(_DELETE_FILES, id=change.id)
    for position, file in enumerate(files):
        tx.run(_INSERT_FILE, change_id=change.id, position=position, **vars(file))
    additions, deletions = sum(file.additions for file in files), sum(file.deletions for file in files)
    return update_change(
        tx, change, base_commit=base_commit, file_count=len(files), additions=additions, deletions=deletions
    )


def list_files(tx: Transaction, change_id: str, offset: int, limit: int, *, include_patch: bool) -> list[Row]:
    return tx.all(_SELECT_FILES if include_patch else _SELECT_FILE_COUNTS, id=change_id, offset=offset, limit=limit)


_bundle = change_bundles.c
_UPSERT_BUNDLE = Upsert(change_bundles, update_columns=("commit_id", "agent_id", "content"))
_DELETE_BUNDLE = delete(change_bundles).where(_bundle.change_id == bindparam("id"), _bundle.kind == bindparam("kind"))
_SELECT_BUNDLE = (
    select(_bundle.content)
    .where(_bundle.commit_id == bindparam("commit"), _bundle.change_id == _c.id, _c.repo_id == bindparam("repo_id"))
    .limit(1)
)
_SELECT_BUNDLE_COMMITS = select(_bundle.commit_id).where(_bundle.change_id == _c.id, _c.repo_id == bindparam("repo_id"))


def list_bundle_commits(tx: Transaction, repo_id: str) -> list[str]:
    return [row["commit_id"] for row in tx.all(_SELECT_BUNDLE_COMMITS, repo_id=repo_id)]


def store_bundle(
    tx: Transaction,
    change_id: str,
    kind: Literal["head", "candidate"],
    commit: str,
    content: bytes,
    agent_id: str | None = None,
) -> None:
    tx.run(_UPSERT_BUNDLE, change_id=change_id, kind=kind, commit_id=commit, agent_id=agent_id, content=content)


def delete_candidate_bundle(tx: Transaction, change_id: str) -> None:
    tx.run(_DELETE_BUNDLE, id=change_id, kind="candidate")


def find_bundle(tx: Transaction, repo_id: str, commit: str) -> bytes | None:
    content: bytes | None = tx.scalar(_SELECT_BUNDLE, repo_id=repo_id, commit=commit)
    return content


_MAX_LISTED_REVIEWS = 20
_INSERT_REVIEW = insert(change_reviews)
_SELECT_REVIEWS = (
    select(change_reviews)
    .where(change_reviews.c.change_id == bindparam("id"))
    .order_by(change_reviews.c.seq.desc())
    .limit(_MAX_LISTED_REVIEWS)
)


def insert_review(tx: Transaction, change_id: str, review: Review) -> None:
    tx.run(_INSERT_REVIEW, change_id=change_id, commit_id=review.commit, **review.model_dump(exclude={"commit"}))


def list_reviews(tx: Transaction, change_id: str) -> list[Review]:
    """Return the latest reviews, newest first."""
    return [Review(**row, commit=row["commit_id"]) for row in tx.all(_SELECT_REVIEWS, id=change_id)]
