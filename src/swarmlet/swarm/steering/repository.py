"""Queries for steering messages. A writer first locks the message's task."""

from typing import Any

from sqlalchemy import bindparam, insert, select, update

from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.swarm.steering.models import SteeringMessage
from swarmlet.swarm.steering.tables import steering_messages

_c = steering_messages.c
_SELECT_BY_TASK = select(steering_messages).where(_c.task_id == bindparam("task_id")).order_by(_c.seq)
_SELECT_BY_ID = select(steering_messages).where(_c.id == bindparam("id"))
_INSERT_MESSAGE = insert(steering_messages).returning(steering_messages)
_UPDATE_MESSAGE = update(steering_messages).where(_c.id == bindparam("message_id")).returning(steering_messages)


def get_steering_channel(task_id: str) -> str:
    """Return the channel that is notified when the task gets a message."""
    return f"steering:{task_id}"


def list_messages(tx: Transaction, task_id: str) -> list[SteeringMessage]:
    return [SteeringMessage.model_validate(row) for row in tx.all(_SELECT_BY_TASK, task_id=task_id)]


def get_message(tx: Transaction, message_id: str) -> SteeringMessage:
    if row := tx.first(_SELECT_BY_ID, id=message_id):
        return SteeringMessage.model_validate(row)
    raise NotFoundError(f"No steering message has the id `{message_id}`.", code="unknown_steering_message")


def insert_message(tx: Transaction, **columns: Any) -> SteeringMessage:
    tx.notify_after_commit(get_steering_channel(columns["task_id"]))
    return SteeringMessage.model_validate(tx.one(_INSERT_MESSAGE, **columns))


def update_message(tx: Transaction, message: SteeringMessage, **changes: Any) -> SteeringMessage:
    return SteeringMessage.model_validate(tx.one(_UPDATE_MESSAGE, message_id=message.id, **changes))
