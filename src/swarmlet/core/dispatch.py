"""The single entry point to operations. Every surface calls `dispatch`, so the same checks apply to all calls."""

import logging
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from swarmlet.core import audit, idempotency
from swarmlet.core.argument_secrets import check_sent_arguments, check_stored_arguments
from swarmlet.core.context import CallContext, CommitDeferredError
from swarmlet.core.dry_run import build_placeholder_result
from swarmlet.core.errors import SwarmError, convert_database_error
from swarmlet.core.identity import EXTENSION_PREFIX, Role
from swarmlet.core.json_long_strings import encode_large_value, has_long_list
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES, request_bytes, run_in_thread, run_request_work
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Operation, SideEffects
from swarmlet.core.responses import OperationResponse
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.errors import DatabaseUnavailableError, UnconfirmedWriteError

logger = logging.getLogger(__name__)


async def dispatch(operation: Operation, call: CallContext, raw_arguments: Any) -> OperationResponse:
    """Authorize the call, validate its arguments, run the handler and redact the response.

    Errors are returned as responses, not raised.
    """
    return await call.services.observer.observe_call(
        operation, call, raw_arguments, _process_call(operation, call, raw_arguments)
    )


async def prepare_write(operation: Operation, call: CallContext, raw_arguments: Any) -> TransactionFunction[object]:
    """Process a write as `dispatch` does, up to `call.commit`, and return its transaction function. Raises SwarmError.

    The function also stores the call's audit entry and post event. The handler's code after the commit does not run.
    """
    call = replace(call, defers_commit=True, commit_callbacks=(), audit_callback=None)
    _require_role(operation, call)
    args = operation.parser.parse(raw_arguments)
    try:
        await (_execute_with_hooks if call.services.hooks.has_tool_hooks else _execute_operation)(operation, call, args)
    except CommitDeferredError as deferral:
        transaction: TransactionFunction[object] = deferral.args[0]
        return transaction
    raise AssertionError(f"{operation.name} did not call `call.commit`")


def _require_role(operation: Operation, call: CallContext) -> None:
    if call.caller.role < operation.role:
        call.caller.require_role(operation.role, f"call {operation.tool or operation.routes[0]}")


async def _process_call(operation: Operation, call: CallContext, raw_arguments: Any) -> OperationResponse:
    redactor = call.services.redactor
    try:
        _require_role(operation, call)
        if call.caller.id.startswith(EXTENSION_PREFIX):
            await call.services.hooks.require_enabled_extension(call.caller)
        args = await run_request_work(lambda: operation.parser.parse(raw_arguments))
        if operation.tool or operation.access is Access.WRITE:
            await call.services.hooks.refresh_extensions()
        has_hooks, idempotency_key = call.services.hooks.has_tool_hooks, idempotency.get_key(operation, call, args)
        # Only a plain write or lookup is known to do nothing outside its one transaction.
        if call.deferred_commit and (
            has_hooks or idempotency_key or operation.is_async or operation.access is Access.READ
        ):
            await call.services.database.flush_commit(call.deferred_commit)
            call.deferred_commit = None
        execute = _execute_with_hooks if has_hooks else _execute_operation
        if idempotency_key:
            response = await idempotency.execute_once(operation, call, args, lambda: execute(operation, call, args))
        else:
            response = await execute(operation, call, args)
        if operation.skips_redaction(args):
            response.is_large = any(
                type(text) is str and len(text) > LARGE_PAYLOAD_BYTES for text in response.body.values()
            )
            return response
        try:
            await redactor.refresh()
        except DatabaseUnavailableError as error:
            if operation.is_write(args):  # The write is committed, but its response cannot be redacted.
                raise UnconfirmedWriteError from error
            raise
        if has_long_list(response.body):
            content = await run_in_thread(lambda: response.encode_content(encode_large_value))
        else:
            content = await run_request_work(response.encode_content)
        if len(content) > LARGE_PAYLOAD_BYTES:
            redacted = await run_in_thread(lambda: response.redact_encoded(redactor, content))
        else:
            redacted = response.redact_encoded(redactor, content)
        if call.run:
            is_redacted = redacted.body is not response.body
            call.run.redactions.record_result(redactor, operation, content, is_redacted=is_redacted)
        return redacted
    except SwarmError as error:
        with suppress(Exception):
            await redactor.refresh()
        return OperationResponse.from_error(operation, error).redact_secrets(redactor)
    except DatabaseUnavailableError as database_error:
        return OperationResponse.from_error(operation, convert_database_error(database_error))
    except Exception:
        logger.exception("%s failed", operation.name)
        return OperationResponse.from_error(
            operation, SwarmError(f"{operation.name} failed with an internal error. The server log has the cause.")
        )


async def _execute_with_hooks(operation: Operation, call: CallContext, args: Arguments) -> OperationResponse:
    return await call.services.hooks.execute_with_tool_hooks(operation, call, args, _execute_operation)


def _execute_operation(operation: Operation, call: CallContext, args: Arguments) -> Awaitable[OperationResponse]:
    if call.caller.role >= Role.LEAD:
        return audit.execute_with_audit(_call_handler, operation, call, args)
    return _call_handler(operation, call, args)


async def _call_handler(operation: Operation, call: CallContext, args: Arguments) -> OperationResponse:
    def run_handler(tx: Transaction) -> Result:
        result: Result = operation.handler(call, args, tx)
        return result

    # Applied last, so that hooks, the audit trail and the idempotency hash see only what the caller passed.
    if defaults := operation.surface_defaults.get(call.via):
        args = args.model_copy(update={name: defaults[name] for name in defaults.keys() - args.model_fields_set})
    if operation.argument_policy is ArgumentPolicy.SENT:
        await check_sent_arguments(operation, call, args)
    elif operation.access is Access.WRITE and operation.argument_policy is ArgumentPolicy.STORED:
        await check_stored_arguments(operation, call, args)
        if operation.quota and (agent_id := call.caller.agent_id) and operation.is_write(args):
            await call.services.storage_quota.reserve_bytes(agent_id, operation.quota, request_bytes.get())
    if operation.is_async:
        cannot_roll_back = operation.side_effects is SideEffects.UNDECLARED and not call.defers_commit
        skips_handler = call.caller.is_dry_run and cannot_roll_back and operation.is_write(args)
        result = build_placeholder_result(operation.result) if skips_handler else await operation.handler(call, args)
    elif operation.access is Access.WRITE:
        result = await call.commit(run_handler)
    elif call.deferred_commit:
        result = await call.services.database.lookup_deferred(run_handler, call.deferred_commit)
    elif operation.access is Access.LOOKUP:
        result = await call.services.database.lookup(run_handler)
    else:
        return await call.services.database.read(lambda tx: OperationResponse.from_result(operation, run_handler(tx)))
    return await run_request_work(lambda: OperationResponse.from_result(operation, result))
