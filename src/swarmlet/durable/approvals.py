"""Steps that wait for an approval request: `ctx.step.humanInTheLoop`, and the basis of a workflow's approval node."""

from typing import Any

from pydantic import Field
from sqlalchemy import bindparam, select, update

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, TimedOutError
from swarmlet.core.events import event_listener
from swarmlet.core.identity import OPERATOR_ID
from swarmlet.core.operations import Access, ArgumentPolicy, SideEffects, operation
from swarmlet.core.services import Services
from swarmlet.durable import service
from swarmlet.durable.events import RUN_FINISHED, RunFinishedEvent
from swarmlet.durable.models import DurationMs
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.tables import durable_runs
from swarmlet.durable.waits import mark_step_due
from swarmlet.scripts.journal.models import StepArguments, WaitingStep
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.swarm.approvals import repository as approvals_repository
from swarmlet.swarm.approvals import service as approvals_service
from swarmlet.swarm.approvals.events import APPROVAL_RESOLVED, ApprovalResolvedEvent
from swarmlet.swarm.approvals.models import ApprovalRequest, NewApprovalRequest, StoredQuestion
from swarmlet.swarm.approvals.tables import approval_requests

STEP_QUESTION_ID = "answer"
"""The id of the only question of a `humanInTheLoop` step."""
_MAX_TITLE_LENGTH = 200

_entry = journal_entries.c
_IS_STEP = _entry.run_id == bindparam("run"), _entry.scope == ROOT_SCOPE, _entry.key == bindparam("entry")
_SELECT_WAITING_STEP = select(_entry.key, _entry.due_at, _entry.state).where(*_IS_STEP, _entry.status == "waiting")
_UPDATE_STEP = update(journal_entries).where(*_IS_STEP)


def get_step_label(request: ApprovalRequest | ApprovalResolvedEvent) -> str:
    return (request.workflow_run_step_id or "").removeprefix(f"{request.workflow_run_id}:")


def _build_step_links(run_id: str | None, label: str) -> dict[str, Any]:
    return {"workflow_run_id": run_id, "workflow_run_step_id": f"{run_id}:{label}"}


def start_approval_step(
    tx: Transaction, call: CallContext, label: str, new_request: NewApprovalRequest, **options: Any
) -> WaitingStep:
    """Create the request of the step `label`. `options` are those of `store_request`."""
    approvals_service.require_notification_access(call.caller, new_request)
    options |= _build_step_links(call.caller.run_id, label)
    request = approvals_service.create_request(
        tx, call.services, new_request, creator_id=call.caller.agent_id, **options
    )
    # The step is due at the timeout too, so that it keeps its order among other steps after downtime.
    return WaitingStep(value={"requestId": request.id}, due_at=request.due_at if request.expires_at else None)


def finish_approval_step(tx: Transaction, state: Any) -> ApprovalRequest:
    """Return the resolved request of a due step, or raise `ConflictError` if it was cancelled."""
    request = approvals_repository.get_request(tx, state["requestId"], for_update=True)
    if request.status == "cancelled":
        raise ConflictError(f"its approval request {request.id} was cancelled.")
    return approvals_service.expire_request(tx, request) if request.status == "pending" else request


@event_listener(APPROVAL_RESOLVED)
def wake_approval_step(services: Services, tx: Transaction, event: ApprovalResolvedEvent) -> None:
    if not (event.workflow_run_id and (run := service.lock_run(tx, event.workflow_run_id))) or run["phase"] == "ended":
        return
    if event.status == "cancelled":
        error = f"Its approval request {event.request_id} was cancelled. {event.resolution_reason or ''}"
        service.end_run(tx, services, run["id"], "cancelled", error=error.rstrip())
    elif step := tx.first(_SELECT_WAITING_STEP, run=run["id"], entry=f"step:{get_step_label(event)}"):
        mark_step_due(tx, run, step)


@event_listener(RUN_FINISHED)
def cancel_run_requests(services: Services, tx: Transaction, event: RunFinishedEvent) -> None:
    for request in approvals_repository.lock_pending_run_requests(tx, event.run_id):
        approvals_service.resolve_request(tx, request, "cancelled", resolved_by=None, reason="Its run has ended.")


