"""Wakes the continuation of a deferred task. Its schedule is the timer, and `wake_on` can end the wait early."""

from collections.abc import Sequence
from contextlib import suppress

import orjson
from sqlalchemy import bindparam, delete, insert, select

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.core.events import EmittedEvent, event_listener, event_subscriber
from swarmlet.core.periodic_jobs import batch_job, delete_batch, get_history_cutoff
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.durable.schedules import repository, service
from swarmlet.durable.schedules.models import VCS_WAKE_EVENTS
from swarmlet.durable.schedules.tables import schedules
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.continuations import lock_waiting_task, wake_continuation
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TaskEvent
from swarmlet.swarm.tasks.models import DEFERRED_TYPE, FINAL_STATUSES, Task
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import transition_task
from swarmlet.swarm.tasks.tables import task_waits, tasks

_EXCERPT_LENGTH = 2000
_VCS_DETAIL_KEYS = ("repo", "number", "headSha", "conclusion")
"""Excludes the title and the body, which anyone on GitHub may have written."""

_wait = task_waits.c
_INSERT_WAIT = insert(task_waits)
_DELETE_WAITS = delete(task_waits).where(_wait.task_id == bindparam("task"))
_DELETE_WAIT = delete(task_waits).where(_wait.task_id == bindparam("task"), _wait.subject == bindparam("of_subject"))
_SELECT_WAITING_IDS = select(_wait.task_id).where(_wait.subject == bindparam("subject")).order_by(_wait.task_id)
_SELECT_SCHEDULE = select(schedules).where(schedules.c.waiting_task_id == bindparam("task"))


def add_wait(tx: Transaction, task_id: str, subject: str) -> None:
    tx.run(_DELETE_WAIT, task=task_id, of_subject=subject)
    tx.run(_INSERT_WAIT, task_id=task_id, subject=subject)


def format_vcs_subject(event_name: str, repo: str, number: int) -> str:
    """GitHub's repository names are case-insensitive."""
    return f"{event_name}:{repo.lower()}#{number}"


def is_wait_over(awaited_tasks: Sequence[Task], event: str, mode: str) -> bool:
    """Whether the condition holds, or can no longer come to hold. `event` is `settled` or `task.<status>`."""
    settled_tasks = [task for task in awaited_tasks if task.status in FINAL_STATUSES]
    matches = [event in ("settled", f"task.{task.status}") for task in settled_tasks]
    return len(settled_tasks) == len(awaited_tasks) or (any(matches) if mode == "any" else not all(matches))


def wake_deferred_task(tx: Transaction, services: Services, schedule: Row, cause: str) -> None:
    """Queue the schedule's continuation if it still waits. Its text gets `cause` and the state of the awaited tasks."""
    if continuation := lock_waiting_task(tx, schedule["waiting_task_id"]):
        paragraphs = [cause, *(_describe_task(services, task) for task in _list_awaited_tasks(tx, schedule))]
        wake_continuation(tx, continuation, "\n\n".join(paragraphs))
    _end_wait(tx, schedule["waiting_task_id"])


def start_deferred_target(tx: Transaction, services: Services, schedule: Row, trigger: Row) -> str:
    """Wake the continuation because its schedule fires, and return the id of the firing's run."""
    cause = (
        f"The wait was ended by {trigger['by']}."
        if "by" in trigger
        else f"The wake-up time {trigger['dueAt']} was reached."
    )
    wake_deferred_task(tx, services, schedule, cause)
    output = {"taskId": schedule["waiting_task_id"]}
    return service.record_firing(tx, services, schedule, trigger, status="completed", output=output)


def cancel_deferred_task(tx: Transaction, schedule: Row, reason: str) -> None:
    if continuation := lock_waiting_task(tx, schedule["waiting_task_id"]):
        transition_task(tx, continuation, "cancelled", actor_id=None, failure_reason=reason)


def _end_wait(tx: Transaction, task_id: str) -> None:
    tx.run(_DELETE_WAITS, task=task_id)
    if schedule := tx.first(_SELECT_SCHEDULE, task=task_id):
        last_run_at = schedule["last_run_at"] or clock.now()
        tx.run(
            repository.UPDATE_SCHEDULE,
            schedule=schedule["id"],
            enabled=False,
            next_run_at=None,
            last_run_at=last_run_at,
        )


def _list_awaited_tasks(tx: Transaction, schedule: Row) -> list[Task]:
    awaited_tasks = []
    for task_id in (schedule["wake_on"] or {}).get("task_ids", ()):
        with suppress(NotFoundError):  # Retention has deleted it, so it is finished.
            awaited_tasks.append(get_latest_task(tx, task_id))
    return awaited_tasks


def _describe_task(services: Services, task: Task) -> str:
    truncate = services.redactor.redact_and_truncate
    lines = [f"Task {task.id} is {task.status}: {truncate(task.title or task.task, 200)}"]
    for label, text in (("Output", task.output), ("Reason", task.failure_reason)):
        if text:
            suffix = " (get-task-details returns the rest)" if len(text) > _EXCERPT_LENGTH else ""
            lines.append(f"{label}: {truncate(text, _EXCERPT_LENGTH)}{suffix}")
    return "\n".join(lines)


def _lock_waiting_schedules(tx: Transaction, subject: str) -> list[Row]:
    """The lock serializes tasks that finish concurrently, so that the last one sees all results."""
    return [
        schedule
        for row in tx.all(_SELECT_WAITING_IDS, subject=subject)
        if lock_waiting_task(tx, row["task_id"]) and (schedule := tx.first(_SELECT_SCHEDULE, task=row["task_id"]))
    ]


@event_listener(*FINAL_TASK_EVENTS.values())
def wake_on_task_end(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if task.task_type == DEFERRED_TYPE:
        _end_wait(tx, task.id)
    for schedule in _lock_waiting_schedules(tx, task.id):
        wake_on = schedule["wake_on"]
        if task.superseded_by:
            add_wait(tx, schedule["waiting_task_id"], task.superseded_by)
        elif is_wait_over(_list_awaited_tasks(tx, schedule), wake_on["event"], wake_on["mode"]):
            wake_deferred_task(tx, services, schedule, f"The wait ended because task {task.id} is {task.status}.")


def _list_vcs_event_names(services: Services, tx: Transaction) -> list[str]:
    return [f"post.{name}" for name in VCS_WAKE_EVENTS]


@event_subscriber(channel="deferrals", list_event_names=_list_vcs_event_names)
def wake_on_vcs_event(services: Services, tx: Transaction, event: EmittedEvent) -> None:
    name, body = event.definition.short_name, event.body
    for schedule in _lock_waiting_schedules(tx, format_vcs_subject(name, body["repo"], body["number"])):
        details = orjson.dumps({key: body[key] for key in _VCS_DETAIL_KEYS if key in body}).decode()
        wake_deferred_task(tx, services, schedule, f"The event `{name}` occurred: {details}")


@batch_job
def delete_expired_deferrals(tx: Transaction, settings: Settings) -> bool:
    schedule = schedules.c
    is_waiting = select(tasks.c.seq).where(tasks.c.id == schedule.waiting_task_id, tasks.c.status == "backlog").exists()
    is_expired = schedule.last_run_at < get_history_cutoff(settings)
    return delete_batch(tx, schedules, schedule.waiting_task_id.is_not(None) & is_expired & ~is_waiting)
