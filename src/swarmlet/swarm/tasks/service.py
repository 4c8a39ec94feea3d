"""Task creation, state transitions and their preconditions.

Every task is created in two steps: `prepare_task_row` runs hooks and validation outside any transaction, and
`insert_task` stores the result.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict, Unpack, get_args
from uuid import uuid4

from sqlalchemy import bindparam, insert, select, update

from swarmlet.core import clock
from swarmlet.core.context import CallContext, use_causes
from swarmlet.core.errors import ConflictError, ForbiddenError
from swarmlet.core.hooks import BlockedError
from swarmlet.core.identity import EXTENSION_PREFIX, Caller, Role
from swarmlet.core.redaction import Redactor
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import QUEUE_CHANGED, UPDATE_AGENT, get_agent, require_assignable_agent
from swarmlet.swarm.tasks import events
from swarmlet.swarm.tasks.models import (
    FINAL_STATUSES,
    RESUME_TYPE,
    UNSUCCESSFUL_STATUSES,
    Learning,
    NewTask,
    SupersedeReason,
    Task,
    TaskStatus,
    is_heartbeat,
    remove_duplicates,
)
from swarmlet.swarm.tasks.repository import (
    append_task_log,
    get_latest_task,
    get_task,
    unmet_dependencies,
    update_task_count,
)
from swarmlet.swarm.tasks.start_gate import StartGate
from swarmlet.swarm.tasks.tables import is_open, task_capabilities, task_dependencies, task_logs, task_tags, tasks


@dataclass(frozen=True)
class TaskOutcomeStore:
    """A feature contribution that stores the result of a task finished with `persistMemory`."""

    store_outcome: Callable[[Transaction, Task, Caller, Redactor], None]


@dataclass(frozen=True)
class LearningStore:
    """A feature contribution that stores the `learning` of a progress report."""

    prepare_write: Callable[[CallContext, str, Learning], Awaitable[TransactionFunction[None]]]
    """Receives the task's id. It runs outside any transaction, and returns the function that stores the learning."""


_SOURCE_BY_ORIGIN = {
    "rest": "api",
    "followUp": "system",
    "resume": "system",
    "heartbeat": "system",
    "steering": "system",
}
_ORIGIN_BY_SURFACE = {"rest": "rest", "mcp": "mcp", "script": "mcp"}
_INHERITED_FIELDS = ("slack_channel_id", "slack_thread_ts", "slack_user_id", "requested_by_user_id", "context_key")

_INSERT_TASK = insert(tasks).returning(tasks)
_INSERT_TAG = insert(task_tags)
_INSERT_CAPABILITY = insert(task_capabilities)
_INSERT_DEPENDENCY = insert(task_dependencies)
_LIMIT_FIELDS = ("max_cost_usd", "timeout_seconds")
_SELECT_RUNNING_LIMITS = select(tasks.c.id, *tasks.c[_LIMIT_FIELDS]).where(
    is_open, tasks.c.status == "in_progress", tasks.c.agent_id == bindparam("agent_id")
)


_COPIED_FIELDS = set(NewTask.model_fields) - {"follow_up_config"}


class TaskLinks(TypedDict, total=False):
    """The schedule, workflow run or GitHub event that a task comes from. Only the server sets these."""

    schedule_id: str | None
    workflow_run_id: str | None
    workflow_run_step_id: str | None
    vcs_provider: str | None
    vcs_event_type: str | None
    vcs_number: int | None
    vcs_comment_id: int | None
    vcs_author: str | None
    vcs_url: str | None
    vcs_installation_id: int | None
    vcs_node_id: str | None


_VCS_FIELDS = [name for name in TaskLinks.__annotations__ if name.startswith("vcs_")]


