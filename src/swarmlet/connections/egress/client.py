"""Sends a request with retries, and follows the redirects of each attempt."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote, unquote_plus, urljoin, urlsplit

import httpx2

from swarmlet.connections.egress.hosts import Host, get_origin
from swarmlet.connections.egress.models import (
    CREDENTIAL_HEADERS,
    EgressError,
    EgressRequest,
    EgressResponse,
    NetworkError,
)
from swarmlet.connections.egress.policy import PLACEHOLDER_PATTERN
from swarmlet.connections.egress.transport import EgressTransport, build_url_error, enforce_timeout, parse_url_host
from swarmlet.core.backoff import compute_backoff_delay

MAX_REDIRECTS = 20
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def build_redirect_request(
    original_request: EgressRequest, previous_request: EgressRequest, response: EgressResponse
) -> EgressRequest | None:
    """Return the request that follows `response` to `previous_request`, or None if `response` is final."""
    location = response.get_header("location")
    if response.status not in _REDIRECT_STATUSES or location is None or previous_request.redirect == "manual":
        return None
    if previous_request.redirect == "error":
        raise EgressError(
            f'{Host.from_url(previous_request.url)} returned a redirect, and `redirect` is "error".', code="redirect"
        )
    try:
        next_request = replace(
            previous_request, url=urljoin(previous_request.url, quote(location, "%/:?#[]@!$&'()*+,;=", "latin-1"))
        )
        is_same_origin = (
            get_origin(next_request.url) == get_origin(previous_request.url) == get_origin(original_request.url)
        )
    except ValueError as error:
        raise EgressError(
            f"{Host.from_url(previous_request.url)} redirected to an invalid URL: {error}.", code="redirect"
        ) from None
    if (response.status == 303 and next_request.method != "HEAD") or (
        response.status in (301, 302) and next_request.method == "POST"
    ):
        headers = [(name, value) for name, value in next_request.headers if not name.lower().startswith("content-")]
        next_request = replace(next_request, method="GET", headers=headers, body=b"")
    return next_request if is_same_origin else _strip_credentials(next_request)


def _strip_credentials(request: EgressRequest) -> EgressRequest:
    parts = urlsplit(request.url)
    query = "&".join(pair for pair in parts.query.split("&") if not PLACEHOLDER_PATTERN.search(unquote_plus(pair)))
    headers = [
        (name, value)
        for name, value in request.headers
        if name.lower() not in CREDENTIAL_HEADERS and not PLACEHOLDER_PATTERN.search(value)
    ]
    return replace(request, url=parts._replace(query=query).geturl(), headers=headers)


_IDEMPOTENT_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_DEFAULT_ATTEMPTS = 3
_INITIAL_DELAY_SECONDS = 0.2
_RETRY_BUDGET_SECONDS = 20
"""The limit on the sum of retry delays. If the next delay would exceed it, the last response is returned."""


async def send_with_retries(
    request: EgressRequest, send_attempt: Callable[[], Awaitable[EgressResponse]]
) -> EgressResponse:
    max_attempts = request.max_attempts or (_DEFAULT_ATTEMPTS if request.method in _IDEMPOTENT_METHODS else 1)
    remaining_seconds: float = _RETRY_BUDGET_SECONDS
    for failure_count in range(max_attempts - 1):
        delay = compute_backoff_delay(failure_count, _INITIAL_DELAY_SECONDS, jitter=True)
        try:
            response = await send_attempt()
        except NetworkError:
            if delay > remaining_seconds:
                raise
        else:
            delay = max(delay, parse_retry_after(response.get_header("retry-after"), time.time()))
            if not (response.status in (408, 429) or 500 <= response.status < 600) or delay > remaining_seconds:
                return response
        remaining_seconds -= delay
        await asyncio.sleep(delay)
    return await send_attempt()


def parse_retry_after(retry_after: str | None, now: float) -> float:
    """Return the delay in seconds from a `Retry-After` number or date, or 0 if it is missing or invalid."""
    try:
        date = parsedate_tz(retry_after)
        return max(0, mktime_tz(date) - now if date else float(retry_after or 0))
    except ValueError, OverflowError:
        return 0


# TRACE and TRACK echo a request's secrets, and CONNECT opens a tunnel.
_FORBIDDEN_METHODS = ("CONNECT", "TRACE", "TRACK")


async def send_request(transport: EgressTransport, request: EgressRequest) -> EgressResponse:
    request = replace(request, method=request.method.upper())
    if request.method in _FORBIDDEN_METHODS:
        raise EgressError(f"The method {request.method} is not allowed.")
    return await send_with_retries(request, lambda: _follow_redirects(transport, request))


async def _follow_redirects(transport: EgressTransport, original_request: EgressRequest) -> EgressResponse:
    host, request = parse_url_host(original_request.url), original_request
    async with enforce_timeout(original_request.timeout_seconds, host):
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = await _send_single_request(transport, request, redirected=request is not original_request)
            except EgressError as error:
                if request is not original_request and error.get_write_outcome() == "failed":
                    error.code = "redirect"  # The first request was sent.
                raise
            if (next_request := build_redirect_request(original_request, request, response)) is None:
                return response
            request = next_request
    raise EgressError(f"The request to {host} was redirected more than {MAX_REDIRECTS} times.", code="redirect")


async def _send_single_request(
    transport: EgressTransport, request: EgressRequest, *, redirected: bool
) -> EgressResponse:
    url = request.url.partition("#")[0]
    try:
        headers = [(name.encode("ascii"), value.encode("latin-1")) for name, value in request.headers]
    except UnicodeEncodeError:
        raise EgressError("A header name is not ASCII, or a value is not Latin-1. Percent-encode it.") from None
    try:
        http_request = httpx2.Request(request.method, url, headers=headers, content=request.body)
    except (httpx2.InvalidURL, ValueError) as error:
        raise build_url_error(error) from None
    response = await transport.handle_async_request(http_request)
    response_headers = [
        (name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.headers.raw
    ]
    return EgressResponse(
        response.status_code, response.reason_phrase, response_headers, await response.aread(), url, redirected
    )
