from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, ClassVar
from uuid import uuid4
from zoneinfo import ZoneInfo

import orjson
from pydantic import AfterValidator, AwareDatetime, Field
from pydantic.alias_generators import to_camel
from sqlalchemy import bindparam, delete, func, insert, not_, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError
from swarmlet.core.identity import SCHEDULE_ID
from swarmlet.core.models import Arguments, Id, Offset, Result
from swarmlet.core.operations import Access, ArgumentPolicy, QuotaCharge, Shape, SideEffects, operation
from swarmlet.core.response_size import check_response_size
from swarmlet.durable.models import DefinitionName
from swarmlet.durable.schedules import deferrals, jobs, repository, service
from swarmlet.durable.schedules.models import Schedule, ScheduleArguments, ScheduleType, TargetType
from swarmlet.durable.schedules.recurrence import Cron
from swarmlet.durable.schedules.tables import schedules
from swarmlet.durable.service import get_run_owner
from swarmlet.durable.workflows import repository as workflows_repository
from swarmlet.scripts.models import DescriptionText, ScriptArgs, ScriptName
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import sum_byte_lengths
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import require_assignable_agent
from swarmlet.swarm.tasks.models import Label, Priority, Tags, Task, TaskText, TaskType

_PREVIEW_LENGTH = 300
_schedule = schedules.c

_TEN_YEARS_MS = 3660 * 86_400_000
DelayMs = Annotated[int, Field(ge=1, le=_TEN_YEARS_MS)]
_DEFERRAL_FIELDS = {"name", "description", "enabled", "delay_ms", "run_at"}
_TIMING_COLUMNS = {"cron_expression": "recurring", "interval_ms": "recurring", "run_at": "one_time"}
_TARGET_COLUMNS = {"agent-task": "task_template", "script": "script_name", "workflow": "workflow_id"}
_DEFAULT_ROW = dict.fromkeys(schedules.c.keys()) | {
    "timezone": "UTC",
    "tags": [],
    "priority": 50,
    "consecutive_errors": 0,
}
MAX_SCHEDULES_PER_OWNER = 10_000
_COUNT_BY_OWNER = select(func.count().label("total")).where(schedules.c.owner == bindparam("owner"))
_INSERT_SCHEDULE = insert(schedules)


class ScheduleFilters(Arguments):
    enabled: bool | None = None
    name: Id | None = None
    """A substring of the name."""
    schedule_type: ScheduleType | None = None
    target_type: TargetType | None = None
    script_name: Id | None = None
    workflow_id: Id | None = None
    hide_completed: bool = True
    """Omit one-time schedules that have fired."""
    include_full: bool = False
    """Return each `taskTemplate` in full."""
    limit: int = Field(1000, ge=1, le=1000)
    offset: Offset = 0


class ScheduleList(Result):
    schedules: list[Schedule]
    count: int
    total: int
    """The number of matches across all pages."""


@operation(
    "GET /api/schedules",
    name="list_schedules",
    topic="schedules",
    access=Access.READ,
    tool="list-schedules",
    sdk={"schedule_list": Shape.BODY},
    format_message=lambda results: f"Schedules: {results.count} of {results.total}.",
)
def list_schedules(call: CallContext, args: ScheduleFilters, tx: Transaction) -> ScheduleList:
    """List the swarm's schedules by name, with their next fire times."""
    equality_filters = args.model_dump(
        exclude={"name", "hide_completed", "include_full", "limit", "offset"}, exclude_none=True
    )
    query = (
        select(schedules)
        .where(*(_schedule[name] == value for name, value in equality_filters.items()))
        .order_by(_schedule.name)
    )
    if args.hide_completed:
        query = query.where(
            not_((_schedule.schedule_type == "one_time") & ~_schedule.enabled & _schedule.last_run_at.is_not(None))
        )
    name_substring = (args.name or "").casefold()
    names = [
        row["name"]
        for row in tx.all(query.with_only_columns(_schedule.name))
        if name_substring in row["name"].casefold()
    ]
    page = query.where(_schedule.name.in_(names[args.offset : args.offset + args.limit]))
    sizes = page.with_only_columns(sum_byte_lengths(_schedule.task_template, _schedule.script_args).label("size"))
    check_response_size(sum(row["size"] for row in tx.all(sizes)), "schedules")
    results = [repository.build_schedule_result(row, call.caller) for row in tx.all(page)]
    for schedule in results:
        if schedule.task_template and not args.include_full:
            # Redact before truncating, which could split a secret.
            template = call.services.redactor.redact_text(schedule.task_template)
            schedule.task_template_preview, schedule.task_template = template[:_PREVIEW_LENGTH], None
    return ScheduleList(schedules=results, count=len(results), total=len(names))


