"""`POST /api/x/script/{endpointId}`. Callers are external, so responses omit the script's logs and stack."""

import hmac
import math
from contextlib import suppress
from typing import Any, Literal
from uuid import uuid4

import orjson
from sqlalchemy import bindparam, select

from swarmlet.core import clock, json_codec
from swarmlet.core.context import CallContext, HttpRequest
from swarmlet.core.errors import InvalidError, NotFoundError, SwarmError, TooLargeError, UnauthorizedError
from swarmlet.core.identity import OPERATOR, OPERATOR_ID, Caller, Role
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Access, operation
from swarmlet.scripts import history
from swarmlet.scripts import repository as scripts_repository
from swarmlet.scripts.endpoints import repository
from swarmlet.scripts.journal.write_recorder import create_write_recorder
from swarmlet.scripts.models import ResolvedScript, RunEnvelope, ScriptIdentity
from swarmlet.scripts.modules import resolve_script_modules
from swarmlet.scripts.service import execute_and_record_run
from swarmlet.scripts.tables import scripts
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent

MAX_BODY_BYTES = 1 << 20
_WINDOW_MS = 60_000
_SCRIPT = select(scripts).where(scripts.c.id == bindparam("id"))


class RateLimitedError(SwarmError):
    status = 429
    default_code = "rate_limited"


class CallArguments(Arguments):
    endpoint_id: str


class EndpointError(Result):
    type: Literal["invalid_json", "args_validation", "timeout", "import_violation", "runtime_error"]
    message: str
    details: list[str] | None = None


class EndpointCallResult(Result):
    ok: bool
    result: Any
    error: EndpointError | None
    duration_ms: int
    run_id: str | None = None
    """Lets the script's owner or a lead look up the run's logs and stack."""


@operation(
    "POST /api/x/script/{endpointId}",
    name="call_endpoint",
    topic="endpoints",
    access=Access.WRITE,
    role=Role.ANYONE,
    quota=None,
)
async def call_endpoint(call: CallContext, args: CallArguments) -> EndpointCallResult:
    """Run an endpoint's script, with the body as its args. Send the endpoint's own token, if it has one."""
    assert call.request
    request, database = call.request, call.services.database
    # Check in a read first, so that a rejected call causes no write.
    _authorize_request(call, request, await database.lookup(lambda tx: repository.find_endpoint(tx, args.endpoint_id)))
    try:
        script_args = (
            await json_codec.parse_request(request.body, long_integers_as_text=True) if request.body.strip() else None
        )
    except InvalidError as error:
        return EndpointCallResult(
            ok=False, result=None, error=EndpointError(type="invalid_json", message=error.message), duration_ms=0
        )

    def begin_run(tx: Transaction) -> history.RunRecord:
        endpoint = _authorize_request(call, request, repository.lock_endpoint(tx, args.endpoint_id))
        _count_call(tx, endpoint)
        return _create_run_record(tx, call, endpoint, None if script_args is None else orjson.dumps(script_args))

    run = await database.write(begin_run)
    envelope = await execute_and_record_run(call, run, _parse_timeout_ms(request), create_write_recorder(call, run))
    endpoint_error = _convert_run_error(envelope)
    result = None if endpoint_error else envelope.result
    return EndpointCallResult(
        ok=not endpoint_error,
        result=result,
        error=endpoint_error,
        duration_ms=envelope.duration_ms,
        run_id=envelope.run_id,
    )


def _create_error(error_type: type[SwarmError], message: str, **details: Any) -> SwarmError:
    return error_type(message, error={"type": error_type.default_code, "message": message}, **details)


def _create_not_found_error() -> SwarmError:
    return _create_error(NotFoundError, "The endpoint does not exist or is disabled.")


def _authorize_request(call: CallContext, request: HttpRequest, endpoint: Row | None) -> Row:
    if endpoint is None or not endpoint["enabled"]:
        raise _create_not_found_error()
    if token := repository.decrypt_token(call.services, endpoint):
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(credentials.strip().encode(), token.encode()):
            raise _create_error(UnauthorizedError, "Send `Authorization: Bearer` with this endpoint's token.")
    if len(request.body) > MAX_BODY_BYTES:
        raise _create_error(TooLargeError, "The request body exceeds the limit of 1 MiB.")
    limit, remaining_ms = endpoint["rate_limit_per_minute"], endpoint["window_ends_at"] - clock.now_ms()
    if remaining_ms > 0 and endpoint["window_calls"] >= limit:
        retry_after_seconds = math.ceil(remaining_ms / 1000)
        message = f"This endpoint allows {limit} calls per minute. Try again in {retry_after_seconds} s."
        raise _create_error(RateLimitedError, message, retryAfterSeconds=retry_after_seconds)
    return endpoint


def _count_call(tx: Transaction, endpoint: Row) -> None:
    now, ends_at, call_count = clock.now_ms(), endpoint["window_ends_at"], endpoint["window_calls"]
    if ends_at <= now:
        ends_at, call_count = now + _WINDOW_MS, 0
    usage = {"call_count": endpoint["call_count"] + 1, "last_used_at": clock.format_epoch_ms(now)}
    repository.update_endpoint(tx, endpoint, window_ends_at=ends_at, window_calls=call_count + 1, **usage)


def _create_run_record(tx: Transaction, call: CallContext, endpoint: Row, args: bytes | None) -> history.RunRecord:
    if endpoint["agent_id"] == OPERATOR_ID:
        caller = OPERATOR
    elif agent := find_agent(tx, endpoint["agent_id"]):
        caller = Caller(agent.id, Role.LEAD if agent.is_lead else Role.WORKER)
    else:
        raise _create_not_found_error()
    if (script := tx.first(_SCRIPT, id=endpoint["script_id"])) is None:
        raise _create_not_found_error()
    version = scripts_repository.get_version(tx, script, endpoint["version"] or script["version"])
    scope = scripts_repository.get_script_scope(script)
    identity = ScriptIdentity(id=script["id"], name=script["name"], scope=scope, version=version["version"])
    modules = endpoint["pinned_modules"] if endpoint["version"] else resolve_script_modules(tx, script | version)
    return history.RunRecord(
        id=str(uuid4()),
        caller=caller,
        script=ResolvedScript(version["source"], version["language"], identity, modules),
        args=args,
        intent="",
        idempotency_key=None,
        started_at=clock.now(),
        redactor=call.services.redactor,
        api_endpoint_id=endpoint["id"],
    )


def _parse_timeout_ms(request: HttpRequest) -> int:
    with suppress(ValueError):
        return min(max(int(request.headers.get("x-swarm-timeout-ms", "")), 1000), 300_000)
    return 60_000


def _convert_run_error(envelope: RunEnvelope) -> EndpointError | None:
    if (error := envelope.runtime_error) is None:
        return None
    if error.name == "ArgsError" and not error.user_frames:
        details = error.message.splitlines()[1:]
        return EndpointError(type="args_validation", message="The body does not match `argsSchema`.", details=details)
    if envelope.error == "timeout":
        return EndpointError(type="timeout", message=f"The script timed out. The run id is {envelope.run_id}.")
    message = f"The script failed. The run id is {envelope.run_id}."
    return EndpointError(
        type="import_violation" if envelope.error == "import_violation" else "runtime_error", message=message
    )