async def prepare_task_row(
    services: Services,
    new_task: NewTask,
    *,
    origin: str,
    creator_id: str | None = None,
    call: CallContext | None = None,
    causes: Sequence[str] = (),
    **links: Unpack[TaskLinks],
) -> Row:
    """Return the columns of `new_task` that do not depend on other rows. Call this outside any transaction.

    `origin` is `rest`, `mcp`, `slack`, `schedule`, `workflow`, `webhook`, `followUp`, `resume`, `heartbeat` or
    `extension:<name>`. It determines `source`, unless `new_task` has one.

    Raises BlockedError or GuardFailedError if an extension rejects the task. If an extension sends the task to the
    pool, `agent_id` is None instead of absent, and the caller must not apply a default agent.
    """
    task_id, source = str(uuid4()), new_task.source or _SOURCE_BY_ORIGIN.get(origin) or origin.partition(":")[0]
    changes: dict[str, Any] = {}
    if await events.TASK_CREATE.has_handlers(services):
        options = {**vars(new_task), **links, "source": source, "creator_agent_id": creator_id}
        request = events.TaskCreateEvent.model_validate(
            {"description": new_task.task, "options": options, "origin": origin}
        )
        changes = await _run_create_hooks(services, request, task_id, call, causes)
        creator_id, source = changes.pop("creator_agent_id", creator_id), changes.pop("source", source)
        new_task = apply_hook_changes(new_task, changes)
    if new_task.output_schema:
        await services.schema_validator.validate_schema(new_task.output_schema)
    row: Row = new_task.model_dump(include=_COPIED_FIELDS, exclude_none=True) | links
    row.setdefault("max_cost_usd", services.settings.task_max_cost_usd)
    row.setdefault("timeout_seconds", services.settings.task_timeout_seconds)
    if "agent_id" in changes:
        row["agent_id"] = new_task.agent_id
    await services.redactor.refresh()
    # Redact before storing. Otherwise `search` could reveal a secret one character at a time.
    row.update({name: services.redactor.redact_text(row[name]) for name in ("task", "title") if name in row})
    row.update(source=source, origin=origin, causes=list(causes) or None)
    if new_task.follow_up_config:
        row["follow_up_config"] = new_task.follow_up_config.model_dump(by_alias=True, exclude_defaults=True)
    return {**row, "id": task_id, "creator_agent_id": creator_id, "is_heartbeat": is_heartbeat(new_task)}


async def _run_create_hooks(
    services: Services, request: events.TaskCreateEvent, task_id: str, call: CallContext | None, causes: Sequence[str]
) -> dict[str, Any]:
    """Run `pre.task.create`. If a handler blocks the task, emit `post.task.blocked` before raising."""

    def emit_blocked_event(tx: Transaction, error: BlockedError) -> None:
        with use_causes(causes):
            events.TASK_BLOCKED.emit(tx, lambda: events.build_blocked_event(request, error, services.redactor))

    try:
        return await events.TASK_CREATE.run_hooks(services, request, call=call, causes=causes, event_id=task_id)
    except BlockedError as error:
        if not (call and call.caller.is_dry_run):
            await services.database.write(partial(emit_blocked_event, error=error))
        raise


def apply_hook_changes(new_task: NewTask, changes: Mapping[str, Any]) -> NewTask:
    """Return `new_task` with the `changes` that hooks requested."""
    if not changes:
        return new_task
    update = {("task" if name == "description" else name): value for name, value in changes.items()}
    if "agent_id" in update and new_task.offered_to:
        update.setdefault("offered_to", update["agent_id"])  # Otherwise an offer would bypass the hook.
    if update.get("agent_id", new_task.agent_id) != new_task.agent_id:
        update.update(routing_reason=None, routing_note=None)
    return new_task.model_copy(update=update)


async def prepare_task_for_call(call: CallContext, new_task: NewTask) -> Row:
    """Call `prepare_task_row` with the origin and creator of `call`."""
    caller, origin = call.caller, _ORIGIN_BY_SURFACE[call.via]
    if caller.is_extension_hook:
        origin = f"extension:{caller.id.removeprefix(EXTENSION_PREFIX)}"
    if caller.role < Role.LEAD and not is_background_call(call):
        new_task = await _apply_current_limits(call, new_task)
    return await prepare_task_row(
        call.services, new_task, origin=origin, creator_id=caller.agent_id, call=call, causes=caller.causes
    )


def is_background_call(call: CallContext) -> bool:
    """Whether a durable run or a hook makes the call. Both run independently of their agent's tasks."""
    return (call.run is not None and call.run.journal is not None) or call.caller.is_extension_hook


async def _apply_current_limits(call: CallContext, new_task: NewTask) -> NewTask:
    """Return `new_task` with at most the limits of the caller's current task, or the highest of several."""
    rows = await call.services.database.lookup(lambda tx: tx.all(_SELECT_RUNNING_LIMITS, agent_id=call.caller.id))
    rows = [row for row in rows if row["id"] == call.source_task_id] or rows
    limits = {name: max(row[name] for row in rows) for name in _LIMIT_FIELDS if rows and all(row[name] for row in rows)}
    changes = {name: min(limit, getattr(new_task, name) or limit) for name, limit in limits.items()}
    return new_task.model_copy(update=changes) if changes else new_task


