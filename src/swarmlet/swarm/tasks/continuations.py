"""Continuations, which let a task wait without a worker.

The waiting task completes, and its `superseded_by` names a child task that stays in the backlog until it is woken.
Dependents, durable steps and `wait-task` therefore follow it as they follow a resumed task.
"""

from typing import Any

from sqlalchemy import bindparam, or_, select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.models import CONTINUATION_TYPES, Task, remove_duplicates
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import (
    build_successor,
    insert_task,
    is_background_call,
    prepare_task_row,
    require_assignee,
    return_from_backlog,
    transition_task,
)
from swarmlet.swarm.tasks.tables import is_open, task_waits, tasks

_CONTINUATION_TAGS = ("deferred", "hitl", "follow-up")
_RESULT_COLUMNS = ("output_schema", "follow_up_config", "workflow_run_id", "workflow_run_step_id")
"""These determine who receives a task's result, so only the task that replaces it inherits them."""

_c = tasks.c
_SELECT_IN_PROGRESS = (
    select(_c.id).where(is_open, _c.status == "in_progress", _c.agent_id == bindparam("agent_id")).limit(2)
)
_LOCK_WAITING = select(tasks).where(_c.id == bindparam("id"), _c.status == "backlog").with_for_update()
_LOCK_UNSTARTED = (
    select(tasks)
    .where((_c.id == bindparam("id")) | (_c.parent_task_id == bindparam("id")), _c.origin == "resume")
    .where(or_(*(_c.task_type == task_type for task_type in CONTINUATION_TYPES)))
    .where((_c.status == "backlog") | (_c.status == "pending"))
    .order_by(_c.seq)
    .with_for_update()
)
_SELECT_AWAITING = select(task_waits.c.task_id).where(
    task_waits.c.subject == bindparam("subject"),
    select(_c.seq)
    .where(_c.id == task_waits.c.task_id, _c.status == "backlog", _c.agent_id == bindparam("agent_id"))
    .exists(),
)
_SELECT_RESULT_COLUMNS = select(*_c[_RESULT_COLUMNS]).where(_c.id == bindparam("id"))
_SELECT_PREDECESSOR = select(tasks).where(_c.id == bindparam("id"), _c.superseded_by == bindparam("successor_id"))


def find_current_task(tx: Transaction, call: CallContext, task_id: str | None) -> Task | None:
    """Return the task `task_id`, else that of `X-Source-Task-Id`, else the caller's only task in progress.

    A background call has no default.
    """
    task_id = task_id or call.source_task_id
    if task_id is None and not is_background_call(call):
        rows = tx.all(_SELECT_IN_PROGRESS, agent_id=call.caller.id)
        if len(rows) > 1:
            raise ArgumentsError("You have several tasks in progress, so `taskId` is required.")
        task_id = rows[0]["id"] if rows else None
    if task_id is None:
        return None
    task = get_task(tx, task_id)
    require_assignee(task, call.caller)
    return task


def get_deferrable_task(tx: Transaction, caller: Caller, task_id: str, *, for_update: bool = False) -> Task:
    task = get_task(tx, task_id, for_update=for_update)
    require_assignee(task, caller)
    if task.status != "in_progress":
        raise ConflictError(f"Task {task.id} is {task.status}. Only a task in progress can wait.", code="wrong_state")
    return task


def get_first_attempt(tx: Transaction, task: Task) -> Task:
    """Return the earliest task that `task` resumes or continues, or `task` itself."""
    while task.parent_task_id and (row := tx.first(_SELECT_PREDECESSOR, id=task.parent_task_id, successor_id=task.id)):
        task = Task.model_validate(row)
    return task


async def prepare_continuation(
    services: Services, task: Task, task_type: str, tags: list[str], brief: str, call: CallContext | None
) -> Row:
    """Return the row of a child of `task` for the same agent. Its text is `brief` and the original instructions."""
    original_task = await services.database.read(lambda tx: get_first_attempt(tx, task))
    new_task = build_successor(task, task_type)
    new_task.task = f"{brief}\n\n## The original task (continue it, and do not start over)\n\n{original_task.task}"
    new_task.title = task.title or original_task.task.strip().partition("\n")[0][:200]
    new_task.tags = remove_duplicates([*tags, *(tag for tag in new_task.tags if tag not in _CONTINUATION_TAGS)])
    new_task.agent_id, new_task.routing_reason = task.agent_id, "continuity" if task.agent_id else None
    new_task.depends_on, new_task.output_schema, new_task.follow_up_config = [], None, None
    return await prepare_task_row(
        services,
        new_task,
        origin="resume",
        creator_id=task.creator_agent_id,
        call=call,
        causes=task.causes or (),
        schedule_id=task.schedule_id,
    )


def insert_continuation(tx: Transaction, prepared_row: Row) -> Task:
    return insert_task(tx, prepared_row, in_backlog=True)


def complete_with_continuation(
    tx: Transaction, task: Task, continuation: Task, *, actor_id: str | None, **changes: Any
) -> Task:
    """Complete the locked `task`, and make `continuation` deliver its result."""
    result_columns = tx.one(_SELECT_RESULT_COLUMNS, id=task.id)
    transition_task(tx, continuation, continuation.status, actor_id=None, parent_task_id=task.id, **result_columns)
    return transition_task(tx, task, "completed", actor_id=actor_id, superseded_by=continuation.id, **changes)


def lock_waiting_task(tx: Transaction, task_id: str) -> Task | None:
    """Return the continuation `task_id` if it has been neither woken nor cancelled."""
    row = tx.first(_LOCK_WAITING, id=task_id)
    return Task.model_validate(row) if row else None


def lock_unstarted_continuation(tx: Transaction, task_id: str) -> Task | None:
    """Return the task `task_id`, or else a child of it, if that is a continuation that waits or is queued."""
    row = tx.first(_LOCK_UNSTARTED, id=task_id)
    return Task.model_validate(row) if row else None


def is_awaited_by(tx: Transaction, task_id: str, agent_id: str) -> bool:
    """Whether a waiting continuation of `agent_id` will receive the task's result."""
    return tx.first(_SELECT_AWAITING, subject=task_id, agent_id=agent_id) is not None


def append_outcome(task_text: str, outcome: str) -> str:
    return f"{task_text}\n\n## The outcome of the wait\n\n{outcome}"


def wake_continuation(tx: Transaction, continuation: Task, outcome: str) -> Task:
    """Queue the locked, waiting `continuation`, with the redacted text `outcome` added to its instructions."""
    return return_from_backlog(tx, continuation, actor_id=None, task=append_outcome(continuation.task, outcome))
