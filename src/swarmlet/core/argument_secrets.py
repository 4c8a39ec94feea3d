"""Rejects secrets and redaction masks in the arguments that an operation stores or sends verbatim."""

from collections.abc import Callable

import orjson
from pydantic_core import to_jsonable_python

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.models import Arguments
from swarmlet.core.operations import Operation
from swarmlet.core.redaction import Redactor


async def check_stored_arguments(operation: Operation, call: CallContext, args: Arguments) -> None:
    """Raise `secret_value` or `masked_value` if the call would store a known secret or a mask."""
    redactor, redactions = call.services.redactor, call.run and call.run.redactions
    if redactions:
        redactions.record_write(operation)
    unchecked_names = operation.unchecked_arguments
    fields = {name: value for name, value in vars(args).items() if value is not None and name not in unchecked_names}
    if fields and operation.is_write(args):
        is_quoting = operation.allows_quoted_masks and redactions and redactions.has_only_quoted_masks
        check = redactor.reject_secrets if is_quoting else redactor.require_storable
        await run_request_work(lambda: _check_fields(check, args, fields))


async def check_sent_arguments(operation: Operation, call: CallContext, args: Arguments) -> None:
    """Raise `masked_value` if a script would send a mask that it may have read in place of a secret."""
    if call.run is None:
        return
    if operation.is_write(args):
        call.run.redactions.record_write(operation)
    # If the run has had no redacted read, a mask is quoted text, such as a task's output, and is sent unchanged.
    if call.run.redactions.has_redacted_read:
        redactor, body = call.services.redactor, getattr(args, "body", None)
        await run_request_work(
            lambda: redactor.reject_masks(body if isinstance(body, bytes) else _encode_json(vars(args)), "The request")
        )


def check_resume_inputs(redactor: Redactor, **inputs: object) -> None:
    """Raise `masked_value` for a mask in `inputs`, which the caller may have copied from the redacted run history."""
    for name, value in inputs.items():
        redactor.reject_masks(_encode_json(value), f"`{name}`")


def _check_fields(check: Callable[[bytes, str], None], args: Arguments, fields: dict[str, object]) -> None:
    """Check all `fields` in one search. On an error, search each field to name the rejected one."""
    try:
        check(_encode_json(fields), "An argument")
    except ConflictError:
        for name, value in fields.items():
            check(_encode_json(value), f"`{type(args).model_fields[name].alias or name}`")
        raise


def _encode_json(value: object) -> bytes:
    return orjson.dumps(value, default=to_jsonable_python)