def insert_task(tx: Transaction, prepared_row: Row, *, in_backlog: bool = False) -> Task:
    """Insert `prepared_row`. Raise if its parent, agent or a dependency does not exist."""
    now = clock.now()
    row: dict[str, Any] = {**prepared_row, "status": "unassigned", "created_at": now, "last_updated_at": now}
    if parent_id := row.get("parent_task_id"):
        row = get_inherited_fields(get_task(tx, parent_id), row) | row
    if agent_id := row.get("offered_to"):
        row.update(status="offered", offered_at=now, agent_id=None)
    elif agent_id := row.get("agent_id"):
        row.update(status="pending")
    if agent_id:
        require_assignable_agent(tx, agent_id)
    if in_backlog:
        row.update(status="backlog")
    row["depends_on"] = remove_duplicates(
        [resolve_dependency(tx, dependency_id, for_update=True) for dependency_id in row["depends_on"]]
    )
    for dependency_id in row["depends_on"]:
        tx.run(_INSERT_DEPENDENCY, task_id=row["id"], depends_on=dependency_id)
    task = Task.model_validate(tx.one(_INSERT_TASK, **row))
    for tag in set(task.tags):
        tx.run(_INSERT_TAG, task_id=task.id, tag=tag)
    for capability in set(task.required_capabilities or ()):
        tx.run(_INSERT_CAPABILITY, task_id=task.id, capability=capability)
    tx.notify_after_commit(QUEUE_CHANGED)
    events.emit_task_event(tx, events.TASK_CREATED, task)
    events.TASK_UPDATED.emit(tx, lambda: events.build_updated_event(None, task))
    return task


def get_inherited_fields(parent: Task, child: Row) -> Row:
    inherited = parent.model_dump(include={*_INHERITED_FIELDS, *_VCS_FIELDS}, exclude_none=True)
    if child.get("slack_channel_id") not in (None, parent.slack_channel_id):
        inherited.pop("slack_thread_ts", None)  # A thread exists only in its own channel.
    if parent.vcs_provider and child.get("creator_agent_id"):
        inherited["vcs_repo"] = parent.vcs_repo  # The parent's agent may have delegated it without a checkout.
    return inherited


def resolve_dependency(tx: Transaction, task_id: str, *, for_update: bool = False) -> str:
    """Return the id of the latest successor of `task_id`, or raise if that task failed or was cancelled.

    With `for_update`, the task cannot fail between this check and the insertion of the dependency row.
    """
    task = get_latest_task(tx, task_id, for_update=for_update)
    if task.status in UNSUCCESSFUL_STATUSES:
        raise ConflictError(
            f"The dependency `{task.id}` is {task.status}, so this task could never start.", code="dependency_failed"
        )
    return task.id


_SELECT_UNMET_DEPENDENCIES = unmet_dependencies.where(task_dependencies.c.task_id == bindparam("id")).limit(5)
_LOCK_OPEN_DEPENDENTS = (
    select(tasks)
    .where(
        tasks.c.id == task_dependencies.c.task_id,
        task_dependencies.c.depends_on == bindparam("id"),
        tasks.c.finished_at.is_(None),
    )
    .with_for_update(of=tasks)
)
_UPDATE_TASK = update(tasks).where(tasks.c.id == bindparam("task_id")).returning(tasks)
_UPDATE_DEPENDENCY = update(task_dependencies).where(
    task_dependencies.c.task_id == bindparam("dependent_id"), task_dependencies.c.depends_on == bindparam("old_id")
)


def transition_task(
    tx: Transaction, task: Task, /, status: TaskStatus, *, actor_id: str | None, **changes: Any
) -> Task:
    """Set the `status` of `task`, which must have been read with `for_update`, and update its dependents."""
    updated = _update_task(tx, task, status, actor_id, changes)
    if actor_id:
        tx.run(UPDATE_AGENT, agent_id=actor_id, last_activity_at=updated.last_updated_at)
    if status != task.status and status in UNSUCCESSFUL_STATUSES:
        _fail_dependents(tx, updated)
    elif "superseded_by" in changes:
        _replace_dependency(tx, task.id, changes["superseded_by"])
    return updated


