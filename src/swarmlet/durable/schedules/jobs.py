"""Fires schedules and tracks their failures. One commit starts a run and enqueues the next timer."""

import logging
from collections.abc import Awaitable, Sequence
from functools import partial

from sqlalchemy import bindparam, insert, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext, use_causes
from swarmlet.core.errors import SwarmError
from swarmlet.core.events import event_listener
from swarmlet.core.hooks import BlockedError, GuardFailedError
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.core.outbox import RetryLaterError, outbox_handler
from swarmlet.core.services import Services
from swarmlet.durable.events import RUN_FINISHED, RunFinishedEvent
from swarmlet.durable.schedules import deferrals, events, repository, service
from swarmlet.durable.schedules.service import StartFunction
from swarmlet.durable.schedules.tables import schedule_runs
from swarmlet.durable.workflows import repository as workflows_repository
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent, find_lead_id
from swarmlet.swarm.tasks.models import NewTask
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row

logger = logging.getLogger(__name__)

FAILURE_DELAY_MINUTES = (1, 5, 15, 30)
"""The delay after each consecutive failure. One more failure disables the schedule."""
_POLL_INTERVAL_MS = 500
_run = script_runs.c
_INSERT_SCHEDULE_RUN = insert(schedule_runs)
_SELECT_STARTED_RUN = select(*_run["id", "status", "error", "output", "trigger"]).where(_run.id == bindparam("run"))
_SELECT_LATEST_SCRIPT_STATUS = (
    select(_run.status)
    .where(schedule_runs.c.schedule_id == bindparam("schedule"), schedule_runs.c.run_id == _run.id)
    .where(_run.script_version.is_not(None))
    .order_by(schedule_runs.c.seq.desc())
    .limit(1)
)


@outbox_handler("schedule.failed")
async def notify_schedule_owner(services: Services, failure: Row) -> TransactionFunction[object] | None:
    new_task = await services.database.lookup(lambda tx: _build_failure_task(tx, failure))
    if new_task is None:
        return None
    prepared = await prepare_task_row(services, new_task, origin="followUp")
    return lambda tx: insert_task(tx, prepared)


def _build_failure_task(tx: Transaction, failure: Row) -> NewTask | None:
    if (schedule := tx.first(repository.SELECT_BY_ID, id=failure["schedule"])) is None:
        return None
    state = "reached its limit of consecutive failures, and is now disabled" if failure["gaveUp"] else "failed"
    text = (
        f"The schedule `{schedule['name']}` {state}.\n\nReason: {failure['reason']}\n\n"
        f"get-script-run with id {failure['run']} returns the full error and the logs. "
        "update-schedule corrects, disables or enables the schedule."
    )
    logger.warning("The schedule %r %s: %r", schedule["name"], state, failure["reason"])
    owner = schedule["owner"]
    agent_id = owner if find_agent(tx, owner) and not owner.startswith(EXTENSION_PREFIX) else find_lead_id(tx)
    task = {"task": text, "agentId": agent_id, "taskType": "schedule-failure", "followUpConfig": {"disabled": True}}
    return NewTask.model_validate(task) if agent_id else None


def set_timer(tx: Transaction, schedule: Row, at_ms: int | None) -> None:
    """Set the next fire time, or disable the schedule if `at_ms` is None. An outdated timer has no effect."""
    due = None if at_ms is None else clock.format_epoch_ms(at_ms)
    if due and due != schedule["next_run_at"]:
        fire_schedule.enqueue(tx, [schedule["id"], due], at_ms=at_ms)
    tx.run(repository.UPDATE_SCHEDULE, schedule=schedule["id"], next_run_at=due, enabled=due is not None)


def get_next_fire_time(schedule: Row, after_ms: int) -> int | None:
    return next(repository.get_recurrence(schedule).iter_fire_times(after_ms), None)


