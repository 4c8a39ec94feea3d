"""`defer-task` and `await-tasks`, with which a task waits without a worker."""

import asyncio
from contextlib import ExitStack
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator
from pydantic.alias_generators import to_camel

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, InvalidError
from swarmlet.core.long_poll import start_long_poll
from swarmlet.core.models import Arguments, Id, Pattern, Result, require_non_blank
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.durable.schedules import deferrals
from swarmlet.durable.schedules.models import VCS_WAKE_EVENTS, VcsWakeEvent
from swarmlet.durable.schedules.operations.definitions import DelayMs, insert_deferral_schedule, resolve_fire_time
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals.follow_ups import attach_follow_up, format_earlier_answers, prepare_follow_up
from swarmlet.swarm.approvals.repository import get_authorized_request
from swarmlet.swarm.tasks.continuations import (
    complete_with_continuation,
    find_current_task,
    get_deferrable_task,
    insert_continuation,
    lock_unstarted_continuation,
    prepare_continuation,
)
from swarmlet.swarm.tasks.models import (
    DEFERRED_TYPE,
    FINAL_STATUSES,
    LongText,
    Note,
    Task,
    TaskArguments,
    TaskStatus,
    remove_duplicates,
)
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import get_task_channel, transition_task

_MAX_WAIT_SECONDS = 25
_DEFAULT_CEILING_MS = 7_200_000
_APPROVAL_EVENT = "approval.resolved"

_Text = Annotated[Note, AfterValidator(require_non_blank)]
_TaskIds = Annotated[list[Id], Field(min_length=1, max_length=100), AfterValidator(remove_duplicates)]
WaitMode = Literal["all", "any"]


class PullRequestMatch(Arguments):
    repo: Annotated[Id, Pattern(r"^[^/\s]+/[^/\s]+$", "`owner/name`")]
    number: int = Field(ge=1)


class WakeOn(Arguments):
    event: Literal["task.completed", "task.failed", "settled", VcsWakeEvent, "approval.resolved"]
    task_id: Id | None = None
    task_ids: _TaskIds | None = None
    mode: WaitMode = "all"
    source: Literal["github"] | None = None
    match: PullRequestMatch | None = None
    """For `vcs.pr.*`."""
    request_id: Id | None = None
    """For `approval.resolved`, which takes no `delayMs` or `runAt`."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.event == _APPROVAL_EVENT:
            required_field, optional_field = "request_id", None
        elif self.event in VCS_WAKE_EVENTS:
            required_field, optional_field = "match", "source"
        else:
            required_field, optional_field = "task_id" if self.task_id else "task_ids", "mode"
        given_fields = self.model_dump(exclude_defaults=True).keys() - {"event", optional_field}
        if required_field not in given_fields:
            raise ValueError(f"the event `{self.event}` requires `{to_camel(required_field)}`")
        if surplus_fields := given_fields - {required_field}:
            raise ValueError(f"`{to_camel(min(surplus_fields))}` cannot be combined with `{to_camel(required_field)}`")
        return self

    def list_task_ids(self) -> list[str]:
        return self.task_ids or ([self.task_id] if self.task_id else [])


class DeferArguments(TaskArguments):
    summary: _Text
    """What you have done so far."""
    note: _Text
    """What the later task should do."""
    delay_ms: DelayMs | None = None
    run_at: AwareDatetime | None = None
    checks: list[_Text] = Field([], max_length=100)
    """What to verify then."""
    output: LongText | None = None
    """JSON text. Required if the task has an `outputSchema`."""
    wake_on: WakeOn | None = None
    """Wake earlier, at this event."""


class Deferral(Result):
    task_id: str
    continuation_task_id: str
    schedule_id: str | None = None
    """Absent if the continuation is an approval request's follow-up, like `nextRunAt`."""
    next_run_at: str | None = None


def _format_stop_message(continuation_task_id: str) -> str:
    return f"Your task is deferred. Stop now: task {continuation_task_id} continues it later."


