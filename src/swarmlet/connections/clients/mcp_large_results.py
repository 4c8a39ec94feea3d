"""Removes large tool results from an MCP server's responses, because the SDK would parse them on the event loop."""

from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

import httpx2
import orjson
from mcp.types import INTERNAL_ERROR

from swarmlet.core import json_codec
from swarmlet.core.chunked_copy import iter_slices, join_bytes
from swarmlet.core.errors import InvalidError
from swarmlet.core.json_long_strings import encode_large_value
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES, mark_request_size, run_in_thread

_REFERENCE_KEY = "swarmlet/largeResult"
_PAYLOAD_KEYS = ("content", "structuredContent")
_DATA_PREFIX = b"data:"


class LargeResults:
    """Holds one session's large payloads. The SDK receives a reference in `_meta` instead of each payload."""

    def __init__(self) -> None:
        self._payloads: dict[str, dict[str, bytes]] = {}

    def wrap_response(self, response: httpx2.Response) -> httpx2.Response:
        headers = [(name, value) for name, value in response.headers.multi_items() if name != "content-length"]
        stream = _ReducedBody(response, self)
        return httpx2.Response(response.status_code, headers=headers, stream=stream, extensions=response.extensions)

    def pop_payload(self, meta: dict[str, Any] | None) -> dict[str, orjson.Fragment]:
        """Return the fields that were removed from the result whose `_meta` is `meta`."""
        if not (payload := self._payloads.pop(str((meta or {}).get(_REFERENCE_KEY)), None)):
            return {}
        mark_request_size(sum(map(len, payload.values())))
        return {key: orjson.Fragment(encoded) for key, encoded in payload.items()}

    def clear(self) -> None:
        """Drop the payloads of cancelled calls."""
        self._payloads.clear()

    def reduce_message(self, encoded: bytes) -> bytes:
        """Return the JSON-RPC message without its payload. Anything but a tool result is returned unchanged."""
        try:
            message = json_codec.parse_json(encoded, framing=2, long_integers_as_text=True)
        except InvalidError as error:
            if error.code != "too_many_values":
                return encoded
            reason = f"The response has more than the limit of {json_codec.MAX_VALUE_COUNT:,} JSON values and keys"
            return orjson.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": INTERNAL_ERROR, "message": reason}})
        match message:
            case {"result": {"content": list()} as result}:
                reference = str(uuid4())
                self._payloads[reference] = {
                    key: encode_large_value(result.pop(key)) for key in _PAYLOAD_KEYS if key in result
                }
                return orjson.dumps(
                    message | {"result": result | {"content": [], "_meta": {_REFERENCE_KEY: reference}}}
                )
        return encoded


class _ReducedBody(httpx2.AsyncByteStream):
    """The egress yields a JSON body as one chunk, and an event stream as chunks of whole lines."""

    def __init__(self, response: httpx2.Response, results: LargeResults) -> None:
        self._response, self._results = response, results

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            yield await self._reduce_in_thread(chunk) if len(chunk) > LARGE_PAYLOAD_BYTES else chunk

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _reduce_in_thread(self, chunk: bytes) -> bytes:
        if self._response.headers.get("content-type", "").startswith("text/event-stream"):
            return await run_in_thread(lambda: b"".join(map(self._reduce_line, chunk.splitlines(keepends=True))))
        return await run_in_thread(lambda: self._results.reduce_message(chunk))

    def _reduce_line(self, line: bytes) -> bytes:
        if len(line) <= LARGE_PAYLOAD_BYTES or not line.startswith(_DATA_PREFIX):
            return line
        # `rstrip` would copy the line, which contains CR and LF only in its terminator.
        end = len(line) - sum(map(line[-2:].count, b"\r\n"))
        message = self._results.reduce_message(join_bytes(iter_slices(line, len(_DATA_PREFIX), end)))
        return b"".join((_DATA_PREFIX, message, line[end:]))
