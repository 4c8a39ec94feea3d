"""The client of GitHub's REST API. It sends one request at a time, and observes the documented rate limits."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlencode, urlsplit

import orjson

from swarmlet.connections.egress.hosts import Host, get_origin
from swarmlet.connections.egress.models import EgressError, EgressRequest, EgressResponse
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.core.services import Services

_API_VERSION = "2022-11-28"
_PAGE_SIZE, _MAX_PAGE_COUNT = 100, 50
_WRITE_INTERVAL_SECONDS = 1
_SECONDARY_LIMIT_SECONDS = 60
_NEXT_LINK = re.compile(r'<([^<>]+)>;\s*rel="next"')


class RejectedError(Exception):
    """GitHub rejected the request, and a retry would fail too."""


class UnavailableError(Exception):
    """A retry can succeed, possibly after the operator replaces the token. A write may have taken effect."""


class RateLimitedError(UnavailableError):
    def __init__(self, retry_at_seconds: float) -> None:
        super().__init__("GitHub's rate limit was exceeded.")
        self.retry_at_ms = math.ceil(retry_at_seconds * 1000)


class GitHubApi:
    def __init__(self, services: Services) -> None:
        self._services, self._url = services, services.settings.github_api_url.rstrip("/")
        self._lock = asyncio.Lock()
        self._next_request_at = self._next_write_at = 0.0
        self._rate_limit_count = 0

    def find_repo_name(self, location: str) -> str | None:
        """Return `owner/name` if the repository at `location` is on this GitHub instance."""
        host, _, name = location.partition("/")
        is_own_host = host == urlsplit(self._url).netloc.lower().removeprefix("api.")
        return name if is_own_host and name.count("/") == 1 else None

    async def fetch_item(self, path: str) -> Any:
        return _parse_body(await self._send_request("GET", self._url + path))

    async def send_write(self, method: str, path: str, **fields: Any) -> Any:
        return _parse_body(await self._send_request(method, self._url + path, orjson.dumps(fields)))

    async def iterate_items(self, path: str, *, key: str | None = None, **query: str) -> AsyncIterator[Any]:
        """Yield the items of every page. `key` names the list in a response that is an object."""
        url = f"{self._url}{path}?{urlencode({**query, 'per_page': _PAGE_SIZE})}"
        for _ in range(_MAX_PAGE_COUNT):
            response = await self._send_request("GET", url)
            page = _parse_body(response)
            for item in page[key] if key else page:
                yield item
            if not (link := _NEXT_LINK.search(response.get_header("link") or "")):
                return
            if get_origin(url := link[1]) != get_origin(self._url):
                raise RejectedError(f"The next page of {path} is on another host, which must not get the token.")
        raise RejectedError(f"{path} has more than {_MAX_PAGE_COUNT} pages.")

    async def _send_request(self, method: str, url: str, body: bytes = b"") -> EgressResponse:
        if not (token := self._services.settings.github_token):
            raise RejectedError("SWARMLET_GITHUB_TOKEN is not set.")
        headers = [
            ("authorization", f"Bearer {token.get_secret_value().strip()}"),
            ("accept", "application/vnd.github+json"),
            ("content-type", "application/json"),
            ("x-github-api-version", _API_VERSION),
        ]
        request = EgressRequest(method, url, headers, body, max_attempts=1)
        async with self._lock:
            if time.time() < self._next_request_at:
                raise RateLimitedError(self._next_request_at)
            if body:
                await asyncio.sleep(self._next_write_at - time.monotonic())
            try:
                response = await self._services.egress.send_request(request, EgressPolicy([Host.from_url(self._url)]))
            except EgressError as error:
                raise UnavailableError(error.message) from None
            finally:
                if body:
                    self._next_write_at = time.monotonic() + _WRITE_INTERVAL_SECONDS
            self._check_rate_limit(response)
        if response.ok:
            return response
        error_class = UnavailableError if response.status in (401, 408) or response.status >= 500 else RejectedError
        detail = response.body[:500].decode(errors="replace")
        raise error_class(f"GitHub returned {response.status} for {method} {urlsplit(url).path}: {detail}")

    def _check_rate_limit(self, response: EgressResponse) -> None:
        """Record when the next request is allowed. Raises RateLimitedError if a limit rejected this one."""
        now, retry_after = time.time(), response.get_header("retry-after") or ""
        reset = response.get_header("x-ratelimit-reset") or ""
        is_exhausted = response.get_header("x-ratelimit-remaining") == "0" and reset.isdecimal()
        if is_exhausted:
            self._next_request_at = int(reset)
        has_limit_signal = is_exhausted or retry_after or b"rate limit" in response.body[:1000]
        if not (response.status == 429 or (response.status == 403 and has_limit_signal)):
            self._rate_limit_count = 0
            return
        if retry_after.isdecimal():
            delay_seconds = int(retry_after)
        else:
            delay_seconds = 0 if is_exhausted else _SECONDARY_LIMIT_SECONDS << min(self._rate_limit_count, 6)
        self._rate_limit_count += 1
        # At least a second, because GitHub's clock can be behind this one.
        self._next_request_at = max(self._next_request_at, now + max(delay_seconds, 1))
        raise RateLimitedError(self._next_request_at)


def _parse_body(response: EgressResponse) -> Any:
    try:
        return orjson.loads(response.body)
    except orjson.JSONDecodeError:
        raise UnavailableError(f"The response from {response.url} is not JSON.") from None