@operation(
    "POST /api/tasks/{taskId}/defer",
    name="defer_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["summary", "note", "checks", "output"],
    tool="defer-task",
    sdk={"task_defer": Shape.TOOL},
    format_message=lambda deferral: _format_stop_message(deferral.continuation_task_id),
)
async def defer_task(call: CallContext, args: DeferArguments) -> Deferral:
    """End your session now, and continue your task in a new one after `delayMs` or at `runAt`. Waiting is free."""
    task = await call.services.database.lookup(lambda tx: get_deferrable_task(tx, call.caller, args.task_id))
    if args.wake_on and args.wake_on.request_id:
        return await _defer_until_answer(call, args, task, args.wake_on.request_id)
    if (args.delay_ms is None) == (args.run_at is None):
        raise ArgumentsError("Pass exactly one of `delayMs` and `runAt`. With `wakeOn`, it is the latest time to wake.")
    if args.wake_on and args.wake_on.match and not call.services.settings.github_webhook_secret:
        raise ConflictError(
            f"`{args.wake_on.event}` cannot occur, because SWARMLET_GITHUB_WEBHOOK_SECRET is not set. Omit `wakeOn`.",
            code="github_not_configured",
        )
    if task.output_schema is not None and args.output is None:
        raise InvalidError(f"Task {task.id} has an `outputSchema`, so `output` is required.", code="output_schema")
    await _validate_output(call, task, args.output)
    continuation_row = await _prepare_deferred_task(call, args, task)
    return await call.commit(lambda tx: _defer_until_time(tx, call, args, continuation_row))


async def _validate_output(call: CallContext, task: Task, output: str | None) -> None:
    if task.output_schema is not None and output is not None:
        await call.services.schema_validator.validate_output(output, task.output_schema)


def _format_note(args: DeferArguments) -> str:
    checks = "".join(f"\n- {check}" for check in args.checks)
    return f"Done so far: {args.summary}\n\nYour note: {args.note}" + (f"\n\nCheck:{checks}" if checks else "")


async def _prepare_deferred_task(call: CallContext, args: DeferArguments, task: Task) -> Row:
    brief = f"You deferred task {task.id}.\n\n{_format_note(args)}{await format_earlier_answers(call.services, task)}"
    return await prepare_continuation(call.services, task, DEFERRED_TYPE, [DEFERRED_TYPE], brief, call)


def _complete_task(tx: Transaction, call: CallContext, args: DeferArguments, task: Task, continuation: Task) -> None:
    """The summary is not the output of a task with an `outputSchema`, which it would not match."""
    texts = {"output": args.summary}
    if task.output_schema is not None or args.output is not None:
        texts = {"progress": args.summary} | args.model_dump(include={"output"}, exclude_none=True)
    changes = call.services.redactor.redact_value(texts)
    complete_with_continuation(tx, task, continuation, actor_id=call.caller.agent_id, **changes)


async def _defer_until_answer(call: CallContext, args: DeferArguments, task: Task, request_id: str) -> Deferral:
    if args.delay_ms or args.run_at:
        raise ArgumentsError(f"Omit `delayMs` and `runAt` with `{_APPROVAL_EVENT}`: the request's timeout applies.")
    await _validate_output(call, task, args.output)
    request = await call.services.database.lookup(lambda tx: get_authorized_request(tx, call.caller, request_id))
    follow_up_row = await prepare_follow_up(call.services, request, task, _format_note(args), call)

    def start_wait(tx: Transaction) -> Deferral:
        locked_task = get_deferrable_task(tx, call.caller, task.id, for_update=True)
        follow_up = attach_follow_up(tx, request_id, locked_task, follow_up_row)
        _complete_task(tx, call, args, locked_task, follow_up)
        return Deferral(task_id=task.id, continuation_task_id=follow_up.id)

    return await call.commit(start_wait)