@operation("GET /api/schedules/{id}", name="get_schedule", topic="schedules", access=Access.LOOKUP)
def get_schedule(call: CallContext, args: ScheduleArguments, tx: Transaction) -> Schedule:
    """Read one schedule."""
    return repository.build_schedule_result(repository.get_schedule_row(tx, args.id, args.name), call.caller)


class ScheduleDeletion(Result):
    success: bool
    deleted_schedule: Schedule


@operation(
    "DELETE /api/schedules/{id}",
    name="delete_schedule",
    topic="schedules",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="delete-schedule",
    sdk={"schedule_delete": Shape.BODY},
    format_message=lambda result: f"Deleted the schedule `{result.deleted_schedule.name}`.",
)
def delete_schedule(call: CallContext, args: ScheduleArguments, tx: Transaction) -> ScheduleDeletion:
    """Delete a schedule. Its runs continue and stay in the history. For its owner or a lead."""
    schedule = repository.get_authorized_schedule(tx, call.caller, args.id, args.name, for_update=True)
    if schedule["waiting_task_id"]:
        deferrals.cancel_deferred_task(tx, schedule, f"Its schedule was deleted by {call.caller.id}.")
    tx.run(delete(schedules).where(_schedule.id == schedule["id"]))
    return ScheduleDeletion(success=True, deleted_schedule=repository.build_schedule_result(schedule, call.caller))


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError("is not a time zone; use a name such as Europe/Berlin") from None
    return name


class ScheduleFields(Arguments):
    description: DescriptionText | None = None
    enabled: bool | None = None
    schedule_type: ScheduleType | None = None
    """Derived from the timing: pass one of `cronExpression`, `intervalMs`, `delayMs` and `runAt`."""
    cron_expression: Annotated[str, Field(min_length=1, max_length=500)] | None = None
    """For example `30 9 * * MON-FRI`. With six fields, the first is the seconds."""
    interval_ms: int | None = Field(None, ge=1000, le=_TEN_YEARS_MS)
    delay_ms: int | None = Field(None, ge=1, le=_TEN_YEARS_MS, description="Fire once, after this delay.")
    run_at: AwareDatetime | None = None
    """Fire once, at this time."""
    timezone: Annotated[str, Field(max_length=100), AfterValidator(_validate_timezone)] | None = None
    """The time zone of `cronExpression`. Initially UTC."""
    target_type: TargetType | None = None
    """Requires `taskTemplate`, `workflowId` or `scriptName`. On creation, derived from which one is passed."""
    task_template: TaskText | None = None
    """The text of the task."""
    task_type: TaskType | None = None
    tags: Tags | None = None
    priority: Priority | None = None
    target_agent_id: Id | None = None
    """The task's assignee. By default, the task goes to the pool."""
    model: Label | None = None
    workflow_id: Id | None = None
    script_name: ScriptName | None = None
    """A global script. It runs as the schedule's creator, for up to 60 s."""
    script_version: int | None = Field(None, ge=1, le=2**31 - 1)
    """Run this version of the script instead of its newest."""
    script_args: ScriptArgs = None


class NewSchedule(ScheduleFields):
    name: DefinitionName


class ScheduleChanges(ScheduleFields):
    aliases: ClassVar = {"scheduleId": "id"}
    clearable: ClassVar = ("description", "taskType", "targetAgentId", "model", "scriptVersion", "scriptArgs")

    id: Id | None = None
    name: DefinitionName | None = None
    """Identifies the schedule. Together with `id`, it is the new name."""
    new_name: DefinitionName | None = None


def _format_saved_message(schedule: Schedule) -> str:
    state = f"Next firing: {schedule.next_run_at}" if schedule.enabled else "It is disabled"
    return f"Saved the schedule `{schedule.name}`. {schedule.when}. {state}."


@operation(
    "POST /api/schedules",
    name="create_schedule",
    topic="schedules",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    tool="create-schedule",
    sdk={"schedule_create": Shape.BODY},
    status=201,
    mcp_result_key="schedule",
    format_message=_format_saved_message,
)
async def create_schedule(call: CallContext, args: NewSchedule) -> Schedule:
    """Create a schedule that sends a task or runs a script or workflow: by cron expression, at an interval or once."""
    changes = _build_changed_columns(args)
    target_type = next((kind for kind, column in _TARGET_COLUMNS.items() if column in changes), "agent-task")
    changes = {"name": args.name, "enabled": True, "target_type": target_type} | changes
    default_row = _DEFAULT_ROW | {"id": str(uuid4()), "owner": call.caller.id, "created_at": clock.now()}
    changes |= await _check_script(call, default_row, changes)
    return await call.commit(lambda tx: _save_schedule(tx, call, default_row, changes))


