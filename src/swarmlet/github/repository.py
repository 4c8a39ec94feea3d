"""Queries on the GitHub tables."""

from sqlalchemy import bindparam, delete, insert, select

from swarmlet.core import clock
from swarmlet.github.models import Purpose, Thread
from swarmlet.github.tables import github_pull_requests, github_receipts, github_tasks
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Upsert
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.tables import tasks

_SELECT_RECEIPT = select(github_receipts).where(github_receipts.c.key == bindparam("key"))
_INSERT_RECEIPT = insert(github_receipts)

_INSERT_THREAD = insert(github_tasks)
_SELECT_THREAD = select(github_tasks).where(github_tasks.c.task_id == bindparam("task_id"))
_SELECT_ITEM_TASKS = select(github_tasks).where(
    github_tasks.c.repo == bindparam("repo"),
    github_tasks.c.number == bindparam("number"),
    github_tasks.c.task_id == tasks.c.id,
)

_IS_PULL_REQUEST = (
    github_pull_requests.c.repo == bindparam("repo"),
    github_pull_requests.c.number == bindparam("number"),
)
_SELECT_CHANGE_ID = select(github_pull_requests.c.change_id).where(*_IS_PULL_REQUEST)
_DELETE_PULL_REQUEST = delete(github_pull_requests).where(*_IS_PULL_REQUEST)
_UPSERT_PULL_REQUEST = Upsert(github_pull_requests, ["change_id"])


def lock_repo(tx: Transaction, repo: str) -> None:
    """Serialize the transactions that check and insert the receipts and tasks of `repo`."""
    tx.acquire_lock(f"github:{repo.lower()}")


def has_receipt(tx: Transaction, key: str) -> bool:
    return tx.first(_SELECT_RECEIPT, key=key) is not None


def insert_receipt_if_absent(tx: Transaction, key: str) -> bool:
    """Return whether `key` is new. The caller holds `lock_repo`."""
    return not has_receipt(tx, key) and bool(tx.run(_INSERT_RECEIPT, key=key, created_at=clock.now()))


def insert_thread(tx: Transaction, task_id: str, thread: Thread, purpose: Purpose) -> None:
    tx.run(_INSERT_THREAD, **thread.model_dump() | {"repo": thread.repo.lower()}, task_id=task_id, purpose=purpose)


def find_thread(tx: Transaction, task_id: str) -> Thread | None:
    row = tx.first(_SELECT_THREAD, task_id=task_id)
    return Thread.model_validate(row) if row else None


def has_tasks(tx: Transaction, repo: str, number: int) -> bool:
    return tx.first(_SELECT_ITEM_TASKS, repo=repo.lower(), number=number) is not None


def lock_open_task(tx: Transaction, repo: str, number: int, purpose: Purpose) -> Task | None:
    """Return the item's unfinished task for `purpose`, following resumed and deferred tasks to their successors."""
    rows = tx.all(_SELECT_ITEM_TASKS, repo=repo.lower(), number=number)
    latest_tasks = (get_latest_task(tx, row["task_id"], for_update=True) for row in rows if row["purpose"] == purpose)
    return next((task for task in latest_tasks if not task.finished_at), None)


def find_change_id(tx: Transaction, repo: str, number: int) -> str | None:
    change_id: str | None = tx.scalar(_SELECT_CHANGE_ID, repo=repo.lower(), number=number)
    return change_id


def store_pull_request(tx: Transaction, repo: str, number: int, change_id: str) -> None:
    tx.run(_UPSERT_PULL_REQUEST, repo=repo.lower(), number=number, change_id=change_id)


def delete_pull_request(tx: Transaction, repo: str, number: int) -> None:
    tx.run(_DELETE_PULL_REQUEST, repo=repo.lower(), number=number)
