from sqlalchemy import bindparam, insert, select, update

from swarmlet.core import clock
from swarmlet.slack.models import Message
from swarmlet.slack.tables import slack_messages, slack_replies, slack_threads
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Upsert
from swarmlet.swarm.agents.repository import find_agent
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task

MAX_REQUESTS_PER_MINUTE = 10
_MINUTE_MS = 60_000

_HAS_MESSAGE_KEY = (slack_messages.c.channel_id == bindparam("channel"), slack_messages.c.ts == bindparam("message"))
_SELECT_MESSAGE = select(slack_messages.c.ts).where(*_HAS_MESSAGE_KEY)
_INSERT_MESSAGE = insert(slack_messages)
_UPDATE_MESSAGE = update(slack_messages).where(*_HAS_MESSAGE_KEY)
_SELECT_REQUEST_TIMES = select(slack_messages.c.requested_at).where(
    slack_messages.c.user_id == bindparam("user_id"),
    slack_messages.c.requested_at.between(bindparam("since"), bindparam("until")),
)
_UPSERT_THREAD = Upsert(slack_threads, ["task_id"])
_SELECT_REPLY = select(slack_replies).where(slack_replies.c.task_id == bindparam("task_id"))
_UPSERT_REPLY = Upsert(slack_replies, ["created_at"])


def insert_message_if_absent(tx: Transaction, message: Message) -> bool:
    """Return whether `message` was inserted."""
    channel_id, ts = message.channel_id, message.ts
    tx.acquire_lock(f"slack:{channel_id}:{ts}")
    if tx.first(_SELECT_MESSAGE, channel=channel_id, message=ts):
        return False
    tx.run(_INSERT_MESSAGE, channel_id=channel_id, ts=ts, user_id=message.user_id, created_at=clock.now())
    return True


def record_request(tx: Transaction, message: Message) -> bool:
    """Count `message` against its sender's rate limit. Return False, without counting it, if it exceeds the limit."""
    # Use the time at which it was sent, so that a backlog from a server outage does not count as a burst.
    # Threads are processed concurrently, so later messages may have been counted already.
    sent_ms = int(float(message.ts) * 1000)
    tx.acquire_lock(f"slack:user:{message.user_id}")
    rows = tx.all(
        _SELECT_REQUEST_TIMES, user_id=message.user_id, since=sent_ms - _MINUTE_MS, until=sent_ms + _MINUTE_MS
    )
    times = sorted([sent_ms, *(row["requested_at"] for row in rows)])
    if any(last - first < _MINUTE_MS for first, last in zip(times, times[MAX_REQUESTS_PER_MINUTE:], strict=False)):
        return False
    tx.run(_UPDATE_MESSAGE, channel=message.channel_id, message=message.ts, requested_at=sent_ms)
    return True


def set_latest_task(tx: Transaction, message: Message, task_id: str) -> None:
    tx.run(_UPSERT_THREAD, channel_id=message.channel_id, thread_ts=message.root_ts, task_id=task_id)


def can_use_thread(tx: Transaction, task: Task) -> bool:
    """Return whether the task's thread was set by Slack, a lead or the operator, directly or through its parents.

    A worker can set any channel or parent on a task that it creates. That must not grant access to the thread.
    """
    thread = task.slack_channel_id, task.slack_thread_ts
    while True:
        creator = find_agent(tx, task.creator_agent_id) if task.creator_agent_id else None
        if creator and creator.is_lead:
            return True
        parent = get_task(tx, task.parent_task_id) if task.parent_task_id else None
        if parent is None or (parent.slack_channel_id, parent.slack_thread_ts) != thread:
            return task.creator_agent_id is None
        if task.creator_agent_id not in (None, parent.agent_id, parent.creator_agent_id):
            return False
        task = parent


def record_reply(tx: Transaction, task_id: str) -> None:
    tx.run(_UPSERT_REPLY, task_id=task_id, created_at=clock.now())


def has_replied(tx: Transaction, task_id: str) -> bool:
    return tx.first(_SELECT_REPLY, task_id=task_id) is not None
