"""The audit trail: calls that use a lead or operator privilege to change data or to read a secret."""

from dataclasses import replace

from sqlalchemy import Column, Table, insert

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.hooks import OperationExecutor
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments
from swarmlet.core.operations import Operation
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.responses import OperationResponse
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata

_IDENTIFIER_FIELDS = {
    "id",
    "name",
    "key",
    "slug",
    "scope",
    "namespace",
    "action",
    "version",
    "mode",
    "is_lead",
    "provider",
}
_IDENTIFIER_SUFFIXES = ("_id", "_name", "config_key")

audit_trail = Table(
    "audit_trail",
    metadata,
    create_sequence_column(),
    Column("at", String, nullable=False, index=True),
    Column("actor", String, nullable=False, index=True),
    Column("via", String, nullable=False),
    Column("run_id", String),
    Column("operation", String, nullable=False),
    Column("rights", Json, nullable=False),
    Column("subject", Json, nullable=False),
)
_INSERT_ENTRY = insert(audit_trail)


async def execute_with_audit(
    execute: OperationExecutor, operation: Operation, call: CallContext, args: Arguments
) -> OperationResponse:
    """Run `execute` for a lead or the operator, and record an entry if the call uses a privilege.

    A write's entry is part of its transaction. A read's entry is committed before the response is returned.
    """
    is_write = operation.is_write(args)
    if is_write and call.caller.is_dry_run:
        return await execute(operation, call, args)
    rights: list[str] = []
    caller = call.caller = replace(call.caller, rights_used=rights)
    # `record_entry` must not refer to `call`: that cycle would keep `args` in memory until a garbage collection.
    via, redactor = call.via, call.services.redactor
    is_privileged = operation.role >= Role.LEAD and (is_write or operation.returns_secrets is True)
    is_recorded = False

    def record_entry(tx: Transaction) -> None:
        nonlocal is_recorded
        if is_privileged or rights:
            is_recorded = True
            tx.run(
                _INSERT_ENTRY,
                at=clock.now(),
                actor=caller.id,
                via=via,
                run_id=caller.run_id,
                operation=operation.name,
                rights=list(dict.fromkeys(rights)),
                subject=redactor.redact_value(_get_subject(args)),
            )

    call.audit_callback = record_entry
    response = await execute(operation, call, args)
    if (is_privileged or rights) and not is_recorded and not response.error:
        await call.services.database.write(record_entry)
    return response


def record_server_action(tx: Transaction, action: str, subject: dict[str, object]) -> None:
    """Record an action that the server takes automatically and that otherwise requires the operator role."""
    tx.run(_INSERT_ENTRY, at=clock.now(), actor="server", via="server", operation=action, rights=[], subject=subject)


def _get_subject(args: Arguments) -> dict[str, object]:
    """Return the arguments that identify the call's target. Other arguments may contain unregistered secrets."""
    identifier_names = {
        name for name in args.model_fields_set if name in _IDENTIFIER_FIELDS or name.endswith(_IDENTIFIER_SUFFIXES)
    }
    return args.model_dump(mode="json", by_alias=True, include=identifier_names, exclude_none=True)


@batch_job
def delete_expired_audit_entries(tx: Transaction, settings: Settings) -> bool:
    cutoff = clock.get_past_timestamp(days=settings.audit_days)
    return delete_batch(tx, audit_trail, audit_trail.c.at < cutoff)
