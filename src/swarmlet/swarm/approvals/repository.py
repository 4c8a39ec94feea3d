"""Queries for approval requests."""

from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, bindparam, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import ForbiddenError, NotFoundError
from swarmlet.core.identity import Caller
from swarmlet.storage.database import Transaction
from swarmlet.swarm.approvals.models import ApprovalRequest
from swarmlet.swarm.approvals.tables import approval_requests

_c = approval_requests.c
_SELECT_REQUEST = select(approval_requests).where(_c.id == bindparam("id"))
_LOCK_REQUEST = _SELECT_REQUEST.with_for_update()
_INSERT_REQUEST = insert(approval_requests).returning(approval_requests)
_UPDATE_REQUEST = update(approval_requests).where(_c.id == bindparam("request_id")).returning(approval_requests)


def _build_pending_lock_query(condition: ColumnElement[bool]) -> Any:
    return select(approval_requests).where(condition, _c.resolved_at.is_(None)).order_by(_c.seq).with_for_update()


_LOCK_PENDING_BY_RUN = _build_pending_lock_query(_c.workflow_run_id == bindparam("id"))
_LOCK_PENDING_BY_TASK = _build_pending_lock_query(
    (_c.source_task_id == bindparam("id")) | (_c.follow_up_task_id == bindparam("id"))
)
_SELECT_ANSWERED_BY_TASK = (
    select(approval_requests)
    .where(_c.source_task_id == bindparam("id"), (_c.status == "approved") | (_c.status == "rejected"))
    .order_by(_c.seq.desc())
    .limit(bindparam("limit"))
)


def find_request(tx: Transaction, request_id: str, *, for_update: bool = False) -> ApprovalRequest | None:
    row = tx.first(_LOCK_REQUEST if for_update else _SELECT_REQUEST, id=request_id)
    return ApprovalRequest.model_validate(row) if row else None


def get_request(tx: Transaction, request_id: str, *, for_update: bool = False) -> ApprovalRequest:
    if request := find_request(tx, request_id, for_update=for_update):
        return request
    raise NotFoundError(f"No approval request has the id `{request_id}`.", code="unknown_approval_request")


def get_authorized_request(
    tx: Transaction, caller: Caller, request_id: str, *, for_update: bool = False
) -> ApprovalRequest:
    request = get_request(tx, request_id, for_update=for_update)
    if not caller.can_manage(request.created_by_agent_id):
        raise ForbiddenError(f"the approval request `{request_id}` belongs to another agent.")
    return request


def lock_pending_run_requests(tx: Transaction, run_id: str) -> list[ApprovalRequest]:
    return list(map(ApprovalRequest.model_validate, tx.all(_LOCK_PENDING_BY_RUN, id=run_id)))


def lock_pending_task_requests(tx: Transaction, task_id: str) -> list[ApprovalRequest]:
    """Return the pending requests that the task made or waits for."""
    return list(map(ApprovalRequest.model_validate, tx.all(_LOCK_PENDING_BY_TASK, id=task_id)))


def list_answered_requests(tx: Transaction, task_ids: list[str], limit: int) -> list[ApprovalRequest]:
    """Return the last `limit` answered requests of the tasks, oldest first. `task_ids` has the newest task first."""
    rows = (row for task_id in task_ids for row in tx.all(_SELECT_ANSWERED_BY_TASK, id=task_id, limit=limit))
    return list(map(ApprovalRequest.model_validate, islice(rows, limit)))[::-1]


def insert_request(tx: Transaction, **columns: Any) -> ApprovalRequest:
    return ApprovalRequest.model_validate(tx.one(_INSERT_REQUEST, **columns))


def update_request(tx: Transaction, request_id: str, **changes: Any) -> ApprovalRequest:
    row = tx.one(_UPDATE_REQUEST, request_id=request_id, updated_at=clock.now(), **changes)
    return ApprovalRequest.model_validate(row)