def return_from_backlog(tx: Transaction, task: Task, /, *, actor_id: str | None, **changes: Any) -> Task:
    """Queue the locked `task`. Only a continuation has an agent while it is in the backlog."""
    status: TaskStatus = "pending" if task.agent_id else "offered" if task.offered_to else "unassigned"
    return transition_task(tx, task, status, actor_id=actor_id, **changes)


def get_task_channel(task_id: str) -> str:
    """Return the channel that is notified when the task's status changes."""
    return f"task:{task_id}"


def require_completed_dependencies(tx: Transaction, task: Task) -> None:
    if task.depends_on and (unmet := tx.all(_SELECT_UNMET_DEPENDENCIES, id=task.id)):
        unmet_ids = ", ".join(row["id"] for row in unmet)
        raise ConflictError(
            f"Task {task.id} has dependencies that have not completed: {unmet_ids}.", code="dependencies_unmet"
        )


def _update_task(
    tx: Transaction, task: Task, status: TaskStatus, actor_id: str | None, changes: dict[str, Any]
) -> Task:
    now = clock.now()

    if progress := changes.get("progress"):
        append_task_log(tx, task, "task_progress", None, progress, actor_id=actor_id)
    if status != task.status:
        append_task_log(tx, task, "task_status_change", task.status, status, actor_id=actor_id)
        tx.notify_after_commit(QUEUE_CHANGED)
        tx.notify_after_commit(get_task_channel(task.id))
        changes = {**changes, "finished_at": now if status in FINAL_STATUSES else None}
    updated = Task.model_validate(tx.one(_UPDATE_TASK, task_id=task.id, status=status, last_updated_at=now, **changes))
    if progress:
        events.emit_task_event(tx, events.TASK_PROGRESS, updated)
    if status != task.status:
        events.TASK_UPDATED.emit(tx, lambda: events.build_updated_event(task.status, updated))
    if status != task.status and status == "in_progress":
        events.TASK_STARTED.emit(tx, events.TaskEvent(task=updated))
    if status != task.status and status == "unassigned":
        events.emit_task_event(tx, events.TASK_UNASSIGNED, updated)
    if status != task.status and status in FINAL_STATUSES:
        update_task_count(tx, updated)
        # A deferred task is `completed`, but its result is still to come.
        events.emit_task_event(tx, events.FINAL_TASK_EVENTS["superseded" if updated.superseded_by else status], updated)
    return updated


def _fail_dependents(tx: Transaction, task: Task) -> None:
    unsuccessful = [task]
    while unsuccessful:
        cause = unsuccessful.pop()
        for row in tx.all(_LOCK_OPEN_DEPENDENTS, id=cause.id):
            reason = f"Its dependency {cause.id} ended as {cause.status}."
            unsuccessful.append(_update_task(tx, Task.model_validate(row), "failed", None, {"failure_reason": reason}))


def _replace_dependency(tx: Transaction, old_id: str, new_id: str) -> None:
    for row in tx.all(_LOCK_OPEN_DEPENDENTS, id=old_id):
        tx.run(_UPDATE_DEPENDENCY, dependent_id=row["id"], old_id=old_id, depends_on=new_id)
        tx.one(
            _UPDATE_TASK,
            task_id=row["id"],
            depends_on=[new_id if task_id == old_id else task_id for task_id in row["depends_on"]],
        )


_log = task_logs.c
_SELECT_STATUS_CHANGES = select(_log.agent_id).where(
    _log.task_id == bindparam("id"), _log.event_type == "task_status_change"
)
_SELECT_LAST_STATUS_CHANGE = _SELECT_STATUS_CHANGES.order_by(_log.seq.desc()).limit(1)
_SELECT_RETURN_TO_POOL = _SELECT_STATUS_CHANGES.where(
    _log.new_value == "unassigned", _log.old_value != "backlog"
).limit(1)


def require_startable(tx: Transaction, task: Task, agent_id: str, gate: StartGate) -> None:
    """Raise unless `agent_id` may put `task` in progress. The agent's capacity stays locked until `tx` ends."""
    if task.status == "backlog":
        raise ConflictError(f"Task {task.id} is in the backlog, so it cannot be claimed.", code="wrong_state")
    require_completed_dependencies(tx, task)
    tx.acquire_lock(f"agent:{agent_id}")
    agent = get_agent(tx, agent_id)
    if task.agent_id is None and (missing := set(task.required_capabilities or ()) - set(agent.capabilities)):
        raise ForbiddenError(f"this task requires capabilities that you lack: {', '.join(sorted(missing))}.")
    if not agent.capacity.available:
        raise ConflictError(
            f"{agent.name} is at its capacity of {agent.max_tasks}. Finish or release a task first.", code="agent_full"
        )
    gate.check_start(tx, task, agent_id)


