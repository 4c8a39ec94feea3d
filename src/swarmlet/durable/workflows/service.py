"""Starts a workflow run, for any type of trigger."""

from typing import Any

import orjson
from sqlalchemy import bindparam, insert, select

from swarmlet.core import clock
from swarmlet.core.errors import InvalidError, TooLargeError
from swarmlet.core.identity import WORKFLOW_ID
from swarmlet.core.services import Services
from swarmlet.durable.models import NewRun
from swarmlet.durable.service import create_run, get_run_owner, record_instant_run
from swarmlet.durable.workflows import repository
from swarmlet.durable.workflows.models import DRIVER_NAME, TriggerResult
from swarmlet.durable.workflows.tables import workflow_runs
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

MAX_DATA_BYTES = 1 << 20
_UNIT_MS = {"hours": 3_600_000, "minutes": 60_000, "seconds": 1000}

_run = workflow_runs.c
_is_for_workflow = _run.workflow_id == bindparam("workflow")
_INSERT_WORKFLOW_RUN = insert(workflow_runs)
_SELECT_BY_DELIVERY = select(_run.id, _run.skipped).where(_is_for_workflow, _run.delivery_id == bindparam("delivery"))
_SELECT_LATEST_RUN = (
    select(script_runs.c.status, script_runs.c.finished_at)
    .where(_is_for_workflow, ~_run.skipped, script_runs.c.id == _run.id)
    .order_by(_run.seq.desc())
    .limit(1)
)


async def validate_trigger_data(services: Services, workflow: Row, data: Any) -> None:
    if len(orjson.dumps(data)) > MAX_DATA_BYTES:
        raise TooLargeError("The trigger's data exceeds the limit of 1 MiB.")
    if schema := workflow["trigger_schema"]:
        await services.schema_validator.validate_value(
            data, schema, "The trigger's data does not match `triggerSchema`"
        )


def serialize_plan(workflow: Row) -> str:
    """Return the run's source: a copy of the workflow, so that later changes do not affect the run."""
    identity = {name: workflow[name] for name in ("id", "name")}
    return orjson.dumps(
        {"workflow": identity, "input": workflow["input"] or {}, "definition": workflow["definition"]}
    ).decode()


def start_workflow_run(
    tx: Transaction, services: Services, workflow_id: str, trigger: Row, data: Any, *, skip_reason: str | None = None
) -> TriggerResult:
    """Start a run, or record a skipped one if there is a `skip_reason` or the cooldown has not elapsed."""
    workflow, delivery_id = repository.get_workflow_row(tx, workflow_id, for_update=True), trigger.get("deliveryId")
    if delivery_id and (first_run := tx.first(_SELECT_BY_DELIVERY, workflow=workflow_id, delivery=delivery_id)):
        return TriggerResult(run_id=first_run["id"], skipped=first_run["skipped"], duplicate=True)
    if not workflow["enabled"]:
        raise InvalidError(f"The workflow `{workflow['name']}` is disabled.", code="disabled")
    owner, trigger = get_run_owner(workflow, WORKFLOW_ID), trigger | {"workflowId": workflow_id}
    if skipped := bool(skip_reason) or _is_in_cooldown(tx, workflow):
        columns = {"status": "cancelled", "error": skip_reason or "cooldown", "script_name": workflow["name"]}
        run_id = record_instant_run(
            tx, services, owner, is_skipped=True, source="", args=data, trigger=trigger, **columns
        )
    else:
        new_run = NewRun(
            owner=owner,
            driver=DRIVER_NAME,
            source=serialize_plan(workflow),
            args=data,
            name=workflow["name"],
            trigger=trigger,
        )
        run_id = create_run(tx, services, new_run)
        tx.run(repository.UPDATE_WORKFLOW, workflow=workflow_id, last_run_at=clock.now())
    links = {"workflow_id": workflow_id, "delivery_id": delivery_id, "parent_run_id": trigger.get("parentRunId")}
    tx.run(_INSERT_WORKFLOW_RUN, id=run_id, skipped=skipped, **links)
    return TriggerResult(run_id=run_id, skipped=skipped)


def _is_in_cooldown(tx: Transaction, workflow: Row) -> bool:
    if not (workflow["cooldown"] and workflow["last_run_at"]):
        return False
    cooldown = workflow["cooldown"]
    latest = None if cooldown.get("from") == "start" else tx.first(_SELECT_LATEST_RUN, workflow=workflow["id"])
    cooldown_start = latest["finished_at"] if latest and latest["status"] == "completed" else workflow["last_run_at"]
    cooldown_ms: float = sum(cooldown.get(unit, 0) * unit_ms for unit, unit_ms in _UNIT_MS.items())
    return clock.now_ms() - clock.to_epoch_ms(cooldown_start) < cooldown_ms
