"""Promotes steering messages that no harness will read to a follow-up task for the same agent."""

from collections.abc import Sequence
from functools import partial

from swarmlet.core.hooks import BlockedError
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.steering.models import SteeringMessage
from swarmlet.swarm.steering.repository import list_messages, update_message
from swarmlet.swarm.tasks.models import NewTask, Task
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row

_COPIED_FIELDS = {
    *("agent_id", "priority", "required_capabilities", "key", "dir", "vcs_repo"),
    *("model", "model_tier", "effort", "max_cost_usd", "timeout_seconds"),
}


async def prepare_follow_up(services: Services, task: Task, bodies: Sequence[str]) -> Row:
    """Return the row of the follow-up task. Call this outside any transaction."""
    text = "\n\n".join([*bodies, f"(This was sent to task {task.id}, which did not act on it.)"])
    fields = task.model_dump(by_alias=True, include=_COPIED_FIELDS, exclude_none=True)
    new_task = NewTask.model_validate(fields | {"task": text, "taskType": "steering", "parentTaskId": task.id})
    return await prepare_task_row(
        services, new_task, origin="steering", creator_id=task.creator_agent_id, causes=task.causes or ()
    )


def promote_messages(tx: Transaction, messages: Sequence[SteeringMessage], follow_up_row: Row) -> str:
    """Insert `follow_up_row` and return its id. The task of `messages` must be locked."""
    follow_up_id = insert_task(tx, follow_up_row).id
    for message in messages:
        update_message(tx, message, status="promoted", promoted_task_id=follow_up_id)
    return follow_up_id


def list_unresolved_messages(tx: Transaction, task: Task) -> list[SteeringMessage]:
    """Return the messages that the finished `task` did not act on. A failed harness may not have read a delivery."""
    statuses = ("pending", "delivered") if task.status == "failed" else ("pending",)
    return [message for message in list_messages(tx, task.id) if message.status in statuses]


def cancel_messages(tx: Transaction, task: Task, note: str | None = None) -> None:
    for message in list_unresolved_messages(tx, task):
        update_message(tx, message, status="cancelled", handled_note=note)


@outbox_handler("steering.promote")
async def promote_unresolved_messages(services: Services, task_id: str) -> TransactionFunction[object] | None:
    task = await services.database.lookup(partial(get_task, task_id=task_id))
    if not (messages := await services.database.lookup(partial(list_unresolved_messages, task=task))):
        return None
    try:
        follow_up_row = await prepare_follow_up(services, task, [message.body for message in messages])
    except BlockedError as error:
        return partial(cancel_messages, task=task, note=error.message)

    def promote_if_unchanged(tx: Transaction) -> None:
        if list_unresolved_messages(tx, get_task(tx, task_id, for_update=True)) == messages:
            promote_messages(tx, messages, follow_up_row)
        else:
            promote_unresolved_messages.enqueue(tx, task_id)

    return promote_if_unchanged
