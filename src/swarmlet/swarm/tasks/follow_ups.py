"""Stores a follow-up: as a new task, or as an entry of a digest, which is a follow-up that nobody has claimed."""

from sqlalchemy import bindparam, func, select, update

from swarmlet.core import clock
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import QUEUE_CHANGED
from swarmlet.swarm.tasks.models import FOLLOW_UP_TYPE, NewTask, Task
from swarmlet.swarm.tasks.repository import append_task_log, get_task
from swarmlet.swarm.tasks.service import get_inherited_fields, insert_task
from swarmlet.swarm.tasks.tables import is_open, task_logs, tasks

MAX_DIGEST_LENGTH = 200_000
"""Well below the limit of a task's text, so that a digest fits in a model's context window."""
_MAX_CANDIDATES = 100
_SEPARATOR = "\n\n---\n\n"
_MAX_HEADING_LENGTH = 200

_SHARED_OR_CLEARED_FIELDS = ("context_key", "requested_by_user_id", "slack_user_id")
"""A digest keeps one of these only if all its entries have the same value."""
_MERGED_FIELDS = {"task", "parent_task_id", "priority", *_SHARED_OR_CLEARED_FIELDS}
_MATCHED_FIELDS = sorted(
    {*NewTask.model_fields, "origin", "creator_agent_id", "vcs_url"}.intersection(tasks.c.keys()) - _MERGED_FIELDS
)
"""A follow-up joins only a digest with the same values, so it keeps its Slack or GitHub thread and hooks' changes."""

_c, _log = tasks.c, task_logs.c
_SELECT_LOGS = select(_log.seq).where(_log.task_id == _c.id)
_IS_UNCLAIMED = (is_open, _c.status == "pending", ~_SELECT_LOGS.where(_log.event_type == "task_status_change").exists())
_SELECT_CANDIDATES = (
    select(_c.id, *(_c[name] for name in _MATCHED_FIELDS))
    .where(*_IS_UNCLAIMED, _c.agent_id == bindparam("agent"), _c.task_type == FOLLOW_UP_TYPE)
    .where(func.coalesce(_c.slack_thread_ts, "") == bindparam("thread"), func.length(_c.task) <= bindparam("length"))
    .order_by(_c.seq.desc())
    .limit(_MAX_CANDIDATES)
)
_COUNT_JOINED = select(func.count().label("total")).where(
    _log.task_id == bindparam("id"), _log.event_type == "task_follow_up_joined"
)
_UPDATE_DIGEST = update(tasks).where(_c.id == bindparam("digest"))


def store_follow_up(tx: Transaction, prepared_row: Row) -> None:
    row = get_inherited_fields(get_task(tx, prepared_row["parent_task_id"]), prepared_row) | prepared_row
    if digest := _lock_digest(tx, row):
        _append_entry(tx, digest, row)
    else:
        insert_task(tx, prepared_row)


def is_digest(tx: Transaction, task: Task) -> bool:
    """Whether `task` is the follow-up of several tasks, of which its parent is only the first."""
    return task.task_type == FOLLOW_UP_TYPE and tx.scalar(_COUNT_JOINED, id=task.id) > 0


def _lock_digest(tx: Transaction, row: Row) -> Task | None:
    """Return an unclaimed follow-up that `row` can join."""
    if not (agent_id := row.get("agent_id")):
        return None
    tx.acquire_lock(f"follow-ups:{agent_id}")
    max_length = MAX_DIGEST_LENGTH - _MAX_HEADING_LENGTH - len(_SEPARATOR) - len(row["task"])
    thread_ts = row.get("slack_thread_ts") or ""
    for candidate in tx.all(_SELECT_CANDIDATES, agent=agent_id, thread=thread_ts, length=max_length):
        if all(candidate[name] == row.get(name) for name in _MATCHED_FIELDS):
            # A poll may have claimed it before the row was locked.
            digest = get_task(tx, candidate["id"], for_update=True)
            if digest.status == "pending":
                return digest
    return None


def _format_heading(entry_count: int) -> str:
    advice = "Review each of them. To send a task that continues one, pass that one's id as parentTaskId."
    return f"Follow-ups for {entry_count} tasks. {advice}{_SEPARATOR}"


def _append_entry(tx: Transaction, digest: Task, row: Row) -> None:
    entry_count = 1 + tx.scalar(_COUNT_JOINED, id=digest.id)
    entries = digest.task.removeprefix(_format_heading(entry_count))
    tx.run(
        _UPDATE_DIGEST,
        digest=digest.id,
        task=f"{_format_heading(entry_count + 1)}{entries}{_SEPARATOR}{row['task']}",
        priority=max(digest.priority, row["priority"]),
        causes=max(digest.causes or [], row["causes"] or [], key=len) or None,
        last_updated_at=clock.now(),
        **{name: None for name in _SHARED_OR_CLEARED_FIELDS if getattr(digest, name) != row.get(name)},
    )
    append_task_log(tx, digest, "task_follow_up_joined", None, row["parent_task_id"], actor_id=None)
    tx.notify_after_commit(QUEUE_CHANGED)  # A poll skips the digest while it is locked.
