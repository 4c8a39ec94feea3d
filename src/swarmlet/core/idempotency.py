"""`idempotencyKey`: a retry of a successful call returns the stored response without running the operation."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Annotated

import orjson
from pydantic import Field
from sqlalchemy import Column, Integer, Table, bindparam, insert, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Operation
from swarmlet.core.periodic_jobs import batch_job, delete_batch, get_history_cutoff
from swarmlet.core.responses import OperationResponse
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import Json, PassthroughJson, String, metadata

IdempotencyKey = Annotated[str, Field(min_length=1, max_length=200)]

idempotent_responses = Table(
    "idempotent_answers",
    metadata,
    Column("id", String, primary_key=True),
    Column("fingerprint", String, nullable=False),
    Column("status", Integer, nullable=False),
    Column("body", Json, nullable=False),
    Column("message", String, nullable=False),
    Column("created_at", String, nullable=False, index=True),
    # A script's large result. It is stored outside `body` so that a retry does not parse it.
    Column("large_result", PassthroughJson),
)
_SELECT_RESPONSE = select(*idempotent_responses.c["fingerprint", "status", "body", "message"]).where(
    idempotent_responses.c.id == bindparam("id")
)
_SELECT_LARGE_RESULT = _SELECT_RESPONSE.with_only_columns(idempotent_responses.c.large_result)
_INSERT_RESPONSE = insert(idempotent_responses)


class IdempotentArguments(Arguments):
    idempotency_key: IdempotencyKey | None = None
    """Makes a retry safe: after one success, the same call with this key returns the first response."""


def get_key(operation: Operation, call: CallContext, args: Arguments) -> str | None:
    """Return the call's idempotency key: its argument, or else that of its surface if the call writes."""
    if isinstance(args, IdempotentArguments):
        return args.idempotency_key
    return (
        call.idempotency_key
        if call.idempotency_key and operation.is_write(args) and not call.caller.is_dry_run
        else None
    )


async def execute_once(
    operation: Operation, call: CallContext, args: Arguments, execute: Callable[[], Awaitable[OperationResponse]]
) -> OperationResponse:
    """Run `execute`, or return the stored response for this caller's key. Concurrent calls are serialized."""
    record_id = _compute_digest([call.caller.id, operation.name, get_key(operation, call, args)])
    fingerprint = await run_request_work(lambda: _compute_digest(args.model_dump(mode="json", exclude_defaults=True)))
    database = call.services.database

    def store_response(tx: Transaction, result: Result) -> None:
        if (
            response := OperationResponse.from_result(operation, result).redact_secrets(call.services.redactor)
        ).success:
            columns = {"status": response.status, "body": response.body, "message": response.message}
            if operation.skips_redaction(args):
                columns |= {"body": {}, "message": ""}
            elif isinstance(large_result := response.body.get("result"), orjson.Fragment):
                columns |= {"body": response.body | {"result": None}, "large_result": large_result}
            tx.run(_INSERT_RESPONSE, id=record_id, fingerprint=fingerprint, created_at=clock.now(), **columns)

    async with database.advisory_lock(record_id):
        stored = await database.lookup(lambda tx: tx.first(_SELECT_RESPONSE, id=record_id))
        if stored is None:
            call.commit_callbacks += (store_response,)
            return await execute()
    if stored["fingerprint"] != fingerprint:
        raise ConflictError(
            "This idempotencyKey was already used with other arguments. Use a new key for a new call.",
            code="idempotency_key_reused",
        )
    if operation.skips_redaction(args):
        raise ConflictError(
            "A call with this idempotencyKey already succeeded. Its response contained a secret and was not stored.",
            code="already_done",
        )
    message = f"{stored['message']} (The stored response for this idempotencyKey; the call was not repeated.)"
    if "result" in stored["body"] and stored["body"]["result"] is None:
        stored["body"]["result"] = await database.read(lambda tx: tx.scalar(_SELECT_LARGE_RESULT, id=record_id))
    return OperationResponse(operation, stored["status"], stored["body"], True, message)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


@batch_job
def delete_expired_idempotency_keys(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(tx, idempotent_responses, idempotent_responses.c.created_at < get_history_cutoff(settings))
