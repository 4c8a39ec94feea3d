"""Resolves a task's steering messages when it ends, and deletes those of deleted tasks."""

from sqlalchemy import select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.periodic_jobs import SCAN_INTERVAL_SECONDS, periodic_job, scan_and_delete_rows
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.steering.promotion import cancel_messages, list_unresolved_messages, promote_unresolved_messages
from swarmlet.swarm.steering.repository import list_messages, update_message
from swarmlet.swarm.steering.tables import steering_messages
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TaskEvent
from swarmlet.swarm.tasks.tables import tasks

_PROMOTION_DELAY_MS = 1000
"""A worker's report of a delivery can arrive just after the agent has finished the task."""


@event_listener(*FINAL_TASK_EVENTS.values())
def resolve_messages(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if task.superseded_by:
        # The successor starts a new conversation, so it also needs the messages that were handled.
        for message in list_messages(tx, task.id):
            status = "pending" if message.status == "delivered" else message.status
            update_message(tx, message, task_id=task.superseded_by, status=status)
    elif task.status == "cancelled":
        cancel_messages(tx, task)
    elif list_unresolved_messages(tx, task):
        promote_unresolved_messages.enqueue(tx, task.id, at_ms=clock.now_ms() + _PROMOTION_DELAY_MS)


@periodic_job(lambda _: SCAN_INTERVAL_SECONDS)
async def delete_orphaned_messages(services: Services) -> None:
    has_task = select(tasks.c.id).where(tasks.c.id == steering_messages.c.task_id).correlate(steering_messages).exists()
    if services.settings.task_days is not None:
        await scan_and_delete_rows(services.database, steering_messages, ~has_task)
