"""Creates and resolves approval requests. A request's questions never change, and it is resolved once."""

import math
from typing import Any
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError, TooLargeError
from swarmlet.core.identity import WORKFLOW_ID, Caller, Role
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.approvals import repository
from swarmlet.swarm.approvals.events import (
    APPROVAL_REQUESTED,
    APPROVAL_RESOLVED,
    ApprovalRequestedEvent,
    ApprovalResolvedEvent,
)
from swarmlet.swarm.approvals.models import ApprovalRequest, NewApprovalRequest, ResolvedStatus

_AUTO_CANCEL_DAYS = 7
_MAX_QUESTIONS_BYTES = 450_000
"""A page of 100 such requests is within the size limit of a response."""


def require_notification_access(caller: Caller, new_request: NewApprovalRequest) -> None:
    """Posting to a Slack channel is a lead's privilege. The operator's workflows have it too."""
    if new_request.notifications and caller.id != WORKFLOW_ID:
        caller.require_role(Role.LEAD, "set `notifications`")


def create_request(
    tx: Transaction, services: Services, new_request: NewApprovalRequest, *, creator_id: str | None, **options: Any
) -> ApprovalRequest:
    """Call `store_request`, and emit `post.approval.requested`."""
    if (
        sum(len(question.model_dump_json(exclude_none=True).encode()) for question in new_request.questions)
        > _MAX_QUESTIONS_BYTES
    ):
        raise TooLargeError(f"`questions` exceeds the limit of {_MAX_QUESTIONS_BYTES:,} bytes.")
    request = store_request(tx, services, new_request, creator_id=creator_id, **options)
    APPROVAL_REQUESTED.emit(tx, ApprovalRequestedEvent(request_id=request.id, **vars(request)))
    return request


def store_request(
    tx: Transaction,
    services: Services,
    new_request: NewApprovalRequest,
    *,
    creator_id: str | None,
    auto_cancels: bool = True,
    timeout_ms: int | None = None,
    **columns: str | None,
) -> ApprovalRequest:
    """Insert a pending request with its texts redacted. `timeout_ms` is a more precise `timeout_seconds`.

    With `auto_cancels`, a request without a timeout is cancelled after `_AUTO_CANCEL_DAYS`.
    """
    now_ms = clock.now_ms()
    if timeout_ms is None and new_request.timeout_seconds:
        timeout_ms = new_request.timeout_seconds * 1000
    row: dict[str, Any] = {"created_at": clock.format_epoch_ms(now_ms), **columns}
    if timeout_ms is not None:
        expires_at = clock.format_epoch_ms(now_ms + timeout_ms)
        row.update(due_at=now_ms + timeout_ms, expires_at=expires_at, timeout_seconds=math.ceil(timeout_ms / 1000))
    elif auto_cancels:
        row.update(due_at=now_ms + _AUTO_CANCEL_DAYS * 86_400_000)
    texts = {
        "title": new_request.title,
        "questions": [question.model_dump(by_alias=True, exclude_none=True) for question in new_request.questions],
        "approvers": new_request.approvers.model_dump(exclude_none=True),
        "notification_channels": [target.model_dump() for target in new_request.notifications],
    }
    row.update(services.redactor.redact_value(texts), updated_at=row["created_at"], created_by_agent_id=creator_id)
    request = repository.insert_request(tx, id=str(uuid4()), status="pending", **row)
    if request.due_at is not None:
        expire_due_request.enqueue(tx, request.id, at_ms=request.due_at)
    return request


def require_answerable(request: ApprovalRequest) -> None:
    """An overdue request is rejected even if its timer has not fired yet."""
    _require_pending(request)
    if request.due_at is not None and request.due_at <= clock.now_ms():
        raise ConflictError(f"The approval request `{request.id}` has expired.", code="already_resolved")


def _require_pending(request: ApprovalRequest) -> None:
    if request.status != "pending":
        raise ConflictError(
            f"The approval request `{request.id}` already has the status `{request.status}`.", code="already_resolved"
        )


def resolve_request(
    tx: Transaction,
    request: ApprovalRequest,
    status: ResolvedStatus,
    *,
    resolved_by: str | None,
    responses: dict[str, Any] | None = None,
    reason: str | None = None,
) -> ApprovalRequest:
    """Resolve `request`, which must have been read with `for_update`. The caller redacts `responses` and `reason`."""
    (_require_pending if responses is None else require_answerable)(request)
    changes = {"status": status, "responses": responses, "resolved_by": resolved_by, "resolution_reason": reason}
    request = repository.update_request(tx, request.id, resolved_at=clock.now(), **changes)
    APPROVAL_RESOLVED.emit(tx, ApprovalResolvedEvent(request_id=request.id, **vars(request)))
    return request


def expire_request(tx: Transaction, request: ApprovalRequest) -> ApprovalRequest:
    """Resolve the overdue, locked `request`."""
    if request.expires_at:
        reason = f"Nobody answered within {request.timeout_seconds:,} s."
        return resolve_request(tx, request, "timeout", resolved_by=None, reason=reason)
    reason = f"Nobody answered within {_AUTO_CANCEL_DAYS} days."
    return resolve_request(tx, request, "cancelled", resolved_by=None, reason=reason)


@outbox_handler("approval.expire")
async def expire_due_request(services: Services, request_id: str) -> TransactionFunction[object]:
    def expire_if_pending(tx: Transaction) -> None:
        if (request := repository.find_request(tx, request_id, for_update=True)) and request.status == "pending":
            expire_request(tx, request)

    return expire_if_pending
