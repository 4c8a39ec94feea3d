"""Reading, retrying and cancelling workflow runs. Their steps are read from the journal."""

from typing import Any, Literal

import orjson
from pydantic import Field
from sqlalchemy import func

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.models import Acknowledgement, Arguments, Id, Offset, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, operation
from swarmlet.durable import service as durable_service
from swarmlet.durable.workflows import repository, service
from swarmlet.durable.workflows.models import WorkflowEdge
from swarmlet.durable.workflows.run_steps import WorkflowStep, read_steps
from swarmlet.durable.workflows.tables import workflow_runs
from swarmlet.scripts.models import DescriptionText, OnUnmatched, RunIdArguments
from swarmlet.storage.database import Transaction

RunState = Literal["running", "waiting", "completed", "failed", "skipped", "cancelled"]


class WorkflowRun(Result):
    id: str
    workflow_id: str
    status: RunState
    trigger: dict[str, Any]
    """The trigger that started the run. Its `type` is `manual`, `schedule`, `webhook`, `event` or `sub-workflow`."""
    trigger_data: Any
    context: dict[str, Any] | None = None
    """The trigger's data as `trigger`, and each node's last output under its id. Omitted in a list."""
    error: str | None = None
    started_at: str
    finished_at: str | None = None


class WorkflowRunDetails(Result):
    run: WorkflowRun
    steps: list[WorkflowStep]
    definition: dict[str, Any] | None = None
    """This and `edges` require `includeDefinition`. A skipped run has neither."""
    edges: list[WorkflowEdge] | None = None


class RunDetailsArguments(RunIdArguments):
    include_definition: bool = False
    """Include the definition that the run used, which may differ from the workflow's current one."""


@operation(
    "GET /api/workflow-runs/{id}",
    name="get_workflow_run",
    topic="workflows",
    access=Access.READ,
    tool="get-workflow-run",
    sdk={"workflow_getRun": Shape.BODY},
    format_message=lambda result: f"This run is {result.run.status}. {result.run.error or ''}".strip(),
)
def get_workflow_run(call: CallContext, args: RunDetailsArguments, tx: Transaction) -> WorkflowRunDetails:
    """Read a workflow's run, with the input and output of each step. For its owner or a lead."""
    run = repository.get_authorized_run(tx, call.caller, args.id)
    steps = read_steps(tx, args.id, run["status"])
    context = {"trigger": run["trigger_data"]} | {
        step.node_id: step.output for step in steps if step.output and "#" not in step.node_id
    }
    details = WorkflowRunDetails(run=WorkflowRun(**run, context=context), steps=steps)
    if args.include_definition and (stored_input := tx.scalar(durable_service.SELECT_INPUT, run=args.id)):
        definition = orjson.loads(call.services.cipher.decrypt(stored_input)["source"])["definition"]
        details.definition, details.edges = definition, repository.list_edges(definition)
    return details


class RunFilters(Arguments):
    workflow_id: Id
    status: RunState | None = None
    limit: int = Field(20, ge=1, le=100)
    offset: Offset = 0


class PageOfRuns(Result):
    limit: int
    offset: int
    total: int
    has_more: bool
    next_offset: int | None = None


class WorkflowRuns(Result):
    runs: list[WorkflowRun]
    page: PageOfRuns


@operation(
    "GET /api/workflows/{workflowId}/runs",
    name="list_workflow_runs",
    topic="workflows",
    access=Access.READ,
    tool="list-workflow-runs",
    sdk={"workflow_listRuns": Shape.BODY},
    format_message=lambda result: f"Runs: {len(result.runs)} of {result.page.total}.",
)
def list_workflow_runs(call: CallContext, args: RunFilters, tx: Transaction) -> WorkflowRuns:
    """List a workflow's runs, newest first. For its owner or a lead."""
    workflow = repository.get_authorized_workflow(tx, call.caller, args.workflow_id)
    query = repository.SELECT_RUNS.where(workflow_runs.c.workflow_id == workflow["id"])
    if args.status:
        query = query.where(repository.RUN_STATUS.in_([args.status]))
    rows = tx.all(query.order_by(workflow_runs.c.seq.desc()).limit(args.limit).offset(args.offset))
    total, end = tx.scalar(query.with_only_columns(func.count().label("total"))), args.offset + len(rows)
    has_more = end < total
    page = PageOfRuns(
        limit=args.limit, offset=args.offset, total=total, has_more=has_more, next_offset=end if has_more else None
    )
    return WorkflowRuns(runs=[WorkflowRun(**row) for row in rows], page=page)


class RetryRunArguments(RunIdArguments):
    on_unmatched: OnUnmatched = "stop"
    """What to do at a new write while a recorded write of the same operation is still unmatched."""


@operation(
    "POST /api/workflow-runs/{id}/retry",
    name="retry_workflow_run",
    topic="workflows",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="retry-workflow-run",
    sdk={"workflow_retryRun": Shape.BODY},
    format_message=lambda _: "The run was resumed.",
)
def retry_workflow_run(call: CallContext, args: RetryRunArguments, tx: Transaction) -> Acknowledgement:
    """Resume a failed run with the current definition. Completed nodes do not run again. For its owner or a lead."""
    locked, run = durable_service.lock_run(tx, args.id), repository.get_authorized_run(tx, call.caller, args.id)
    if not locked or run["status"] != "failed":
        raise ConflictError(
            f"Only a failed run can be retried. Run `{args.id}` is {run['status']}.", code="wrong_state"
        )
    workflow = tx.first(repository.SELECT_BY_ID, id=run["workflow_id"])
    durable_service.reopen_run(
        tx, call.services, locked, service.serialize_plan(workflow) if workflow else None, args.on_unmatched
    )
    return Acknowledgement(success=True)


class CancelRunArguments(RunIdArguments):
    reason: DescriptionText = ""


@operation(
    "POST /api/workflow-runs/{id}/cancel",
    name="cancel_workflow_run",
    topic="workflows",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="cancel-workflow-run",
    sdk={"workflow_cancelRun": Shape.BODY},
    format_message=lambda _: "The run is cancelled.",
)
def cancel_workflow_run(call: CallContext, args: CancelRunArguments, tx: Transaction) -> Acknowledgement:
    """Cancel a run, with its open tasks, requests and sub-workflows. For its owner or a lead."""
    _, run = durable_service.lock_run(tx, args.id), repository.get_authorized_run(tx, call.caller, args.id)
    if run["status"] in ("running", "waiting"):
        reason = call.services.redactor.redact_text(args.reason) or f"Cancelled by {call.caller.id}."
        durable_service.end_run(tx, call.services, args.id, "cancelled", error=reason)
    elif run["status"] != "cancelled":
        raise ConflictError(f"Run `{args.id}` has already ended as {run['status']}.", code="wrong_state")
    return Acknowledgement(success=True)
