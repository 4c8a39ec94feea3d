from itertools import islice

from sqlalchemy import bindparam, select, update

from swarmlet.core import clock
from swarmlet.core.errors import ArgumentsError, ForbiddenError, NotFoundError
from swarmlet.core.identity import Caller
from swarmlet.durable.schedules.models import Schedule
from swarmlet.durable.schedules.recurrence import Cron, Interval, Once, Recurrence
from swarmlet.durable.schedules.tables import PRIVATE_COLUMNS, schedules
from swarmlet.durable.service import get_creator_id
from swarmlet.scripts.models import ScriptReference
from swarmlet.scripts.repository import get_script_scope, script_reference_finder
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.service import agent_cleanup_hook

_UPCOMING_COUNT = 5

_schedule = schedules.c
SELECT_BY_ID = select(schedules).where(_schedule.id == bindparam("id"))
SELECT_BY_NAME = select(schedules).where(_schedule.name == bindparam("name"))
LOCK_BY_ID = SELECT_BY_ID.with_for_update()
UPDATE_SCHEDULE = update(schedules).where(_schedule.id == bindparam("schedule"))
_UPDATE_ENABLED_BY_OWNER = (
    update(schedules).where(_schedule.owner == bindparam("agent"), _schedule.enabled).returning(_schedule.name)
)
_SELECT_BY_SCRIPT = select(_schedule.id, _schedule.name).where(
    _schedule.target_type == "script", _schedule.script_name == bindparam("script")
)


def get_recurrence(row: Row) -> Recurrence:
    if row["schedule_type"] == "one_time":
        return Once(clock.to_epoch_ms(row["run_at"]))
    if row["cron_expression"]:
        return Cron(row["cron_expression"], row["timezone"])
    return Interval(row["interval_ms"], clock.to_epoch_ms(row["next_run_at"] or clock.now()))


def build_schedule_result(row: Row, caller: Caller) -> Schedule:
    recurrence, upcoming = get_recurrence(row), []
    if due := row["next_run_at"]:
        later_times = recurrence.iter_fire_times(max(clock.to_epoch_ms(due), clock.now_ms()))
        upcoming = [due, *map(clock.format_epoch_ms, islice(later_times, _UPCOMING_COUNT - 1))]
    hidden_columns: Row = {} if caller.can_manage(row["owner"]) else dict.fromkeys(PRIVATE_COLUMNS)
    return Schedule(
        **row | hidden_columns,
        when=recurrence.format_description(),
        next_runs=upcoming,
        created_by_agent_id=get_creator_id(row),
    )


def get_schedule_row(
    tx: Transaction, schedule_id: str | None, name: str | None = None, *, for_update: bool = False
) -> Row:
    if not (schedule_id or name):
        raise ArgumentsError("The schedule's `id` or `name` is required.")
    row = tx.first(SELECT_BY_ID, id=schedule_id) if schedule_id else tx.first(SELECT_BY_NAME, name=name)
    if row and for_update:
        row = tx.first(LOCK_BY_ID, id=row["id"])
    if row is None:
        raise NotFoundError(
            f"There is no schedule `{schedule_id or name}`. list-schedules shows them.", code="unknown_schedule"
        )
    return row


def get_authorized_schedule(
    tx: Transaction, caller: Caller, schedule_id: str | None, name: str | None = None, *, for_update: bool = False
) -> Row:
    row = get_schedule_row(tx, schedule_id, name, for_update=for_update)
    if not caller.can_manage(row["owner"]):
        raise ForbiddenError(f"the schedule `{row['name']}` belongs to another agent.")
    return row


@agent_cleanup_hook
def disable_schedules(tx: Transaction, agent_id: str) -> list[str]:
    return [
        f"the schedule `{row['name']}`"
        for row in tx.all(_UPDATE_ENABLED_BY_OWNER, agent=agent_id, enabled=False, next_run_at=None)
    ]


@script_reference_finder
def list_schedules_using_script(tx: Transaction, script: Row) -> list[ScriptReference]:
    rows = tx.all(_SELECT_BY_SCRIPT, script=script["name"]) if get_script_scope(script) == "global" else []
    return [ScriptReference(kind="schedule", **row) for row in rows]