@outbox_handler("schedule.fire", concurrency=8)
async def fire_schedule(services: Services, timer: list[str]) -> TransactionFunction[object] | None:
    schedule_id, due = timer
    schedule = await services.database.lookup(lambda tx: tx.first(repository.SELECT_BY_ID, id=schedule_id))
    if schedule is None or schedule["next_run_at"] != due:
        return None
    if schedule["target_type"] == "script":
        latest_status = await services.database.lookup(
            lambda tx: tx.scalar(_SELECT_LATEST_SCRIPT_STATUS, schedule=schedule_id)
        )
        if latest_status == "running":
            raise RetryLaterError(clock.now_ms() + _POLL_INTERVAL_MS)
    start_runs = await prepare_firing(services, schedule, {"dueAt": due})

    def fire_if_due(tx: Transaction) -> None:
        if (current := tx.first(repository.LOCK_BY_ID, id=schedule_id)) and current["next_run_at"] == due:
            # Start from the current time, so that only one of the firings missed during downtime runs.
            set_timer(tx, current, get_next_fire_time(current, max(clock.now_ms(), clock.to_epoch_ms(due))))
            start_runs(tx)

    return fire_if_due


async def prepare_firing(
    services: Services, schedule: Row, cause: Row, call: CallContext | None = None
) -> TransactionFunction[list[str]]:
    """Return a transaction function that fires the locked `schedule` and returns the run ids.

    A target that raises `SwarmError` is recorded as a failed run. `call` is set for run-schedule-now, and gives hooks
    the causes and the dry-run flag. If a hook blocks the firing, that call raises BlockedError.
    """
    now = clock.now()
    trigger = {"type": "schedule", "scheduleId": schedule["id"], "scheduleName": schedule["name"], "firedAt": now}
    trigger |= cause
    firing = events.build_fire_event(schedule, now, cause.get("dueAt"))
    try:
        if not schedule["waiting_task_id"]:  # A block would leave the deferred task waiting forever.
            await events.SCHEDULE_FIRE.run_hooks(services, firing, call=call)
    except BlockedError as error:
        record_block = partial(_record_block, services, schedule, trigger, firing, error)
        if call is None:
            return record_block
        if not call.caller.is_dry_run:
            await services.database.write(partial(record_block, causes=call.caller.causes))
        raise
    start_functions: list[StartFunction] = []

    def record_error(tx: Transaction, error: SwarmError) -> str:
        return service.record_firing(tx, services, schedule, trigger, status="failed", error=error.message)

    async def add_target(target: Awaitable[StartFunction]) -> None:
        try:
            start_functions.append(await target)
        except GuardFailedError:
            raise  # The outbox retries a timed firing, and the caller of run-schedule-now gets the error.
        except SwarmError as error:
            start_functions.append(partial(record_error, error=error))

    workflow_ids = await services.database.lookup(
        lambda tx: workflows_repository.list_workflows_triggered_by(tx, schedule["id"])
    )
    if schedule["waiting_task_id"]:
        start_functions.append(lambda tx: deferrals.start_deferred_target(tx, services, schedule, trigger))
    elif schedule["target_type"] == "script":
        start_functions.append(lambda tx: service.start_script_target(tx, services, schedule, trigger))
    elif schedule["target_type"] == "workflow":
        workflow_ids = [schedule["workflow_id"], *workflow_ids]
    elif not workflow_ids:
        await add_target(service.prepare_task_target(services, schedule, trigger, call))
    for workflow_id in dict.fromkeys(workflow_ids):
        await add_target(service.prepare_workflow_target(services, workflow_id, trigger))

    def start_runs(tx: Transaction) -> list[str]:
        tx.run(repository.UPDATE_SCHEDULE, schedule=schedule["id"], last_run_at=now)
        run_ids = []
        for start in start_functions:
            try:
                run_id = start(tx)
            except SwarmError as error:
                run_id = record_error(tx, error)
            tx.run(_INSERT_SCHEDULE_RUN, schedule_id=schedule["id"], run_id=run_id)
            run_ids.append(run_id)
        if not schedule["waiting_task_id"]:
            events.SCHEDULE_FIRED.emit(tx, lambda: _build_fired_event(tx, firing, run_ids))
        return run_ids

    return start_runs