async def _apply_changes(call: CallContext, args: ScheduleChanges) -> Schedule:
    changes = _build_changed_columns(args)
    if name := args.new_name or (args.id and args.name):
        changes["name"] = name
    row = await call.services.database.lookup(
        lambda tx: repository.get_authorized_schedule(tx, call.caller, args.id, args.name)
    )
    if row["waiting_task_id"]:
        _reject_deferral_changes(row, args)
    changes |= await _check_script(call, row, changes)
    return await call.commit(
        lambda tx: _save_schedule(tx, call, repository.get_schedule_row(tx, row["id"], for_update=True), changes)
    )


@operation(
    "PUT /api/schedules/{id}",
    name="update_schedule",
    topic="schedules",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=QuotaCharge(is_update=True),
    tool="update-schedule",
    sdk={"schedule_update": Shape.BODY},
    mcp_result_key="schedule",
    format_message=_format_saved_message,
)
async def update_schedule(call: CallContext, args: ScheduleChanges) -> Schedule:
    """Change the given fields of a schedule. Null removes an optional one. For its owner or a lead."""
    return await _apply_changes(call, args)


@operation(
    "PATCH /api/schedules/{id}",
    name="patch_schedule",
    topic="schedules",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=QuotaCharge(is_update=True),
    tool="patch-schedule",
    sdk={"schedule_patch": Shape.BODY},
    mcp_result_key="schedule",
    format_message=_format_saved_message,
)
async def patch_schedule(call: CallContext, args: ScheduleChanges) -> Schedule:
    """The same as update-schedule."""
    return await _apply_changes(call, args)


def resolve_fire_time(run_at: datetime | None, delay_ms: int | None) -> int:
    """Return the time in epoch milliseconds, from whichever argument is set."""
    now = clock.now_ms()
    run_at_ms = round(run_at.timestamp() * 1000) if run_at else now + (delay_ms or 0)
    if not now < run_at_ms <= now + _TEN_YEARS_MS:
        raise ArgumentsError("`runAt` must be in the future, and within ten years.")
    return run_at_ms


def insert_deferral_schedule(
    tx: Transaction, task: Task, continuation: Task, fire_at_ms: int, note: str, wake_on: Row | None
) -> Row:
    """Insert the schedule that wakes `continuation`, start its timer and return it. The agent of `task` owns it."""
    now = clock.now()
    row = _DEFAULT_ROW | {
        "id": str(uuid4()),
        "name": f"deferred-{continuation.id}",
        "owner": task.agent_id,
        "enabled": True,
        "schedule_type": "one_time",
        "run_at": clock.format_epoch_ms(fire_at_ms),
        "target_type": "agent-task",
        "task_template": note,
        "task_type": continuation.task_type,
        "target_agent_id": continuation.agent_id,
        "waiting_task_id": continuation.id,
        "wake_on": wake_on,
        "created_at": now,
        "last_updated_at": now,
    }
    tx.run(_INSERT_SCHEDULE, **row)
    jobs.set_timer(tx, row, fire_at_ms)
    return row


def _reject_deferral_changes(row: Row, args: ScheduleChanges) -> None:
    """The task of a deferral's schedule exists already, so only the time can change."""
    for name in sorted(args.model_fields_set & ScheduleFields.model_fields.keys() - _DEFERRAL_FIELDS):
        if getattr(args, name) != row[name]:
            raise ArgumentsError(
                f"This schedule wakes task {row['waiting_task_id']}, so `{to_camel(name)}` cannot change."
            )


def _build_changed_columns(args: ScheduleFields) -> Row:
    """Return the columns to update. Setting one timing column clears the others."""
    changes: dict[str, Any] = args.model_dump(
        include=set(ScheduleFields.model_fields) - {"delay_ms"}, exclude_unset=True
    )
    if sum(timing is not None for timing in (args.cron_expression, args.interval_ms, args.delay_ms, args.run_at)) > 1:
        raise ArgumentsError("Pass only one of `cronExpression`, `intervalMs`, `delayMs` and `runAt`.")
    if args.run_at or args.delay_ms:
        changes["run_at"] = clock.format_epoch_ms(resolve_fire_time(args.run_at, args.delay_ms))
    if args.cron_expression:
        Cron(args.cron_expression, "UTC").validate_expression()
    if timing := next((timing for timing in _TIMING_COLUMNS if timing in changes), None):
        changes = dict.fromkeys(_TIMING_COLUMNS) | {"schedule_type": _TIMING_COLUMNS[timing]} | changes
    return changes