def require_never_released(tx: Transaction, task: Task) -> None:
    """Raise if `task` is back in the pool after a release or rejection, which a late report must not undo."""
    if task.status == "unassigned" and tx.first(_SELECT_RETURN_TO_POOL, id=task.id):
        raise ConflictError(
            f"Task {task.id} was returned to the pool. Claim it with task-action before reporting on it.",
            code="wrong_state",
        )


def require_backlog_access(tx: Transaction, task: Task, caller: Caller) -> None:
    """Raise unless `caller` created `task`, moved it to the backlog, or is a lead or the operator."""
    if not caller.can_manage(task.creator_agent_id, tx.scalar(_SELECT_LAST_STATUS_CHANGE, id=task.id)):
        raise ForbiddenError(
            "`from_backlog` is for the task's creator, the agent that moved it to the backlog, a lead or the operator."
        )


def require_assignee(task: Task, caller: Caller) -> None:
    if not caller.can_manage(task.assignee_id):
        raise ForbiddenError(f"task {task.id} is assigned to {'another agent' if task.assignee_id else 'no agent'}.")


_GENERATION_TAG_PREFIX = "resume-generation:"
_PIN_TAG = "crash-recovery-pin"
_RESUME_TAGS = {"auto-resume", _PIN_TAG, *(f"reason:{reason}" for reason in get_args(SupersedeReason))}
_RESUMED_FIELDS = set(NewTask.model_fields) - {"agent_id", "offered_to", "routing_reason", "routing_note"}


def get_resume_generation(task: Task) -> int:
    """Return the number of resumes that led to `task`."""
    numbers = (tag.removeprefix(_GENERATION_TAG_PREFIX) for tag in task.tags if tag.startswith(_GENERATION_TAG_PREFIX))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def build_successor(task: Task, task_type: str) -> NewTask:
    """Return an unassigned copy of `task` as its child, without the tags that a resume adds."""
    new_task = NewTask.model_construct(**{name: getattr(task, name) for name in _RESUMED_FIELDS})
    new_task.task_type, new_task.source, new_task.parent_task_id = task_type, None, task.id
    new_task.tags = [tag for tag in task.tags if tag not in _RESUME_TAGS and not tag.startswith(_GENERATION_TAG_PREFIX)]
    return new_task


async def prepare_resume_task(services: Services, task: Task, reason: SupersedeReason) -> Row:
    """Return the row of a task that resumes `task`. Its parent is `task`, which retains the recorded progress."""
    new_task = build_successor(task, RESUME_TYPE)
    new_task.priority = min(100, task.priority + 10)
    new_task.tags = [
        *new_task.tags,
        "auto-resume",
        f"reason:{reason}",
        f"{_GENERATION_TAG_PREFIX}{get_resume_generation(task) + 1}",
    ]
    return await prepare_task_row(
        services,
        new_task,
        origin="resume",
        creator_id=task.creator_agent_id,
        causes=task.causes or (),
        schedule_id=task.schedule_id,
        workflow_run_id=task.workflow_run_id,
        **task.model_dump(include=set(_VCS_FIELDS), exclude_none=True),
    )


def insert_resume_task(
    tx: Transaction, task: Task, resume_row: Row, reason: SupersedeReason, *, actor_id: str | None
) -> Task:
    """Insert `resume_row`, and return `task` after superseding it. `task` must have been read with `for_update`."""
    if task.agent_id and "agent_id" not in resume_row and _should_keep_agent(tx, task.agent_id, task, reason):
        pin_tags = [_PIN_TAG] if reason == "crash_recovery" else []
        resume_row = {**resume_row, "agent_id": task.agent_id, "tags": [*resume_row["tags"], *pin_tags]}
    successor = insert_task(tx, resume_row)
    return transition_task(tx, task, "superseded", actor_id=actor_id, superseded_by=successor.id, failure_reason=reason)


def _should_keep_agent(tx: Transaction, agent_id: str, task: Task, reason: SupersedeReason) -> bool:
    agent = get_agent(tx, agent_id)
    if agent.is_lead:
        return True  # A lead does not poll the pool.
    other_task_count = agent.capacity.current - (task.status == "in_progress")
    return reason != "graceful_shutdown" and agent.status != "offline" and other_task_count < agent.max_tasks
