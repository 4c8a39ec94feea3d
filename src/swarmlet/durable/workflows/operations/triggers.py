"""Starting a workflow by a call or by a signed webhook."""

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, NotFoundError, TooLargeError
from swarmlet.core.identity import Role
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.models import Arguments, Id
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.core.webhooks import parse_webhook_body, verify_signature
from swarmlet.durable.workflows import repository, service
from swarmlet.durable.workflows.models import TriggerResult, WorkflowArguments
from swarmlet.durable.workflows.webhooks import resolve_signing_key
from swarmlet.scripts.models import ScriptArgs

_DELIVERY_HEADERS = ("x-github-delivery", "x-delivery-id", "idempotency-key")
_MAX_DELIVERY_ID_LENGTH = 200


class TriggerArguments(WorkflowArguments):
    trigger_data: ScriptArgs = {}
    """The value that templates read as `trigger`. Over REST, it is the whole body."""


def _format_trigger_message(run: TriggerResult) -> str:
    if run.skipped:
        return "Skipped: the workflow's `cooldown` has not elapsed."
    return f"Started run {run.run_id}. get-workflow-run returns its status."


@operation(
    "POST /api/workflows/{id}/trigger",
    name="trigger_workflow",
    topic="workflows",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="trigger-workflow",
    sdk={"workflow_trigger": Shape.BODY},
    status=201,
    body_argument="triggerData",
    format_message=_format_trigger_message,
)
async def trigger_workflow(call: CallContext, args: TriggerArguments) -> TriggerResult:
    """Start a workflow run, which has the permissions of the workflow's creator. For that agent or a lead."""
    services, trigger = call.services, {"type": "manual", "by": call.caller.id}
    workflow = await services.database.lookup(lambda tx: repository.get_authorized_workflow(tx, call.caller, args.id))
    await service.validate_trigger_data(services, workflow, args.trigger_data)
    return await call.commit(
        lambda tx: service.start_workflow_run(tx, services, workflow["id"], trigger, args.trigger_data)
    )


class WebhookArguments(Arguments):
    workflow_id: Id


@operation(
    "POST /api/webhooks/{workflowId}",
    name="receive_webhook",
    topic="workflows",
    access=Access.WRITE,
    role=Role.ANYONE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=201,
)
async def receive_webhook(call: CallContext, args: WebhookArguments) -> TriggerResult:
    """Start a workflow with the body as trigger data. The body's HMAC-SHA256 authenticates it instead of a token."""
    services, request = call.services, call.request
    assert request
    if len(request.body) > service.MAX_DATA_BYTES:
        raise TooLargeError("The webhook's body exceeds the limit of 1 MiB.")
    workflow = await services.database.lookup(lambda tx: tx.first(repository.SELECT_BY_ID, id=args.workflow_id))
    if not (workflow and workflow["webhook_secret"]):
        raise NotFoundError("No workflow with this id has a webhook trigger.", code="unknown_workflow")
    header = next(entry["hmacHeader"] for entry in workflow["triggers"] if entry["type"] == "webhook")
    owner_id, hmac_secret = workflow["owner"], services.cipher.decrypt(workflow["webhook_secret"])
    signing_key = await services.database.lookup(lambda tx: resolve_signing_key(tx, services, owner_id, hmac_secret))
    verify_signature(request, header, signing_key)
    trigger = {"type": "webhook"}
    if delivery_id := next(filter(None, map(request.headers.get, _DELIVERY_HEADERS)), None):
        if len(delivery_id) > _MAX_DELIVERY_ID_LENGTH:
            raise InvalidError(f"The delivery id exceeds the limit of {_MAX_DELIVERY_ID_LENGTH} characters.")
        trigger["deliveryId"] = delivery_id
    mark_request_size(len(request.body))
    data = await run_request_work(lambda: parse_webhook_body(request.body, request.headers.get("content-type", "")))
    await service.validate_trigger_data(services, workflow, data)
    return await call.commit(lambda tx: service.start_workflow_run(tx, services, workflow["id"], trigger, data))
