"""Retries a delivery, reports tasks and changes to GitHub, and deletes expired rows."""

from typing import Any

from sqlalchemy import select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.outbox import RetryLaterError, outbox_handler
from swarmlet.core.periodic_jobs import (
    SCAN_INTERVAL_SECONDS,
    batch_job,
    delete_batch,
    periodic_job,
    scan_and_delete_rows,
)
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.github import repository, service
from swarmlet.github.api_requests import enqueue_comment, enqueue_request, upsert_pull_request
from swarmlet.github.client import RateLimitedError
from swarmlet.github.models import Delivery, Thread
from swarmlet.github.tables import github_receipts, github_tasks
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.changes.events import CHANGE_PUSHED, ChangeEvent
from swarmlet.swarm.tasks.events import TASK_COMPLETED, TASK_FAILED, TaskEvent
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.tables import tasks

_RECEIPT_DAYS = 30
"""GitHub can redeliver for 3 days, and GitHub Enterprise Server for 7."""


@outbox_handler("github.delivery")
async def retry_delivery(services: Services, payload: dict[str, Any]) -> TransactionFunction[object]:
    delivery = Delivery.model_validate(payload)
    try:
        run_action = await service.prepare_action(services, delivery)
    except RateLimitedError as error:
        raise RetryLaterError(error.retry_at_ms) from None

    def lock_and_run_action(tx: Transaction) -> None:
        repository.lock_repo(tx, delivery.repo)
        run_action(tx)

    return lock_and_run_action


@event_listener(TASK_COMPLETED, TASK_FAILED)
def enqueue_answer(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if not (task.vcs_provider and services.settings.github_token and (thread := _find_answer_thread(tx, task))):
        return
    if task.status == "completed":
        enqueue_comment(tx, thread, (task.output or "").strip() or "Done.")
    else:  # The reason can quote the harness's output, and the thread can be public.
        enqueue_comment(tx, thread, f"The task failed. `swarmlet task show {task.id}` has the reason.")


def _find_answer_thread(tx: Transaction, task: Task) -> Thread | None:
    """Return the thread if `task` is the webhook's task, continues it, or was delegated by the agent that has it.

    Any agent can name a `parentTaskId`, so that alone must not let it post. The server's own tasks, such as the lead's
    follow-up, do not post, but can delegate.
    """
    is_delegated = False
    while not (thread := repository.find_thread(tx, task.id)):
        if not task.parent_task_id:
            return None
        parent = get_task(tx, task.parent_task_id)
        if parent.superseded_by != task.id:
            if task.creator_agent_id and task.creator_agent_id == parent.agent_id:
                is_delegated = True
            elif task.creator_agent_id or not is_delegated:
                return None
        task = parent
    return thread


@event_listener(CHANGE_PUSHED)
def enqueue_pull_request(services: Services, tx: Transaction, event: ChangeEvent) -> None:
    if not (services.settings.github_token and (repo := services.github_api.find_repo_name(event.repo.location))):
        return
    thread = _find_answer_thread(tx, get_task(tx, event.change.id))
    enqueue_request(
        tx,
        upsert_pull_request,
        repo=repo,
        change_id=event.change.id,
        base=event.repo.default_branch,
        output=get_task(tx, event.change.task_id).output or "",
        thread=thread and thread.model_dump(),
    )


@batch_job
def delete_expired_receipts(tx: Transaction, settings: Settings) -> bool:
    is_expired = github_receipts.c.created_at < clock.get_past_timestamp(days=_RECEIPT_DAYS)
    return delete_batch(tx, github_receipts, is_expired)


@periodic_job(lambda _: SCAN_INTERVAL_SECONDS)
async def delete_threads_of_deleted_tasks(services: Services) -> None:
    has_task = select(tasks.c.seq).where(tasks.c.id == github_tasks.c.task_id).exists()
    if services.settings.task_days is not None:
        await scan_and_delete_rows(services.database, github_tasks, ~has_task)
