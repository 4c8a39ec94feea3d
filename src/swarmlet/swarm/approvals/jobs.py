"""Delivers outcomes to tasks, cancels the requests of stopped tasks, and deletes expired requests."""

from contextlib import suppress
from itertools import takewhile

from swarmlet.core.errors import NotFoundError
from swarmlet.core.events import event_listener
from swarmlet.core.identity import OPERATOR_ID
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.periodic_jobs import batch_job, delete_batch, get_history_cutoff
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.approvals import repository, service
from swarmlet.swarm.approvals.events import APPROVAL_RESOLVED, ApprovalResolvedEvent
from swarmlet.swarm.approvals.follow_ups import add_outcome, format_outcome, prepare_follow_up
from swarmlet.swarm.approvals.models import ApprovalRequest
from swarmlet.swarm.approvals.tables import approval_requests
from swarmlet.swarm.tasks.continuations import (
    append_outcome,
    lock_unstarted_continuation,
    lock_waiting_task,
    wake_continuation,
)
from swarmlet.swarm.tasks.events import TASK_CANCELLED, TASK_LIMIT_EXCEEDED, TaskEvent
from swarmlet.swarm.tasks.limits import list_attempt_ids
from swarmlet.swarm.tasks.models import CONTINUATION_TYPES, Task
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import insert_task


@event_listener(APPROVAL_RESOLVED)
def deliver_outcome(services: Services, tx: Transaction, event: ApprovalResolvedEvent) -> None:
    if event.source_task_id is None:
        return
    request = repository.get_request(tx, event.request_id)
    is_withdrawn = request.status == "cancelled" and request.resolved_by == (request.created_by_agent_id or OPERATOR_ID)
    if request.follow_up_task_id and (follow_up := lock_waiting_task(tx, request.follow_up_task_id)):
        wake_continuation(tx, follow_up, format_outcome(request))
    elif not is_withdrawn:
        repository.update_request(tx, request.id, follow_up_task_id=None)
        create_follow_up.enqueue(tx, request.id)


@outbox_handler("approval.follow-up")
async def create_follow_up(services: Services, request_id: str) -> TransactionFunction[object] | None:
    def find_recipient(tx: Transaction) -> tuple[ApprovalRequest, Task] | None:
        with suppress(NotFoundError):  # Retention may have deleted the request or the task.
            request = repository.get_request(tx, request_id)
            return request, get_latest_task(tx, request.source_task_id or "")
        return None

    recipient = await services.database.lookup(find_recipient)
    if recipient is None or recipient[1].status == "cancelled" or recipient[1].exceeded_limit:
        return None
    request, task = recipient
    is_unstarted = task.task_type in CONTINUATION_TYPES and task.status in ("backlog", "pending")
    has_continuation = is_unstarted and task.id != request.source_task_id
    row = None if has_continuation else await prepare_follow_up(services, request, task)

    def store_outcome(tx: Transaction) -> None:
        latest_task = get_latest_task(tx, task.id, for_update=True)
        # The task may have started to wait since, which creates the follow-up.
        if repository.get_request(tx, request_id, for_update=True).follow_up_task_id:
            return
        # A second continuation would repeat the work of the first.
        if continuation := lock_unstarted_continuation(tx, latest_task.id):
            follow_up = add_outcome(tx, continuation, request)
        elif row and latest_task.id == task.id:
            follow_up = insert_task(tx, row | {"task": append_outcome(row["task"], format_outcome(request))})
        else:
            create_follow_up.enqueue(tx, request_id)
            return
        repository.update_request(tx, request_id, follow_up_task_id=follow_up.id)

    return store_outcome


@event_listener(TASK_CANCELLED, TASK_LIMIT_EXCEEDED)
def cancel_task_requests(services: Services, tx: Transaction, event: TaskEvent) -> None:
    """Otherwise an answer or a timeout would restart the task as a follow-up."""
    task = event.task
    reason = f"Task {task.id} {f'exceeded its `{task.exceeded_limit}`' if task.exceeded_limit else 'was cancelled'}."
    for task_id in takewhile(lambda task_id: get_latest_task(tx, task_id).id == task.id, list_attempt_ids(tx, task)):
        for request in repository.lock_pending_task_requests(tx, task_id):
            service.resolve_request(tx, request, "cancelled", resolved_by=None, reason=reason)


@batch_job
def delete_expired_requests(tx: Transaction, settings: Settings) -> bool:
    """A run's requests are deleted with the run, because a due step reads its request."""
    columns = approval_requests.c
    return delete_batch(
        tx, approval_requests, (columns.resolved_at < get_history_cutoff(settings)) & columns.workflow_run_id.is_(None)
    )
