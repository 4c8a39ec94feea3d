"""Turns a reply in a running task's Slack thread into a steering message."""

from sqlalchemy import bindparam, select

from swarmlet.core.services import Services
from swarmlet.slack.models import Message
from swarmlet.slack.repository import can_use_thread
from swarmlet.slack.router import Route
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.steering.events import TaskSteerEvent
from swarmlet.swarm.steering.models import MAX_MESSAGE_LENGTH, SteeringSender
from swarmlet.swarm.steering.repository import list_messages
from swarmlet.swarm.steering.service import MAX_MESSAGES_PER_TASK, prepare_steering
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import list_steer_modes
from swarmlet.swarm.tasks.tables import is_open, tasks

_SELECT_RUNNING_TASKS = select(tasks).where(
    is_open,
    tasks.c.status == "in_progress",
    tasks.c.slack_channel_id == bindparam("channel_id"),
    tasks.c.slack_thread_ts == bindparam("thread_ts"),
)


async def prepare_reply_steering(
    services: Services, message: Message, route: Route, text: str
) -> TransactionFunction[object] | None:
    """Return the transaction that stores `text` for the running task, or None if `message` needs a new task."""
    if not message.thread_ts or len(route.agent_ids) != 1 or len(text) > MAX_MESSAGE_LENGTH:
        return None
    if (task := await services.database.lookup(lambda tx: _find_steered_task(tx, message, route))) is None:
        return None
    sender = SteeringSender(kind="user", user_id=message.user_id)
    request = TaskSteerEvent(task=task, message=text, mode="queue", source="slack", sender=sender)
    return await prepare_steering(services, request)


def _find_steered_task(tx: Transaction, message: Message, route: Route) -> Task | None:
    """Return the thread's running task of the routed agent, or its only one if `message` addresses no agent."""
    rows = tx.all(_SELECT_RUNNING_TASKS, channel_id=message.channel_id, thread_ts=message.thread_ts)
    running_tasks = [task for task in map(Task.model_validate, rows) if can_use_thread(tx, task)]
    routed_tasks = [task for task in running_tasks if task.agent_id in route.agent_ids]
    match routed_tasks if routed_tasks or route.is_addressed else running_tasks:
        case [task] if list_steer_modes(tx, task) and len(list_messages(tx, task.id)) < MAX_MESSAGES_PER_TASK:
            return task
    return None
