"""Operations that ask, read, answer and cancel approval requests."""

from typing import Any, ClassVar

from pydantic import Field
from sqlalchemy import select

from swarmlet.core.context import CallContext
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Offset, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.core.response_size import check_response_size
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import sum_byte_lengths
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.approvals import repository, service
from swarmlet.swarm.approvals.answers import is_rejection, validate_responses
from swarmlet.swarm.approvals.models import (
    ApprovalRequest,
    ApprovalStatus,
    NewApprovalRequest,
    Questions,
    StoredConfigTarget,
    TimeoutSeconds,
    Title,
    describe_approvers_warning,
)
from swarmlet.swarm.approvals.tables import approval_requests
from swarmlet.swarm.config.operations import set_config
from swarmlet.swarm.tasks.continuations import find_current_task
from swarmlet.swarm.tasks.models import Note
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import require_assignee

_c = approval_requests.c


class HumanInputArguments(IdempotentArguments):
    title: Title
    questions: Questions
    timeout_seconds: TimeoutSeconds | None = None
    """Without it, the request is cancelled after 7 days."""
    detached: bool = False
    """Create no follow-up task."""
    task_id: Id | None = None
    """Defaults to your current task."""


class HumanInputReceipt(Result):
    request_id: str
    url: str
    source_task_id: str | None = None

    def format_message(self) -> str:
        if self.source_task_id is None:
            return f"Created {self.url}. It has no task, so no follow-up comes. approval_get in a script reads it."
        return (
            f"Created {self.url}. The answer comes as a new task. If you need it to continue, call defer-task with "
            f'wakeOn {{"event": "approval.resolved", "requestId": "{self.request_id}"}}, and stop.'
        )


@operation(
    "POST /api/human-input",
    name="request_human_input",
    topic="approvals",
    access=Access.WRITE,
    unchecked_arguments=["title", "questions"],
    tool="request-human-input",
    sdk={"request_humanInput": Shape.TOOL},
    status=201,
    format_message=HumanInputReceipt.format_message,
)
def request_human_input(call: CallContext, args: HumanInputArguments, tx: Transaction) -> HumanInputReceipt:
    """Ask a person. Returns at once; the outcome reaches you as a `hitl-follow-up` task.

    A `config` question has the person set a key, such as a secret, whose value you never see.
    """
    task = None if args.detached else find_current_task(tx, call, args.task_id)
    new_request = NewApprovalRequest.model_construct(
        title=args.title, questions=args.questions, timeout_seconds=args.timeout_seconds
    )
    request = _create_request_for_call(tx, call, new_request, task.id if task else None)
    url = call.services.public_url + request.dashboard_path
    return HumanInputReceipt(request_id=request.id, url=url, source_task_id=request.source_task_id)


def _create_request_for_call(
    tx: Transaction, call: CallContext, new_request: NewApprovalRequest, task_id: str | None
) -> ApprovalRequest:
    for question in new_request.questions:
        if question.config and question.config.scope == "agent":
            get_agent(tx, question.config.scope_id or "")
    return service.create_request(
        tx, call.services, new_request, creator_id=call.caller.agent_id, source_task_id=task_id
    )


class CreateArguments(IdempotentArguments, NewApprovalRequest):
    source_task_id: Id | None = None
    """A task of yours. Its agent gets the outcome as a `hitl-follow-up` task."""


class ApprovalRequestResult(Result):
    approval_request: ApprovalRequest
    warning: str | None = None


@operation(
    "POST /api/approval-requests",
    name="create_approval_request",
    topic="approvals",
    access=Access.WRITE,
    unchecked_arguments=["title", "questions"],
    status=201,
)
def create_approval_request(call: CallContext, args: CreateArguments, tx: Transaction) -> ApprovalRequestResult:
    """Create an approval request."""
    service.require_notification_access(call.caller, args)
    if args.source_task_id:
        require_assignee(get_task(tx, args.source_task_id), call.caller)
    warnings = [describe_approvers_warning(args.approvers)]
    if any(target.channel == "email" for target in args.notifications):
        warnings.append("The channel `email` in `notifications` has no effect.")
    if any(target.channel == "slack" for target in args.notifications) and not call.services.settings.slack_bot_token:
        warnings.append("The channel `slack` in `notifications` has no effect without SWARMLET_SLACK_BOT_TOKEN.")
    request = _create_request_for_call(tx, call, args, args.source_task_id)
    return ApprovalRequestResult(approval_request=request, warning=" ".join(filter(None, warnings)) or None)


class RequestFilters(Arguments):
    status: ApprovalStatus | None = None
    workflow_run_id: Id | None = None
    source_task_id: Id | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: Offset = 0


class ApprovalRequestList(Result):
    approval_requests: list[ApprovalRequest]
    total: int
    """The number of matches across all pages."""