def _record_block(
    services: Services,
    schedule: Row,
    trigger: Row,
    firing: events.ScheduleFireEvent,
    error: BlockedError,
    tx: Transaction,
    causes: Sequence[str] = (),
) -> list[str]:
    """Record a blocked firing as a cancelled run, which does not count as a failure."""
    extension = error.details["extension"]
    message = f"Blocked by the extension {extension['name']}: {error.message}"
    with use_causes(causes):
        run_id = service.record_firing(tx, services, schedule, trigger, status="cancelled", error=message)
        tx.run(_INSERT_SCHEDULE_RUN, schedule_id=schedule["id"], run_id=run_id)
        events.SCHEDULE_FIRED.emit(
            tx, events.ScheduleFiredEvent(**vars(firing), outcome="blocked", blocked_by=extension, reason=error.message)
        )
    return [run_id]


def _build_fired_event(
    tx: Transaction, firing: events.ScheduleFireEvent, run_ids: list[str]
) -> events.ScheduleFiredEvent:
    runs = [tx.one(_SELECT_STARTED_RUN, run=run_id) for run_id in run_ids]
    error = next((run["error"] for run in runs if run["status"] == "failed"), None)
    return events.ScheduleFiredEvent(
        **vars(firing),
        outcome="failed" if error else "dispatched",
        task_id=(runs[0]["output"] or {}).get("taskId"),
        workflow_run_ids=[run["id"] for run in runs if "workflowId" in run["trigger"]] or None,
        error=error,
    )


@event_listener(RUN_FINISHED)
def record_run_result(services: Services, tx: Transaction, run: RunFinishedEvent) -> None:
    trigger = run.trigger or {}
    if trigger.get("type") != "schedule" or not (schedule := tx.first(repository.LOCK_BY_ID, id=trigger["scheduleId"])):
        return
    if run.status == "completed":
        tx.run(repository.UPDATE_SCHEDULE, schedule=schedule["id"], consecutive_errors=0)
    elif run.status in ("failed", "aborted_limit"):
        _record_failure(tx, schedule, run)


def _record_failure(tx: Transaction, schedule: Row, run: RunFinishedEvent) -> None:
    error_count, now = schedule["consecutive_errors"] + 1, clock.now_ms()
    columns = {
        "consecutive_errors": error_count,
        "last_error_at": clock.format_epoch_ms(now),
        "last_error_message": run.error,
    }
    tx.run(repository.UPDATE_SCHEDULE, schedule=schedule["id"], **columns)
    # The failure of a manual run must not change the schedule's fire times.
    is_timed_firing = (
        "dueAt" in (run.trigger or {}) and schedule["enabled"] and schedule["schedule_type"] == "recurring"
    )
    should_disable = is_timed_firing and error_count > len(FAILURE_DELAY_MINUTES)
    if should_disable:
        set_timer(tx, schedule, None)
        schedule_ref = events.build_schedule_ref(schedule)
        events.SCHEDULE_DISABLED.emit(
            tx, events.ScheduleDisabledEvent(schedule=schedule_ref, run_id=run.run_id, error=run.error or "")
        )
    elif is_timed_firing:
        resume_at_ms = now + FAILURE_DELAY_MINUTES[error_count - 1] * 60_000
        set_timer(tx, schedule, get_next_fire_time(schedule, resume_at_ms))
    if error_count == 1 or should_disable:
        reason = (run.error or "").partition("\n")[0][:500]
        notify_schedule_owner.enqueue(
            tx, {"schedule": schedule["id"], "run": run.run_id, "reason": reason, "gaveUp": should_disable}
        )