async def _check_script(call: CallContext, old: Row, changes: Row) -> Row:
    """Validate the script with its args, and return the changes to `pinned_script_id` and `pinned_modules`."""
    new = old | changes
    if "script_version" in changes:
        new["pinned_script_id"] = None
    elif old["script_version"] and new["script_name"] != old["script_name"]:
        raise ArgumentsError(
            f"The schedule pins version {old['script_version']} of `{old['script_name']}`. "
            "With another `scriptName`, pass `scriptVersion`: a number, or null for the newest."
        )
    is_script_target = new["target_type"] == "script" and new["script_name"]
    if changes.get("script_version") and not is_script_target:
        raise ArgumentsError("`scriptVersion` requires the `targetType` `script`, and `scriptName`.")
    if not (is_script_target and changes.keys() & {"target_type", "script_name", "script_version", "script_args"}):
        return {}
    script = await call.services.database.lookup(lambda tx: service.get_scheduled_script(tx, new))
    check_caller = replace(get_run_owner(new, SCHEDULE_ID), run_id=call.caller.run_id)
    await call.services.script_runner.validate_script(
        check_caller,
        script["source"],
        orjson.dumps(service.get_script_args(new)),
        script["language"],
        script["modules"],
    )
    pin_columns = {"pinned_script_id": script["id"], "pinned_modules": script["modules"]}
    return pin_columns if new["script_version"] else dict.fromkeys(pin_columns)


def _save_schedule(tx: Transaction, call: CallContext, old: Row, changes: Row) -> Schedule:
    new = old | changes | {"last_updated_at": clock.now()}
    _validate_schedule(tx, call, old, new)
    if new["enabled"] and not old["enabled"]:
        new["consecutive_errors"] = 0
    is_timing_unchanged = old["enabled"] and all(new[name] == old[name] for name in (*_TIMING_COLUMNS, "timezone"))
    if old["name"] is None:
        _check_schedule_count(tx, new["owner"])
        tx.run(_INSERT_SCHEDULE, **new)
    else:
        tx.run(repository.UPDATE_SCHEDULE, schedule=old["id"], **new)
    if not new["enabled"]:
        jobs.set_timer(tx, old, None)
    elif not is_timing_unchanged:
        jobs.set_timer(tx, old, _get_first_fire_time(new, has_new_run_at="run_at" in changes))
    return repository.build_schedule_result(repository.get_schedule_row(tx, old["id"]), call.caller)


def _check_schedule_count(tx: Transaction, owner: str) -> None:
    tx.acquire_lock(f"schedules-of:{owner}")
    if tx.scalar(_COUNT_BY_OWNER, owner=owner) >= MAX_SCHEDULES_PER_OWNER:
        raise ConflictError(
            f"You have reached the limit of {MAX_SCHEDULES_PER_OWNER:,} schedules. Delete one first.",
            code="too_many_schedules",
        )


def _get_first_fire_time(schedule: Row, *, has_new_run_at: bool) -> int:
    # A `run_at` from this call is accepted even if it passed while the schedule was being saved.
    after_ms = 0 if has_new_run_at and schedule["run_at"] else clock.now_ms()
    # An interval is anchored at `after_ms`. A later clock reading as the anchor would make it fire immediately.
    anchored_schedule = schedule | {"next_run_at": clock.format_epoch_ms(after_ms)}
    if (fire_at_ms := jobs.get_next_fire_time(anchored_schedule, after_ms)) is None:
        message = "The schedule's fire time is in the past. To set `enabled`, pass a new `runAt` or `delayMs`."
        raise ArgumentsError(message, code="run_at_passed")
    return fire_at_ms


def _validate_schedule(tx: Transaction, call: CallContext, old: Row, new: Row) -> None:
    if not any(new[timing_column] and new["schedule_type"] == kind for timing_column, kind in _TIMING_COLUMNS.items()):
        raise ArgumentsError(
            "A recurring schedule needs `cronExpression` or `intervalMs`, and a one_time schedule needs `delayMs` or "
            "`runAt`."
        )
    if not new[column := _TARGET_COLUMNS[new["target_type"]]]:
        raise ArgumentsError(f"The target type `{new['target_type']}` needs `{to_camel(column)}`.")
    if new["name"] != old["name"]:
        tx.acquire_lock(f"schedule:{new['name']}")
        if tx.first(repository.SELECT_BY_NAME, name=new["name"]):
            raise ConflictError(f"A schedule named `{new['name']}` already exists.", code="name_taken")
    if new["target_agent_id"] not in (None, old["target_agent_id"]):
        require_assignable_agent(tx, new["target_agent_id"])
    if new["workflow_id"] != old["workflow_id"]:
        new["workflow_id"] = workflows_repository.get_authorized_workflow(tx, call.caller, new["workflow_id"])["id"]
