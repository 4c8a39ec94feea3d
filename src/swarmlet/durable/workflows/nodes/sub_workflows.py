"""The `sub-workflow` node, which starts a child run and waits for it."""

from typing import Any

from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, InvalidError
from swarmlet.core.models import Id
from swarmlet.durable import service as durable_service
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.steps import require_recorder
from swarmlet.durable.workflows import repository, service
from swarmlet.durable.workflows.nodes.base import NodeHandler, get_workflow_owner, node_operation
from swarmlet.scripts.journal.models import StepArguments, WaitingStep
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

MAX_DEPTH = 8

_IS_RUN = script_runs.c.id == bindparam("run")
_SELECT_STATUS = select(script_runs.c.status).where(_IS_RUN)
_SELECT_OUTCOME = select(*script_runs.c["status", "error", "output"]).where(_IS_RUN)


class SubWorkflowNode(StepArguments):
    step_type = "sub-workflow"

    workflow_id: Id
    inputs: dict[str, Any] = {}


@node_operation("sub_workflow_node")
async def run_sub_workflow_node(call: CallContext, args: SubWorkflowNode) -> WaitingStep:
    services, owner = call.services, get_workflow_owner(call)
    workflow = await services.database.lookup(
        lambda tx: repository.get_authorized_workflow(tx, owner, args.workflow_id)
    )
    await service.validate_trigger_data(services, workflow, args.inputs)

    def start_child(tx: Transaction) -> WaitingStep:
        durable_service.lock_run(tx, call.caller.run_id or "")
        trigger = _build_child_trigger(tx, call, args.label, workflow)
        child = service.start_workflow_run(tx, services, workflow["id"], trigger, args.inputs)
        if child.skipped:
            raise ConflictError(f"The `cooldown` of the workflow `{workflow['name']}` has not elapsed.")
        is_completed = child.duplicate and _resume_child(tx, call, child.run_id, workflow)
        return WaitingStep(value={"runId": child.run_id}, due_at=clock.now_ms() if is_completed else None)

    return await call.commit(start_child)


def _build_child_trigger(tx: Transaction, call: CallContext, label: str, workflow: Row) -> Row:
    run_id = call.caller.run_id
    parent_trigger = repository.get_run_trigger(tx, run_id)
    ancestor_ids = [*parent_trigger.get("ancestorWorkflowIds", ()), parent_trigger["workflowId"]]
    if workflow["id"] in ancestor_ids:
        raise InvalidError(f"The workflow `{workflow['name']}` cannot run within its own run.", code="too_deep")
    if len(ancestor_ids) > MAX_DEPTH:
        raise InvalidError(f"Sub-workflows can be nested at most {MAX_DEPTH} levels deep.", code="too_deep")
    return {
        "type": "sub-workflow",
        "rootType": parent_trigger.get("rootType", parent_trigger["type"]),
        "parentRunId": run_id,
        "parentStep": label,
        "ancestorWorkflowIds": ancestor_ids,
        # In a retry of the parent, this finds the child that the same step started with the same inputs.
        "deliveryId": f"{run_id}:{label}:{require_recorder(call).entry.fingerprint}",
    }


def _resume_child(tx: Transaction, call: CallContext, run_id: str, workflow: Row) -> bool:
    """Reopen the child if it failed or was cancelled, so that its nodes do not repeat. Return whether it completed."""
    run, status = durable_service.lock_run(tx, run_id), tx.scalar(_SELECT_STATUS, run=run_id)
    if run and status not in ("completed", "running"):
        durable_service.reopen_run(tx, call.services, run, service.serialize_plan(workflow), "stop")
    return bool(status == "completed")


@step_resolver(SubWorkflowNode)
def resolve_sub_workflow_node(tx: Transaction, state: Any, task_id: str | None) -> Any:
    run_id = state["runId"]
    child = tx.first(_SELECT_OUTCOME, run=run_id) or {"status": "expired", "error": None}
    if child["status"] != "completed":
        raise ConflictError(f"its run {run_id} has the status `{child['status']}`. {child['error'] or ''}".rstrip())
    return {"runId": run_id, "outputs": child["output"]}


SUB_WORKFLOW = NodeHandler(
    run_sub_workflow_node,
    typed_fields=["inputs"],
    literal_fields=["workflowId"],
    list_ports=lambda _: ["success"],
    get_port=lambda _: "success",
    failure_port="success",
    is_waiting=True,
)
