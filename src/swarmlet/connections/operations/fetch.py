"""The operations behind `fetch` and `ctx.stdlib.fetch`."""

import asyncio
import base64
import hashlib
from typing import Annotated, Any

from pydantic import Base64Bytes, Field

from swarmlet.connections.credentials.first_use import bind_on_first_use
from swarmlet.connections.credentials.service import get_egress_policy
from swarmlet.connections.egress.models import (
    CREDENTIAL_HEADERS,
    DEFAULT_TIMEOUT_SECONDS,
    EgressError,
    EgressRequest,
    EgressResponse,
    RedirectMode,
    is_read_method,
)
from swarmlet.core.context import CallContext
from swarmlet.core.errors import WriteOutcome
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.models import Arguments, Pattern, Result
from swarmlet.core.operations import Access, ArgumentPolicy, SideEffects, operation

_MAX_TIMEOUT_MS = 300_000
_BASE64_CHUNK_BYTES = 3 << 18


class FetchArguments(Arguments):
    url: str = Field(max_length=65_536)
    method: Annotated[str, Pattern(r"^[A-Za-z-]{1,32}$", "an HTTP method of 1 to 32 letters and hyphens")] = "GET"
    headers: list[tuple[str, str]] = Field([], max_length=200)
    body: Base64Bytes = b""
    redirect: RedirectMode = "follow"
    retries: int | None = Field(1, ge=0, le=10)
    """The total number of attempts."""
    timeout_ms: float = Field(_MAX_TIMEOUT_MS, gt=0)
    """Applies to each attempt."""
    handle: int | None = None
    """Identifies this request to `fetch.abort`."""

    def is_write(self) -> bool:
        return not is_read_method(self.method)

    def get_fingerprint_arguments(self) -> dict[str, Any]:
        """Omit credential headers, because a script that logs in gets a different token in each run."""
        headers = {name: value for name, value in self.headers if name.lower() not in CREDENTIAL_HEADERS}
        try:
            body: dict[str, Any] = {"body": self.body.decode()}
        except UnicodeDecodeError:
            body = {"bodyBytes": len(self.body), "bodySha256": hashlib.sha256(self.body).hexdigest()}
        return {"method": self.method.upper(), "url": self.url, "headers": headers, **body}


class RetriedFetchArguments(FetchArguments):
    retries: int | None = Field(None, ge=0, le=10)
    timeout_ms: float = Field(DEFAULT_TIMEOUT_SECONDS * 1000, gt=0)


class FetchResult(Result):
    """The input of the guest's `toResponse`."""

    status: int
    status_text: str
    headers: list[tuple[str, str]]
    content: str
    """The body, in base64."""
    url: str
    redirected: bool

    @classmethod
    def from_response(cls, response: EgressResponse) -> FetchResult:
        return cls(
            status=response.status,
            status_text=response.reason,
            headers=list(response.headers),
            content=_encode_base64(response.body),
            url=response.url,
            redirected=response.redirected,
        )

    def get_write_outcome(self) -> WriteOutcome:
        """A server error can follow the write. Only 501 and 503 mean that the request was not processed."""
        if self.status < 400:
            return "done"
        return "failed" if self.status < 500 or self.status in (501, 503) else "unknown"


def _encode_base64(body: bytes) -> str:
    """Encode in chunks, so that a thread releases the GIL between them."""
    offsets = range(0, len(body), _BASE64_CHUNK_BYTES)
    return b"".join(base64.b64encode(body[offset : offset + _BASE64_CHUNK_BYTES]) for offset in offsets).decode()


def build_dry_run_response(url: str, body: bytes = b"{}") -> EgressResponse:
    """Return a placeholder response for a request that a dry run does not send. Raises for an invalid `url`."""
    from swarmlet.connections.egress.transport import parse_url_host

    parse_url_host(url)
    return EgressResponse(
        200, "OK", [("content-type", "application/json"), ("x-swarmlet-dry-run", "true")], body, url, False
    )


# The egress has redacted the bound secrets. A token that the remote issues must reach the script unredacted.
@operation(
    name="fetch",
    topic="connections",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.SENT,
    writes_if=FetchArguments.is_write,
    runtime="fetch",
    returns_secrets=True,
)
async def fetch_url(call: CallContext, args: FetchArguments) -> FetchResult:
    """Send one HTTP request."""
    return await _send_unless_aborted(call, args)


@operation(
    name="fetch_with_retries",
    topic="connections",
    access=Access.WRITE,
    side_effects=SideEffects.EXTERNAL,
    argument_policy=ArgumentPolicy.SENT,
    writes_if=FetchArguments.is_write,
    runtime="ctx.stdlib.fetch",
    returns_secrets=True,
)
async def fetch_with_retries(call: CallContext, args: RetriedFetchArguments) -> FetchResult:
    """Send an HTTP request, and retry it after a failure if that is safe."""
    return await _send_unless_aborted(call, args)


class AbortArguments(Arguments):
    handle: int


@operation(name="abort_fetch", topic="connections", access=Access.READ, runtime="fetch.abort")
async def abort_fetch(call: CallContext, args: AbortArguments) -> Result:
    """Abort a request of this run, so that the run does not wait for it."""
    assert call.run
    call.run.fetch_aborts[args.handle].cancel()
    return Result()


async def _send_unless_aborted(call: CallContext, args: FetchArguments) -> FetchResult:
    if args.handle is None or call.run is None:
        return await _send_request(call, args)
    abort_signals, request_task = call.run.fetch_aborts, asyncio.create_task(_send_request(call, args))
    try:
        futures: list[asyncio.Future[Any]] = [request_task, abort_signals[args.handle]]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if request_task.done():
            return request_task.result()
        raise EgressError("The request was aborted.", code="aborted")
    finally:
        request_task.cancel()
        abort_signals.pop(args.handle, None)


async def _send_request(call: CallContext, args: FetchArguments) -> FetchResult:
    if args.url.startswith("data:"):
        return FetchResult.from_response(_decode_data_url(args.url))
    if call.caller.is_dry_run and args.is_write():
        return FetchResult.from_response(build_dry_run_response(args.url))
    max_attempts = None if args.retries is None else max(args.retries, 1)
    timeout_seconds = min(args.timeout_ms, _MAX_TIMEOUT_MS) / 1000
    request = EgressRequest(
        args.method, args.url, args.headers, args.body, args.redirect, max_attempts, timeout_seconds
    )
    await bind_on_first_use(call, request)
    policy = await get_egress_policy(call.services, call.caller.agent_id)
    response = await call.services.egress.send_request(request, policy)
    mark_request_size(len(response.body))
    return await run_request_work(lambda: FetchResult.from_response(response))


def _decode_data_url(data_url: str) -> EgressResponse:
    from urllib.request import DataHandler, Request

    try:
        response = DataHandler().data_open(Request(data_url))
    except ValueError:
        raise EgressError(
            "The data: URL must contain a comma, and valid base64 if it has `;base64`.", code="invalid_url"
        ) from None
    return EgressResponse(200, "OK", [("content-type", response.headers["content-type"])], response.read(), data_url)