def _get_awaited_tasks(tx: Transaction, task_ids: list[str], own_id: str, *, for_update: bool = False) -> list[Task]:
    """Return the latest successor of each task. With `for_update`, none can finish before the wait is stored."""
    tasks_by_id = {task_id: get_latest_task(tx, task_id, for_update=for_update) for task_id in sorted(task_ids)}
    for task_id, task in tasks_by_id.items():
        if task.id == own_id:
            raise ArgumentsError(f"A task cannot wait for itself: remove `{task_id}`.")
    return [tasks_by_id[task_id] for task_id in task_ids]


def _list_wait_subjects(tx: Transaction, wake_on: WakeOn, own_id: str) -> set[str]:
    if wake_on.match:
        return {deferrals.format_vcs_subject(wake_on.event, wake_on.match.repo, wake_on.match.number)}
    awaited_tasks = _get_awaited_tasks(tx, wake_on.list_task_ids(), own_id, for_update=True)
    if deferrals.is_wait_over(awaited_tasks, wake_on.event, wake_on.mode):
        statuses = ", ".join(f"{task.id} is {task.status}" for task in awaited_tasks)
        raise ConflictError(f"There is nothing left for `wakeOn` to wait for: {statuses}.", code="already_happened")
    return {task.id for task in awaited_tasks if task.status not in FINAL_STATUSES}


def _defer_until_time(tx: Transaction, call: CallContext, args: DeferArguments, continuation_row: Row) -> Deferral:
    task, wake_on = get_deferrable_task(tx, call.caller, args.task_id, for_update=True), args.wake_on
    fire_at_ms = resolve_fire_time(args.run_at, args.delay_ms)
    subjects = _list_wait_subjects(tx, wake_on, task.id) if wake_on else set()
    if follow_up := lock_unstarted_continuation(tx, task.id):  # An answer has arrived, which ends any wait.
        text = f"{follow_up.task}\n\n## The deferral that the answer ended\n\n{_format_note(args)}"
        follow_up = transition_task(
            tx, follow_up, follow_up.status, actor_id=None, task=call.services.redactor.redact_text(text)
        )
        _complete_task(tx, call, args, task, follow_up)
        return Deferral(task_id=task.id, continuation_task_id=follow_up.id)
    continuation = insert_continuation(tx, continuation_row)
    for subject in subjects:
        deferrals.add_wait(tx, continuation.id, subject)
    condition = {"event": wake_on.event, "mode": wake_on.mode, "task_ids": wake_on.list_task_ids()} if wake_on else None
    note = call.services.redactor.redact_text(args.note)
    schedule = insert_deferral_schedule(tx, task, continuation, fire_at_ms, note, condition)
    _complete_task(tx, call, args, task, continuation)
    next_run_at = clock.format_epoch_ms(fire_at_ms)
    return Deferral(
        task_id=task.id, continuation_task_id=continuation.id, schedule_id=schedule["id"], next_run_at=next_run_at
    )


class AwaitArguments(Arguments):
    task_ids: _TaskIds
    mode: WaitMode = "all"
    wait_seconds: float = Field(_MAX_WAIT_SECONDS, ge=0, le=_MAX_WAIT_SECONDS)
    note: _Text | None = None
    """What to do with the results, for the later task."""
    ceiling_ms: DelayMs = _DEFAULT_CEILING_MS
    """When to wake at the latest."""
    output: LongText | None = None
    """The deferred task's output."""
    task_id: Id | None = None
    """The task to defer. Defaults to your current task."""


class AwaitedTask(Result):
    task_id: str
    current_task_id: str
    """The latest task that resumes or continues it. The other fields describe that task."""
    status: TaskStatus
    settled: bool
    title: str | None = None
    output: str | None = None
    failure_reason: str | None = None


