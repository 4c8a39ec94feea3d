"""The nodes that address a person: `human-in-the-loop` and `notify`."""

import hashlib
from dataclasses import replace
from typing import Any, Literal, Self

import orjson
from pydantic import Field, model_validator

from swarmlet.core.context import CallContext
from swarmlet.core.event_bus import EventBus
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id
from swarmlet.core.responses import OperationResponse
from swarmlet.durable.approvals import finish_approval_step, start_approval_step
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.steps import require_recorder
from swarmlet.durable.workflows.events import WORKFLOW_NOTIFIED, WorkflowNotifiedEvent
from swarmlet.durable.workflows.models import NodeExecution
from swarmlet.durable.workflows.nodes.base import NodeHandler, get_workflow_owner, node_operation
from swarmlet.durable.workflows.repository import get_run_trigger
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.models import StepArguments, StepValue, WaitingStep, build_step_failure
from swarmlet.storage.database import Transaction
from swarmlet.swarm.approvals.models import (
    Approvers,
    NewApprovalRequest,
    NotificationTarget,
    Questions,
    TimeoutSeconds,
    Title,
)


class ApprovalTimeout(Arguments):
    seconds: TimeoutSeconds
    action: Literal["reject"] = "reject"


class ApprovalNode(StepArguments):
    step_type = "workflow-approval"

    title: Title
    questions: Questions
    approvers: Approvers = Approvers()
    timeout: ApprovalTimeout | None = None
    notifications: list[NotificationTarget] = Field([], max_length=10)


@node_operation("approval_node")
def run_approval_node(call: CallContext, args: ApprovalNode, tx: Transaction) -> WaitingStep:
    new_request = NewApprovalRequest.model_construct(
        title=args.title,
        questions=args.questions,
        approvers=args.approvers,
        timeout_seconds=args.timeout.seconds if args.timeout else None,
        notifications=args.notifications,
    )
    return start_approval_step(tx, call, args.label, new_request)


@step_resolver(ApprovalNode)
def resolve_approval_node(tx: Transaction, state: Any, task_id: str | None) -> Any:
    request = finish_approval_step(tx, state)
    return {"requestId": request.id, "status": request.status, "responses": request.responses}


class NotifyNode(StepArguments):
    step_type = "notify"

    channel: Literal["swarm", "slack", "email"]
    target: Id | None = None
    template: str = Field(min_length=1, max_length=40_000)

    @model_validator(mode="after")
    def _require_destination(self) -> Self:
        if self.channel == "email":
            raise ValueError("the server sends no email. Use the `channel` `swarm` and a webhook notification channel")
        if self.channel == "slack" and self.target is None:
            raise ValueError("the `channel` `slack` requires `target`, the id of a Slack channel or user")
        return self


@node_operation("notify_node")
async def run_notify_node(call: CallContext, args: NotifyNode) -> StepValue:
    message = call.services.redactor.redact_text(args.template)
    if args.channel == "slack":
        return await _post_to_slack(call, args, message)

    def emit_notification(tx: Transaction) -> StepValue:
        run_id = call.caller.run_id or ""
        event = WorkflowNotifiedEvent(
            run_id=run_id,
            workflow_id=get_run_trigger(tx, run_id)["workflowId"],
            node_id=NodeExecution.from_label(args.label).public_node_id,
            target=args.target,
            message=message,
        )
        WORKFLOW_NOTIFIED.emit(tx, event)
        has_recipient = EventBus(call.services).has_subscribers(tx, WORKFLOW_NOTIFIED)
        return StepValue(value={"sent": has_recipient, "message": message})

    return await call.commit(emit_notification)


async def _post_to_slack(call: CallContext, args: NotifyNode, message: str) -> StepValue:
    """Call `slack-post`, so that extensions' guards apply. The operator's workflows post with a lead's role."""
    get_workflow_owner(call).require_role(Role.LEAD, "notify a Slack channel")

    def build_reply(response: OperationResponse) -> CallReply:
        if not response.success:
            return build_step_failure(args.label, response.message)
        return CallReply(orjson.dumps({"sent": True, "messageId": response.body["messageTs"], "message": message}))

    # All attempts share the key, so that a retry after a lost response does not post again.
    post_identity = [call.caller.run_id, *NodeExecution.from_label(args.label), args.target, message]
    key = hashlib.sha256(orjson.dumps(post_identity)).hexdigest()
    arguments = {"channelId": args.target, "message": message, "idempotencyKey": key}
    recorder = require_recorder(call).delegate_call(
        call.services.registry.methods["slack_post"], arguments, build_reply
    )
    await recorder.execute_call(replace(call, caller=replace(call.caller, role=Role.LEAD)))
    return StepValue(value=None)


APPROVAL = NodeHandler(
    run_approval_node,
    typed_fields=["questions"],
    list_ports=lambda _: ["approved", "rejected", "timeout"],
    get_port=lambda output: output["status"],
    is_waiting=True,
)
NOTIFY = NodeHandler(run_notify_node, literal_fields=["channel"])
