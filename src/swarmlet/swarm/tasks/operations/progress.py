"""Operations that report progress on a task, finish it or supersede it."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, field_validator

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError
from swarmlet.core.hooks import BlockedError
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Id, Result
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.tasks import service
from swarmlet.swarm.tasks.models import (
    FINAL_STATUSES,
    SATISFYING_STATUSES,
    WORKFLOW_STEP_FAILURE,
    Attachment,
    Citation,
    Learning,
    LongText,
    Note,
    SupersedeReason,
    Task,
    TaskArguments,
    describe_final_status,
)
from swarmlet.swarm.tasks.repository import add_attachments, get_task, upsert_citations
from swarmlet.swarm.tasks.start_gate import StartGate


class ProgressArguments(TaskArguments):
    progress: Note | None = None
    """A description of the progress so far."""
    status: Literal["in_progress", "completed", "failed", "skipped"] = "in_progress"
    """All but `in_progress` finish the task. `skipped` means that it needs nothing, and notifies no one."""
    output: LongText | None = None
    """The result. Requires a final `status`."""
    failure_reason: Note | None = None
    """Why the task failed or is skipped. Requires a final `status`."""
    force: bool = False
    """Replace the output or failure reason of a task that has already finished with this `status`."""
    attachments: list[Attachment] = Field([], max_length=100)
    citations: list[Citation] = Field([], max_length=100)
    """Sources, which `output` refers to as `[citation:INDEX]`."""
    learning: Learning | None = None
    """A lesson for later tasks, stored as a swarm memory."""
    chained_task_id: Id | None = None
    """With `completed`: your open child task that continues the work. The lead then gets no follow-up."""
    ui_spec: Any = None
    """Ignored."""
    claim_epoch: int | None = None
    """Ignored."""
    persist_memory: bool = False
    """With a final `status`, store the task and its result as a private memory of its agent."""

    @field_validator("learning", mode="before", json_schema_input_type=str | Learning | None)
    @classmethod
    def _convert_learning_text(cls, learning: Any) -> Any:
        return {"text": learning} if isinstance(learning, str) else learning


class Progress(Result):
    success: bool
    already_finished: bool
    """Whether the task had finished before this call."""
    task: Task
    warning: str | None = None
    """The arguments that had no effect."""


@operation(
    "POST /api/tasks/{taskId}/progress",
    "POST /api/tasks/{taskId}/finish",
    name="store_progress",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["progress", "output", "failure_reason", "learning", "ui_spec"],
    quota=None,
    tool="store-progress",
    sdk={"task_storeProgress": Shape.BODY},
    format_message=lambda result: f"Task {result.task.id} is {result.task.status}. {result.warning or ''}".rstrip(),
)
async def store_progress(call: CallContext, args: ProgressArguments) -> Progress:
    """Report progress on your task, or finish it with `status`. A report on a new pool task claims it."""
    changes = args.model_dump(include={"progress", "output", "failure_reason"}, exclude_none=True)
    # Redact before storing: follow-ups and previews truncate these fields, and a partial secret is not detected.
    changes = call.services.redactor.redact_value(changes)
    _validate_report(args)
    if args.status == "completed":
        task = await call.services.database.lookup(lambda tx: get_task(tx, args.task_id))
        if task.output_schema is not None and (args.output is not None or task.status != "completed"):
            await call.services.schema_validator.validate_output(args.output, task.output_schema)

    learning_stores = call.services.registry.list_contributions(service.LearningStore)
    learning_writes = [
        await store.prepare_write(call, args.task_id, args.learning) for store in learning_stores if args.learning
    ]
    gate = StartGate(call)

    def store_report(tx: Transaction) -> Progress:
        task = get_task(tx, args.task_id, for_update=True)
        is_finished = task.status in FINAL_STATUSES
        if task.assignee_id or is_finished:
            service.require_assignee(task, call.caller)
        is_chained = _is_chained(tx, task, call.caller, args)
        if is_finished:
            task = _update_finished_task(tx, task, call.caller, args, changes)
        else:
            follow_up_changes = {"follow_up_config": {"disabled": True}} if is_chained else {}
            task = _update_open_task(tx, task, gate, args, changes | follow_up_changes)
        add_attachments(tx, task.id, args.attachments)
        upsert_citations(tx, task.id, args.citations)
        for write_learning in learning_writes:
            write_learning(tx)
        if args.persist_memory and task.status in FINAL_STATUSES:
            for outcome_store in call.services.registry.list_contributions(service.TaskOutcomeStore):
                outcome_store.store_outcome(tx, task, call.caller, call.services.redactor)
        warning = " ".join(_list_warnings(args, is_chained=is_chained)) or None
        return Progress(success=True, already_finished=is_finished, task=task, warning=warning)

    return await gate.commit(store_report)


def _validate_report(args: ProgressArguments) -> None:
    if args.status == "in_progress" and (args.output, args.failure_reason) != (None, None):
        raise ArgumentsError("`output` and `failureReason` require the `status` `completed`, `failed` or `skipped`.")
    if args.status == "skipped" and not (args.failure_reason or "").strip():
        raise ArgumentsError("The `status` `skipped` requires `failureReason`.")
    if not (
        "status" in args.model_fields_set
        or args.progress is not None
        or args.attachments
        or args.citations
        or args.learning
    ):
        raise ArgumentsError("Pass `progress`, or `status` to finish the task.")


def _is_chained(tx: Transaction, task: Task, caller: Caller, args: ProgressArguments) -> bool:
    """Return whether the report completes `task` and names an open child of it that `caller` created."""
    if not (args.chained_task_id and args.status == "completed"):
        return False
    child = get_task(tx, args.chained_task_id)
    return (child.parent_task_id, child.creator_agent_id) == (task.id, caller.agent_id) and child.finished_at is None


def _list_warnings(args: ProgressArguments, *, is_chained: bool) -> Iterator[str]:
    if args.chained_task_id and not is_chained:
        yield "`chainedTaskId` has no effect: it requires `completed` and an open child task that you created."
    if args.ui_spec is not None:
        yield "`uiSpec` has no effect: only `output` is shown."
    if args.claim_epoch is not None:
        yield "`claimEpoch` has no effect: a report is accepted only from the task's current agent or a lead."


def _update_open_task(
    tx: Transaction, task: Task, gate: StartGate, args: ProgressArguments, changes: dict[str, Any]
) -> Task:
    caller, is_finishing = gate.call.caller, args.status != "in_progress"
    agent_id = task.assignee_id or caller.agent_id
    may_finish_unclaimed = is_finishing and (task.assignee_id is not None or caller.role >= Role.LEAD)
    if task.status != "in_progress" and not may_finish_unclaimed:
        if agent_id is None or (task.agent_id is None and agent_id != caller.id):
            raise ConflictError(
                f"Task {task.id} is not assigned to an agent, so it cannot be in progress.", code="wrong_state"
            )
        service.require_never_released(tx, task)
        service.require_startable(tx, task, agent_id, gate)
    elif args.status in SATISFYING_STATUSES:
        service.require_completed_dependencies(tx, task)
    if task.agent_id is None and caller.agent_id:
        changes = {**changes, "agent_id": caller.id}
    return service.transition_task(tx, task, args.status, actor_id=caller.agent_id, **changes)


def _update_finished_task(
    tx: Transaction, task: Task, caller: Caller, args: ProgressArguments, changes: dict[str, Any]
) -> Task:
    if args.status != task.status:
        raise ConflictError(describe_final_status(task), code="already_finished")
    if all(getattr(task, name) == value for name, value in changes.items()):
        return task
    if not args.force:
        raise ConflictError(
            f"Task {task.id} is already {task.status} with a different result. Pass `force` to replace it.",
            code="already_finished",
        )
    return service.transition_task(tx, task, task.status, actor_id=caller.agent_id, **changes)


class SupersedeArguments(TaskArguments):
    reason: SupersedeReason


class SupersedeResult(Result):
    success: bool
    kind: Literal["resumed", "alreadyFinished", "workflow-failed", "blocked"]
    task: Task
    resume_task_id: str | None


@operation(
    "POST /api/tasks/{taskId}/supersede",
    name="supersede_task",
    topic="tasks",
    access=Access.WRITE,
    unchecked_arguments=["reason"],
    quota=None,
)
async def supersede_task(call: CallContext, args: SupersedeArguments) -> SupersedeResult:
    """End your attempt at a task. A new task resumes it, and its dependents wait for the new task.

    A workflow step fails instead, and the workflow decides whether to retry it. A task also fails if an extension
    blocks the new task.
    """

    def get_authorized_task(tx: Transaction, *, for_update: bool = False) -> Task:
        task = get_task(tx, args.task_id, for_update=for_update)
        service.require_assignee(task, call.caller)
        return task

    initial_task = await call.services.database.lookup(get_authorized_task)
    resume_row, blocked_error = None, None
    if initial_task.status not in FINAL_STATUSES and not initial_task.workflow_run_step_id:
        try:
            resume_row = await service.prepare_resume_task(call.services, initial_task, args.reason)
        except BlockedError as error:
            blocked_error = error

    def finish_task(tx: Transaction) -> SupersedeResult:
        task, actor_id = get_authorized_task(tx, for_update=True), call.caller.agent_id
        if task.status in FINAL_STATUSES:
            return SupersedeResult(success=True, kind="alreadyFinished", task=task, resume_task_id=task.superseded_by)
        if blocked_error:
            task = service.transition_task(tx, task, "failed", actor_id=actor_id, failure_reason=blocked_error.message)
            return SupersedeResult(success=True, kind="blocked", task=task, resume_task_id=None)
        if resume_row is None:
            task = service.transition_task(tx, task, "failed", actor_id=actor_id, failure_reason=WORKFLOW_STEP_FAILURE)
            return SupersedeResult(success=True, kind="workflow-failed", task=task, resume_task_id=None)
        task = service.insert_resume_task(tx, task, resume_row, args.reason, actor_id=actor_id)
        return SupersedeResult(success=True, kind="resumed", task=task, resume_task_id=task.superseded_by)

    return await call.commit(finish_task)
