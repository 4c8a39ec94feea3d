"""The worker's API client. It retries while the server is unavailable, so a worker survives a server restart."""

import asyncio
import logging
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx2

from swarmlet.client.requests import (
    RefusedError,
    Request,
    build_headers,
    build_request,
    omit_none_values,
    parse_response,
)
from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.worker.models import WorkerError

type Json = dict[str, Any]

MAX_WAIT_SECONDS = 55
_RETRYABLE_STATUSES = (429, 502, 503, 504, 507)
_MAX_RETRY_DELAY_SECONDS = 5
_GUARD_RETRY_DELAYS_SECONDS = (0.5, 2)

logger = logging.getLogger(__name__)


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self.failed_attempts = 0
        """The number of requests that failed because the server was unavailable."""
        self._is_unavailable = False
        self._http = httpx2.AsyncClient(
            base_url=url,
            headers=build_headers(token) | {"User-Agent": "swarmlet-worker"},
            timeout=httpx2.Timeout(MAX_WAIT_SECONDS + 15, connect=10),
            trust_env=False,
        )

    async def call(self, method_name: str, /, **arguments: Any) -> Json:
        """A call that a failed guard rejected had no effect, so it is retried, in case the failure was transient."""
        request = build_request(method_name, omit_none_values(arguments))
        for delay_seconds in _GUARD_RETRY_DELAYS_SECONDS:
            try:
                return await self._send_request(request)
            except RefusedError as error:
                if error.code != "guard_failed":
                    raise
            await asyncio.sleep(delay_seconds)
        return await self._send_request(request)

    async def download_file(self, path: str, query: dict[str, str], output_file: Path) -> None:
        """Stream the body of a GET request to `output_file`. A response with status 204 does not create the file."""
        await self._send_request(Request("GET", f"{path}?{urlencode(query)}", None), output_file)

    async def _send_request(self, request: Request, output_file: Path | None = None) -> Json:
        retry_index = 0
        while (response := await self._attempt_request(request, output_file)) is None:
            await asyncio.sleep(compute_backoff_delay(retry_index, 0.05, _MAX_RETRY_DELAY_SECONDS, jitter=True))
            retry_index += 1
        if output_file and response.is_success:
            return {}
        content_type = response.headers.get("content-type")
        try:
            return parse_response(self.url, response.status_code, content_type, response.content) or {}
        except RefusedError as error:
            if error.status == 401 and "code" in error.body:
                raise WorkerError(error.message) from None
            raise

    async def try_call(self, method_name: str, /, **arguments: Any) -> Json:
        """Like `call`, for an optional request: log an error response and return an empty dict."""
        try:
            return await self.call(method_name, **arguments)
        except RefusedError as error:
            logger.warning("%s failed: %s", method_name, error)
            return {}

    async def _attempt_request(self, request: Request, output_file: Path | None) -> httpx2.Response | None:
        try:
            async with self._http.stream(request.method, request.target, content=request.content) as response:
                if output_file and response.status_code == httpx2.codes.OK:
                    with output_file.open("wb") as output:
                        async for chunk in response.aiter_bytes():
                            output.write(chunk)
                else:
                    await response.aread()
        except httpx2.TransportError as error:
            cause = str(error) or type(error).__name__
        else:
            if response.status_code not in _RETRYABLE_STATUSES:
                if self._is_unavailable:
                    logger.info("The server is available again.")
                self._is_unavailable = False
                return response
            cause = response.reason_phrase
        if not self._is_unavailable:
            logger.warning("Waiting for the server at %s: %s", self.url, cause)
        self._is_unavailable = True
        self.failed_attempts += 1
        return None

    async def aclose(self) -> None:
        await self._http.aclose()