@operation("GET /api/approval-requests", name="list_approval_requests", topic="approvals", access=Access.READ)
def list_approval_requests(call: CallContext, args: RequestFilters, tx: Transaction) -> ApprovalRequestList:
    """List approval requests, newest first. A worker sees only its own."""
    filters = args.model_dump(exclude={"limit", "offset"}, exclude_none=True)
    if call.caller.role < Role.LEAD:
        filters["created_by_agent_id"] = call.caller.id
    conditions = [_c[name] == value for name, value in filters.items()]
    page = select(approval_requests).where(*conditions).order_by(_c.seq.desc()).limit(args.limit).offset(args.offset)
    sizes = page.with_only_columns(sum_byte_lengths(_c.questions, _c.responses).label("size"))
    check_response_size(sum(row["size"] for row in tx.all(sizes)), "approval requests")
    return ApprovalRequestList(
        approval_requests=list(map(ApprovalRequest.model_validate, tx.all(page))),
        total=tx.count_rows(approval_requests, *conditions),
    )


class RequestArguments(Arguments):
    aliases: ClassVar = {"id": "requestId"}

    request_id: Id


@operation(
    "GET /api/approval-requests/{requestId}",
    name="get_approval_request",
    topic="approvals",
    access=Access.LOOKUP,
    sdk={"approval_get": Shape.BODY},
)
def get_approval_request(call: CallContext, args: RequestArguments, tx: Transaction) -> ApprovalRequestResult:
    """Read an approval request. For the asking agent or a lead."""
    return ApprovalRequestResult(approval_request=repository.get_authorized_request(tx, call.caller, args.request_id))


class RespondArguments(RequestArguments):
    responses: dict[str, Any]
    """The answers, by question id. The answer to a `config` question is the value to store."""
    responded_by: Id | None = None
    """The person's name, for the record. Defaults to `operator`."""


@operation(
    "POST /api/approval-requests/{requestId}/respond",
    name="respond_to_approval_request",
    topic="approvals",
    access=Access.WRITE,
    role=Role.OPERATOR,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def respond_to_approval_request(call: CallContext, args: RespondArguments) -> ApprovalRequestResult:
    """Answer an approval request. Only the first answer is accepted."""
    services = call.services
    request = await services.database.lookup(lambda tx: repository.get_request(tx, args.request_id))
    service.require_answerable(request)
    answers = validate_responses(request.questions, args.responses)
    for question in request.questions:
        if question.type == "json" and question.answer_schema is not None:
            error_prefix = f"The answer to `{question.id}` does not match its schema"
            await services.schema_validator.validate_value(answers[question.id], question.answer_schema, error_prefix)
    await services.redactor.refresh()

    def store_answers(tx: Transaction) -> ApprovalRequestResult:
        locked_request = repository.get_request(tx, request.id, for_update=True)
        stored_answers = answers | {
            question.id: _store_config_answer(tx, call, question.config, answers[question.id])
            for question in request.questions
            if question.config and question.id in answers
        }
        resolved_request = service.resolve_request(
            tx,
            locked_request,
            "rejected" if is_rejection(request.questions, answers) else "approved",
            resolved_by=services.redactor.redact_text(args.responded_by or call.caller.id),
            responses=services.redactor.redact_value(stored_answers),
        )
        return ApprovalRequestResult(approval_request=resolved_request)

    return await call.commit(store_answers)


def _store_config_answer(tx: Transaction, call: CallContext, target: StoredConfigTarget, value: str) -> dict[str, Any]:
    """Store `value`, and return what the agent may learn. `isSecret: false` cannot expose an existing secret key."""
    arguments = {"key": target.key, "scope": target.scope, "scopeId": target.scope_id, "value": value}
    entry = set_config.handler(call, set_config.parser.parse(arguments | {"isSecret": target.is_secret or None}), tx)
    return {
        "key": entry.key,
        "scope": entry.scope,
        "isSecret": entry.is_secret,
        "status": "set",
        "updatedAt": entry.last_updated_at,
    }


class CancelArguments(RequestArguments):
    reason: Note | None = None


class CancellationResult(Result):
    approval_request: ApprovalRequest
    already_cancelled: bool
    run_cancelled: bool


@operation(
    "POST /api/approval-requests/{requestId}/cancel",
    name="cancel_approval_request",
    topic="approvals",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="cancel-approval-request",
    sdk={"approval_cancel": Shape.TOOL},
    format_message=lambda result: f"The approval request {result.approval_request.id} is cancelled.",
)
def cancel_approval_request(call: CallContext, args: CancelArguments, tx: Transaction) -> CancellationResult:
    """Cancel a pending approval request, and a run that waits for it. For the asking agent or a lead."""
    request = repository.get_authorized_request(tx, call.caller, args.request_id, for_update=True)
    if request.status == "cancelled":
        return CancellationResult(approval_request=request, already_cancelled=True, run_cancelled=False)
    reason = call.services.redactor.redact_value(args.reason)
    request = service.resolve_request(tx, request, "cancelled", resolved_by=call.caller.id, reason=reason)
    return CancellationResult(
        approval_request=request, already_cancelled=False, run_cancelled=request.workflow_run_id is not None
    )
