"""Firing a schedule manually, and listing its runs."""

from pydantic import Field
from sqlalchemy import ColumnElement, func, select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.core.identity import Role
from swarmlet.core.long_poll import WaitMs, start_long_poll
from swarmlet.core.models import Offset, Result
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.durable.schedules import jobs, repository
from swarmlet.durable.schedules.models import Schedule, ScheduleArguments
from swarmlet.durable.schedules.tables import schedule_runs
from swarmlet.durable.service import get_end_channel
from swarmlet.durable.workflows.tables import workflow_runs
from swarmlet.scripts.models import RunPage, RunSummary, ScriptRun
from swarmlet.scripts.service import select_run_summaries
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task


class ScheduleRunsArguments(ScheduleArguments):
    limit: int = Field(20, ge=1, le=500)
    offset: Offset = 0


@operation(
    "GET /api/schedules/{id}/runs",
    name="list_schedule_runs",
    topic="schedules",
    access=Access.READ,
    sdk={"schedule_listRuns": Shape.BODY},
)
def list_schedule_runs(call: CallContext, args: ScheduleRunsArguments, tx: Transaction) -> RunPage:
    """List the runs that a schedule started, newest first. For its owner or a lead."""
    schedule = repository.get_authorized_schedule(tx, call.caller, args.id, args.name)
    runs = script_runs.join(schedule_runs)
    conditions = [schedule_runs.c.schedule_id == schedule["id"], *_build_visibility_conditions(call)]
    query = select_run_summaries().select_from(runs).where(*conditions)
    rows = tx.all(query.order_by(schedule_runs.c.seq.desc()).limit(args.limit).offset(args.offset))
    total = tx.scalar(query.with_only_columns(func.count().label("total")))
    return RunPage(runs=[RunSummary.model_validate(row) for row in rows], total=total)


def _build_visibility_conditions(call: CallContext) -> list[ColumnElement[bool]]:
    """Limit a worker to its own runs, since a lead's workflow may have the worker's schedule as a trigger."""
    return [] if call.caller.role >= Role.LEAD else [script_runs.c.agent_id == call.caller.id]


class RunNowArguments(ScheduleArguments):
    wait_ms: WaitMs = 20_000
    """How long to wait for a script to end. Ignored when called from a durable run."""


class FiringResult(Result):
    schedule: Schedule
    run_id: str
    run: ScriptRun | None = None
    """Absent if the run belongs to another agent's workflow."""
    task: Task | None = None
    workflow_run_ids: list[str] | None = None

    def get_failure_message(self) -> str | None:
        return f"The schedule fired, and its run failed.\n\n{self.run.error}" if self.run and self.run.error else None


@operation(
    "POST /api/schedules/{id}/run",
    name="run_schedule_now",
    topic="schedules",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=None,
    tool="run-schedule-now",
    sdk={"schedule_runNow": Shape.BODY},
    format_message=lambda result: f"The schedule `{result.schedule.name}` fired, as run {result.run_id}.",
)
async def run_schedule_now(call: CallContext, args: RunNowArguments) -> FiringResult:
    """Fire a schedule now and return the run. For its owner or a lead.

    A recurring schedule keeps its fire times, and a one-time schedule is disabled.
    """
    database = call.services.database
    schedule = await database.lookup(lambda tx: repository.get_authorized_schedule(tx, call.caller, args.id, args.name))
    start_runs = await jobs.prepare_firing(call.services, schedule, {"by": call.caller.id}, call)

    def fire_if_enabled(tx: Transaction) -> FiringResult:
        current = repository.get_schedule_row(tx, schedule["id"], for_update=True)
        if not current["enabled"]:
            raise InvalidError(f"The schedule `{current['name']}` is disabled. Enable it first.", code="disabled")
        if current["schedule_type"] == "one_time":
            jobs.set_timer(tx, current, None)
        return _build_firing_result(tx, call, current, start_runs(tx))

    result = await call.commit(fire_if_enabled)
    # If a journal or an idempotency key has recorded this result, the same result must be returned.
    if schedule["target_type"] != "script" or call.commit_callbacks or call.caller.is_dry_run:
        return result
    run_ids = [result.run_id, *(result.workflow_run_ids or ())]
    with database.listen(get_end_channel(result.run_id)) as ended:
        async with start_long_poll(call, ended, args.wait_ms) as wait:
            while True:
                result = await database.read(lambda tx: _build_firing_result(tx, call, schedule, run_ids))
                if not (result.run and result.run.status == "running" and await wait.wait_for_event(timeout_seconds=1)):
                    return result


def _build_firing_result(tx: Transaction, call: CallContext, schedule: Row, run_ids: list[str]) -> FiringResult:
    run = tx.first(select(script_runs).where(script_runs.c.id == run_ids[0], *_build_visibility_conditions(call)))
    workflow_run_ids = [row["id"] for row in tx.all(select(workflow_runs.c.id).where(workflow_runs.c.id.in_(run_ids)))]
    task_output = run and run["kind"] == "inline" and run["output"]
    return FiringResult(
        schedule=repository.build_schedule_result(
            tx.first(repository.SELECT_BY_ID, id=schedule["id"]) or schedule, call.caller
        ),
        run_id=run_ids[0],
        run=ScriptRun.model_validate(run) if run else None,
        task=get_task(tx, task_output["taskId"]) if task_output else None,
        workflow_run_ids=workflow_run_ids or None,
    )