class AwaitResult(Result):
    done: bool
    deferred: bool
    mode: WaitMode
    waited_seconds: int
    tasks: list[AwaitedTask]
    continuation_task_id: str | None = None
    schedule_id: str | None = None
    next_run_at: str | None = None

    def format_message(self) -> str:
        if self.continuation_task_id:
            return _format_stop_message(self.continuation_task_id)
        count_text = f"{sum(task.settled for task in self.tasks)} of {len(self.tasks)} tasks have settled."
        return count_text if self.done else f"{count_text} Nothing was deferred."


@operation(
    "POST /api/tasks/await",
    name="await_tasks",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["note", "output"],
    tool="await-tasks",
    format_message=AwaitResult.format_message,
)
async def await_tasks(call: CallContext, args: AwaitArguments) -> AwaitResult:
    """Wait for tasks and return their results. After `waitSeconds`, your task is deferred until they end: stop then."""
    database, started_at_ms = call.services.database, clock.now_ms()

    def find_own_task(tx: Transaction) -> Task | None:
        task = find_current_task(tx, call, args.task_id)
        return task and get_deferrable_task(tx, call.caller, task.id)

    own_task = await database.lookup(find_own_task)
    own_id = own_task.id if own_task else ""
    if own_task:
        await _validate_output(call, own_task, args.output)
    can_defer = await _wait_for_tasks(call, args, own_id, started_at_ms + round(args.wait_seconds * 1000))
    defer_arguments = DeferArguments.model_construct(
        task_id=own_id,
        summary=f"Waiting for {args.mode} of these tasks: {', '.join(args.task_ids)}.",
        note=args.note or "Continue with the results of these tasks.",
        delay_ms=args.ceiling_ms,
        output=args.output,
        wake_on=WakeOn.model_construct(event="settled", task_ids=args.task_ids, mode=args.mode),
    )
    continuation_row = await _prepare_deferred_task(call, defer_arguments, own_task) if own_task and can_defer else None

    def defer_unless_done(tx: Transaction) -> AwaitResult:
        awaited_tasks = _get_awaited_tasks(tx, args.task_ids, own_id, for_update=True)
        is_done = deferrals.is_wait_over(awaited_tasks, "settled", args.mode)
        deferral = {}
        if continuation_row and not is_done:
            deferral = vars(_defer_until_time(tx, call, defer_arguments, continuation_row))
        return AwaitResult(
            done=is_done,
            deferred=bool(deferral),
            mode=args.mode,
            waited_seconds=(clock.now_ms() - started_at_ms) // 1000,
            tasks=list(map(_build_awaited_task, args.task_ids, awaited_tasks, strict=True)),
            **deferral,
        )

    return await call.commit(defer_unless_done)


async def _wait_for_tasks(call: CallContext, args: AwaitArguments, own_id: str, deadline_ms: int) -> bool:
    """Return True if the deadline passed, and False if the tasks have settled or the call was aborted."""
    database, changed, listened_ids = call.services.database, asyncio.Event(), set[str]()
    with ExitStack() as listeners:
        async with start_long_poll(call, changed, deadline_ms - clock.now_ms()) as long_poll:
            while True:
                awaited_tasks = await database.read(lambda tx: _get_awaited_tasks(tx, args.task_ids, own_id))
                if deferrals.is_wait_over(awaited_tasks, "settled", args.mode):
                    return False
                # After listening to new tasks, read again, since one may have changed in between.
                new_ids = {task.id for task in awaited_tasks} - listened_ids
                for task_id in new_ids:
                    listeners.enter_context(database.listen(get_task_channel(task_id), changed))
                listened_ids |= new_ids
                if not (new_ids or await long_poll.wait_for_event()):
                    return not long_poll.is_aborted


def _build_awaited_task(task_id: str, task: Task) -> AwaitedTask:
    fields = task.model_dump(include={"status", "title", "output", "failure_reason"})
    return AwaitedTask(task_id=task_id, current_task_id=task.id, settled=task.status in FINAL_STATUSES, **fields)
