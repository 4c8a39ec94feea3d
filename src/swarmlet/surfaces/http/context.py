"""One HTTP request and its response, directly on ASGI.

A framework's middleware, request objects and dependency injection would use a third of a script run's latency
budget, and dispatch already validates the arguments.
"""

from collections.abc import Sequence
from typing import Any

import orjson
from starlette.types import Receive, Scope, Send

from swarmlet.core.context import CallContext, HttpRequest, Via
from swarmlet.core.errors import InvalidError, SwarmError, TooLargeError
from swarmlet.core.identity import ANONYMOUS
from swarmlet.core.json_long_strings import encode_large_value, has_long_list
from swarmlet.core.large_requests import run_in_thread
from swarmlet.core.services import Services

MAX_BODY_BYTES = 16 * 1024 * 1024

type Headers = Sequence[tuple[bytes, bytes]]

# `sandbox` gives the document an opaque origin, so it cannot use the dashboard's session.
_DOCUMENT_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class HttpContext:
    __slots__ = ("_headers", "receive", "scope", "send", "services")

    def __init__(self, services: Services, scope: Scope, receive: Receive, send: Send) -> None:
        self.services, self.scope, self.receive, self.send = services, scope, receive, send
        self._headers: dict[bytes, bytes] = dict(scope["headers"])

    def get_header(self, name: bytes) -> str | None:
        value = self._headers.get(name)
        return value.decode("latin-1") if value else None

    async def authenticate(self, via: Via, *, use_agent_header: bool = True) -> CallContext:
        scheme, _, token = (self.get_header(b"authorization") or "").partition(" ")
        caller = await self.services.authenticator.authenticate_token(
            token.strip() if scheme.lower() == "bearer" else None,
            self.get_header(b"x-agent-id") if use_agent_header else None,
        )
        task_id, traceparent = self.get_header(b"x-source-task-id"), self.get_header(b"traceparent")
        return CallContext(
            caller, via, self.services, task_id, wait_for_disconnect=self.wait_for_disconnect, traceparent=traceparent
        )

    async def create_anonymous_call(self) -> CallContext:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self._headers.items()}
        request = HttpRequest(headers, await self.read_body())
        return CallContext(
            ANONYMOUS, "rest", self.services, wait_for_disconnect=self.wait_for_disconnect, request=request
        )

    async def wait_for_disconnect(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def read_body(self) -> bytes:
        content_length = int(self._headers.get(b"content-length", 0))
        chunks, received_bytes = [], 0
        while max(content_length, received_bytes) <= MAX_BODY_BYTES:
            message = await self.receive()
            if message["type"] != "http.request":
                raise InvalidError("The connection closed before the request body was complete.")
            chunks.append(message["body"])
            received_bytes += len(message["body"])
            if not message["more_body"] and received_bytes <= MAX_BODY_BYTES:
                return b"".join(chunks)
        raise TooLargeError("The request body exceeds the limit of 16 MiB.")

    async def send_json(self, status: int, value: Any, headers: Headers = (), *, is_large: bool = False) -> None:
        if is_large:
            encode = encode_large_value if has_long_list(value) else orjson.dumps
            content = await run_in_thread(lambda: encode(value))
        else:
            content = orjson.dumps(value)
        await self._send_response(status, content, b"application/json", headers)

    async def send_document(self, status: int, text: str, media_type: str, extra_headers: dict[str, str]) -> None:
        headers = [(name.encode(), value.encode()) for name, value in (_DOCUMENT_HEADERS | extra_headers).items()]
        await self._send_response(status, text.encode(), f"{media_type}; charset=utf-8".encode(), headers)

    async def _send_response(self, status: int, content: bytes, content_type: bytes, headers: Headers) -> None:
        if status == 204:
            content = b""
        else:
            headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(content)), *headers]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": content})

    async def send_error(self, error: SwarmError) -> None:
        headers = [(b"www-authenticate", b"Bearer")] if error.status == 401 else []
        if "allow" in error.details:
            headers.append((b"allow", ", ".join(error.details["allow"]).encode()))
        await self.send_json(error.status, error.to_body(), headers)
