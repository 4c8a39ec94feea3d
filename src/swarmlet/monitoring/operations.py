"""The readiness check and the audit trail listing."""

import asyncio
import logging
from typing import Any

from pydantic import Field
from sqlalchemy import select

from swarmlet.core.audit import audit_trail
from swarmlet.core.context import CallContext
from swarmlet.core.encryption import key_fingerprints
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, operation
from swarmlet.storage.database import Transaction

logger = logging.getLogger(__name__)

_READINESS_TIMEOUT_SECONDS = 2


class Readiness(Result):
    ready: bool
    reason: str | None = None
    failed_services: list[str] | None = None
    """The background services and periodic jobs that failed in the last two minutes. They restart automatically."""

    def get_http_status(self) -> int:
        return 200 if self.ready else 503


# The response contains no secret, and redacting it would require the database.
@operation(
    "GET /ready", name="check_readiness", topic="monitoring", access=Access.READ, role=Role.ANYONE, returns_secrets=True
)
async def check_readiness(call: CallContext, args: Arguments) -> Readiness:
    """Return 200 if the database responds within two seconds and the server is not stopping, and 503 otherwise."""
    if call.services.shutdown_event.is_set():
        return Readiness(ready=False, reason="The server is stopping.")
    try:
        async with asyncio.timeout(_READINESS_TIMEOUT_SECONDS):
            await call.services.database.read(lambda tx: tx.first(select(key_fingerprints)))
    except Exception as error:
        logger.warning("Not ready: %r", error)
        return Readiness(ready=False, reason="The database is not responding.")
    return Readiness(ready=True, failed_services=call.services.supervisor.list_failed_services() or None)


class AuditTrailArguments(Arguments):
    actor: Id | None = None
    """An agent's id, or `operator`."""
    before: int | None = Field(None, ge=0, le=2**53)
    """Return only entries with a lower `seq`. Pass the last `seq` of a page to get the next page."""
    limit: int = Field(50, ge=1, le=1000)


class AuditEntry(Result):
    seq: int
    at: str
    actor: str
    via: str
    run_id: str | None
    operation: str
    rights: list[str]
    """The privileged actions that the call took, if the operation itself is open to workers."""
    subject: dict[str, Any]
    """The arguments that identify the call's target."""


class AuditTrail(Result):
    entries: list[AuditEntry]


@operation("GET /api/audit", name="list_audit_trail", topic="monitoring", access=Access.READ, role=Role.OPERATOR)
def list_audit_trail(call: CallContext, args: AuditTrailArguments, tx: Transaction) -> AuditTrail:
    """List the privileged actions of leads and the operator, newest first."""
    query = select(audit_trail).order_by(audit_trail.c.seq.desc()).limit(args.limit)
    if args.actor:
        query = query.where(audit_trail.c.actor == args.actor)
    if args.before is not None:
        query = query.where(audit_trail.c.seq < args.before)
    return AuditTrail(entries=[AuditEntry(**row) for row in tx.all(query)])
