"""Stops a task that exceeds a limit. A task shares its limits with the tasks that it continues."""

from functools import partial

from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.tasks.events import TASK_LIMIT_EXCEEDED, TASK_STARTED, TaskEvent, TaskLimitExceededEvent
from swarmlet.swarm.tasks.models import HITL_FOLLOW_UP_TYPE, Task, TaskLimit
from swarmlet.swarm.tasks.service import transition_task
from swarmlet.swarm.tasks.tables import task_logs, tasks

_SELECT_LINKS = select(*tasks.c["parent_task_id", "task_type", "superseded_by"]).where(tasks.c.id == bindparam("id"))
_SELECT_STATUS_CHANGES = (
    select(task_logs.c.new_value, task_logs.c.created_at)
    .where(task_logs.c.task_id == bindparam("id"), task_logs.c.event_type == "task_status_change")
    .order_by(task_logs.c.seq)
)


def list_attempt_ids(tx: Transaction, task: Task) -> list[str]:
    """Return the ids of `task` and of the tasks that it continues, as a successor or as a `hitl-follow-up`."""
    task_ids, parent_id, task_type = [task.id], task.parent_task_id, task.task_type
    while parent_id and (parent := tx.first(_SELECT_LINKS, id=parent_id)):
        if parent["superseded_by"] != task_ids[-1] and task_type != HITL_FOLLOW_UP_TYPE:
            break
        task_ids.append(parent_id)
        parent_id, task_type = parent["parent_task_id"], parent["task_type"]
    return task_ids


def stop_task(tx: Transaction, task: Task, limit: TaskLimit, reason: str) -> None:
    """Fail the open `task`, which must have been read with `for_update`. Its worker then stops the harness."""
    failed_task = transition_task(tx, task, "failed", actor_id=None, failure_reason=reason, exceeded_limit=limit)
    TASK_LIMIT_EXCEEDED.emit(tx, TaskLimitExceededEvent(task=failed_task, limit=limit, failure_reason=reason))


def _compute_deadline_ms(tx: Transaction, task: Task, timeout_seconds: int) -> int:
    """Return the time at which the in-progress `task` and its earlier attempts will have run for `timeout_seconds`."""
    now_ms, elapsed_ms = clock.now_ms(), 0
    for task_id in list_attempt_ids(tx, task):
        was_running = False
        for change in tx.all(_SELECT_STATUS_CHANGES, id=task_id):
            # Each start adds the time since then, and each stop subtracts the time since then.
            is_running = change["new_value"] == "in_progress"
            elapsed_ms += (is_running - was_running) * (now_ms - clock.to_epoch_ms(change["created_at"]))
            was_running = is_running
    return now_ms + timeout_seconds * 1000 - elapsed_ms


@event_listener(TASK_STARTED)
def schedule_timeout(services: Services, tx: Transaction, event: TaskEvent) -> None:
    if timeout_seconds := event.task.timeout_seconds:
        enforce_timeout.enqueue(tx, event.task.id, at_ms=_compute_deadline_ms(tx, event.task, timeout_seconds))


@outbox_handler("task.timeout")
async def enforce_timeout(services: Services, task_id: str) -> TransactionFunction[object]:
    return partial(_stop_if_timed_out, task_id=task_id)


_LOCK_RUNNING_TASK = (
    select(tasks).where(tasks.c.id == bindparam("id"), tasks.c.status == "in_progress").with_for_update()
)


def _stop_if_timed_out(tx: Transaction, task_id: str) -> None:
    """A task that was paused since this timer was set has a later timer."""
    if row := tx.first(_LOCK_RUNNING_TASK, id=task_id):
        task = Task.model_validate(row)
        if task.timeout_seconds and _compute_deadline_ms(tx, task, task.timeout_seconds) <= clock.now_ms():
            reason = f"The task was stopped, because it ran for its `timeoutSeconds` of {task.timeout_seconds:,}."
            stop_task(tx, task, "timeoutSeconds", reason)
