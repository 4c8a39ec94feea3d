"""GitHub's webhook."""

import asyncio
from hashlib import sha256

from pydantic import ValidationError

from swarmlet.core.context import CallContext, HttpRequest
from swarmlet.core.errors import InvalidError, UnavailableError
from swarmlet.core.hooks import GuardFailedError
from swarmlet.core.identity import Role
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.models import Arguments
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.core.webhooks import parse_webhook_body, verify_signature
from swarmlet.github import client, jobs, repository, service
from swarmlet.github.events import EVENT_KINDS
from swarmlet.github.models import Delivery, Payload, WebhookResult
from swarmlet.storage.database import Transaction

_PREPARE_TIMEOUT_SECONDS = 7
"""GitHub waits 10 seconds for a response, and does not retry."""
_MAX_DELIVERY_ID_LENGTH = 200


@operation(
    "POST /api/github/webhook",
    name="receive_github_webhook",
    topic="github",
    access=Access.WRITE,
    role=Role.ANYONE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def receive_github_webhook(call: CallContext, args: Arguments) -> WebhookResult:
    """Receive a delivery from GitHub. `X-Hub-Signature-256` authenticates it instead of a token."""
    services, request = call.services, call.request
    assert request
    if not (secret := services.settings.github_webhook_secret) or not secret.get_secret_value().strip():
        raise UnavailableError("SWARMLET_GITHUB_WEBHOOK_SECRET is not set.", code="github_not_configured")
    verify_signature(request, "X-Hub-Signature-256", secret.get_secret_value().strip())
    if not (event_type := request.headers.get("x-github-event")):
        raise InvalidError("The header `X-GitHub-Event` is missing.")
    if event_type not in EVENT_KINDS:
        return WebhookResult(message="pong") if event_type == "ping" else WebhookResult(created=False)
    mark_request_size(len(request.body))
    delivery = await run_request_work(lambda: _parse_delivery(request, event_type))
    receipt_key = f"delivery:{delivery.id}"
    if await services.database.lookup(lambda tx: repository.has_receipt(tx, receipt_key)):
        return service.build_skipped_result("duplicate")

    def enqueue_retry(tx: Transaction) -> WebhookResult:
        jobs.retry_delivery.enqueue(tx, delivery.model_dump())
        return WebhookResult(created=False, reason="queued")

    try:
        run_action = await asyncio.wait_for(service.prepare_action(services, delivery), _PREPARE_TIMEOUT_SECONDS)
    except TimeoutError, client.UnavailableError, GuardFailedError:
        run_action = enqueue_retry

    def accept_delivery(tx: Transaction) -> WebhookResult:
        repository.lock_repo(tx, delivery.repo)
        if not repository.insert_receipt_if_absent(tx, receipt_key):
            return service.build_skipped_result("duplicate")
        service.emit_events(tx, services, delivery)
        return run_action(tx)

    return await call.commit(accept_delivery)


def _parse_delivery(request: HttpRequest, event_type: str) -> Delivery:
    delivery_id = request.headers.get("x-github-delivery") or sha256(request.body).hexdigest()
    if len(delivery_id) > _MAX_DELIVERY_ID_LENGTH:
        raise InvalidError(f"`X-GitHub-Delivery` exceeds the limit of {_MAX_DELIVERY_ID_LENGTH} characters.")
    try:
        payload = Payload.model_validate(parse_webhook_body(request.body, request.headers.get("content-type", "")))
    except ValidationError as error:
        details = error.errors()[0]
        field = ".".join(map(str, details["loc"])) or "body"
        raise InvalidError(f"The `{event_type}` payload is invalid at `{field}`: {details['msg']}.") from None
    return Delivery(id=delivery_id, event_type=event_type, payload=payload)