class HumanInTheLoopConfig(StepArguments):
    step_type = "human-in-the-loop"

    question: str = Field(min_length=1, max_length=100_000)
    answer_schema: dict[str, Any] | None = Field(None, alias="schema")
    """A JSON Schema that the answer must match."""
    timeout_ms: DurationMs | None = None
    """By default, there is no timeout."""


@operation(
    name="human_in_the_loop",
    topic="steps",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    runtime="ctx.step.humanInTheLoop",
)
async def run_human_in_the_loop_step(call: CallContext, args: HumanInTheLoopConfig) -> WaitingStep:
    """Ask the operator a question, and return the answer."""
    if args.answer_schema is not None:
        await call.services.schema_validator.validate_schema(args.answer_schema, "schema")
    new_request = _build_step_request(call.services, args.question, args.answer_schema)
    timeout_ms = None if args.timeout_ms is None else round(args.timeout_ms)
    return await call.commit(
        lambda tx: start_approval_step(tx, call, args.label, new_request, timeout_ms=timeout_ms, auto_cancels=False)
    )


def _build_step_request(services: Services, text: str, schema: dict[str, Any] | None) -> NewApprovalRequest:
    """Use a question type that every surface can show if one is equivalent to `schema`."""
    fields: dict[str, Any] = {"type": "json"}
    if schema is None:
        fields = {"type": "text", "multiline": True}
    elif schema == {"type": "boolean"}:
        fields = {"type": "boolean"}
    elif (
        (values := schema.get("enum"))
        and {"type": "string"} | schema == {"type": "string", "enum": values}
        and all(type(value) is str and value.strip() for value in values)
    ):
        fields = {"type": "single-select", "options": [{"value": value, "label": value} for value in values]}
    question = StoredQuestion(id=STEP_QUESTION_ID, label=text, required=True, schema=schema, **fields)
    title = services.redactor.redact_and_truncate(text.strip(), _MAX_TITLE_LENGTH).partition("\n")[0]
    return NewApprovalRequest.model_construct(title=title, questions=[question])


@step_resolver(HumanInTheLoopConfig)
def resolve_human_in_the_loop_step(tx: Transaction, state: Any, task_id: str | None) -> Any:
    # A step that was answered or timed out before approval requests existed has its outcome in `state`.
    responses = (finish_approval_step(tx, state).responses or {}) if "requestId" in state else state
    if STEP_QUESTION_ID not in responses:
        raise TimedOutError("the question was not answered within `timeoutMs`.")
    return responses[STEP_QUESTION_ID]


_SELECT_STEPS_WITHOUT_REQUEST = (
    select(_entry.run_id, _entry.key, _entry.label, _entry.started_at, script_runs.c.agent_id)
    .where(
        _entry.run_id.in_(select(durable_runs.c.id).where(durable_runs.c.phase.in_(("active", "parked")))),
        _entry.scope == ROOT_SCOPE,
        _entry.type == HumanInTheLoopConfig.step_type,
        _entry.status == "waiting",
        script_runs.c.id == _entry.run_id,
        ~select(approval_requests.c.seq)
        .where(approval_requests.c.workflow_run_id == _entry.run_id)
        .where(approval_requests.c.workflow_run_step_id == _entry.run_id + ":" + _entry.label)
        .exists(),
    )
    .order_by(_entry.started_at, _entry.run_id, _entry.number)
)


def create_missing_step_requests(tx: Transaction, services: Services) -> None:
    """Create the request of each unanswered step of an earlier release. A migration cannot decrypt their questions."""
    tx.acquire_lock("approval-steps-upgrade")
    for row in tx.all(_SELECT_STEPS_WITHOUT_REQUEST):
        key, now_ms = {"run": row["run_id"], "entry": row["key"]}, clock.now_ms()
        service.lock_run(tx, row["run_id"])
        step = tx.first(_SELECT_WAITING_STEP, **key)
        if step is None or (step["due_at"] is not None and step["due_at"] <= now_ms):
            continue
        state = services.cipher.decrypt(step["state"])
        request = approvals_service.store_request(
            tx,
            services,
            _build_step_request(services, state["question"], state["schema"]),
            creator_id=None if row["agent_id"] == OPERATOR_ID else row["agent_id"],
            auto_cancels=False,
            timeout_ms=step["due_at"] and step["due_at"] - now_ms,
            created_at=row["started_at"],
            **_build_step_links(row["run_id"], row["label"]),
        )
        tx.run(_UPDATE_STEP, **key, state=services.cipher.encrypt({"requestId": request.id}))
