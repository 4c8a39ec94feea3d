"""Calls to the server. `ctx` and the file functions make them here, and a `Transport` carries them."""

import asyncio
import itertools
import json
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Protocol

from swarmlet.sandbox.protocol import SEPARATOR, FromGuest
from swarmlet.sandbox.python.runtime import pipe
from swarmlet.sandbox.python.runtime.errors import create_error
from swarmlet.sandbox.python.runtime.failures import find_call_site
from swarmlet.sandbox.python.runtime.json_codec import encode_payload

type Converter = Callable[[Any], Any]

_sequence = itertools.count()


class Call(Coroutine[Any, Any, Any]):
    """A call that has already been submitted. Unlike a native coroutine, it may be awaited twice or never."""

    def __init__(self, method: str, payload: bytes, convert: Converter | None) -> None:
        self.method, self.payload, self._convert = method, payload, convert
        self.site = find_call_site()
        self._hash = next(_sequence)
        self.is_done = False
        self.error_message: str | None = None
        self.is_awaited = False
        self._reply = b""
        self._waiters: list[asyncio.Future[None]] = []
        self._generator: Generator[Any, Any, Any] | None = None

    def __hash__(self) -> int:
        """By creation order, so that a replay iterates a set of calls in the same order."""
        return self._hash

    def __repr__(self) -> str:
        return f"<coroutine {self.method}>"

    def resolve(self, reply: bytes, error_message: str | None) -> None:
        """Store the server's reply, and wake the tasks that await it."""
        self._reply, self.error_message, self.is_done, self.payload = reply, error_message, True, b""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def get_result(self) -> Any:
        """Return the converted reply of a call that is done. Raises SwarmError if the server rejected it."""
        self.is_awaited = True
        if self.error_message is not None:
            raise create_error(self.error_message)
        value = json.loads(self._reply)
        return self._convert(value) if self._convert else value

    def __await__(self) -> Generator[Any, Any, Any]:
        self.is_awaited = True
        if not self.is_done:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            yield from waiter
        return self.get_result()

    def _get_generator(self) -> Generator[Any, Any, Any]:
        self._generator = self._generator or self.__await__()
        return self._generator

    def send(self, value: Any) -> Any:
        return self._get_generator().send(value)

    def throw(self, *error: Any) -> Any:
        self.is_awaited = True
        return self._get_generator().throw(*error)

    def close(self) -> None:
        self._get_generator().close()


class Transport(Protocol):
    def submit(self, call: Call) -> None:
        """Send `call` without blocking, and `resolve` it when its reply arrives."""

    def wait_for_call(self, call: Call) -> None:
        """Block, without running other tasks, until `call` is done."""

    def sleep(self, seconds: float) -> None:
        """Block for `seconds` on the script's clock, without running other tasks."""


transport: Transport | None = None
"""The process's entry point sets this before it runs untrusted code."""


def start_call(method: str, arguments: Any, convert: Converter | None = None) -> Call:
    """Submit a call at once, so that a missing `await` loses no write. `convert` is applied to the reply."""
    assert transport
    call = Call(method, encode_payload(arguments, f"The argument of {method}"), convert)
    transport.submit(call)
    return call


def call_blocking(method: str, arguments: Any) -> Any:
    """Make a call from synchronous code, and return its reply. It is journaled like any other."""
    assert transport
    transport.wait_for_call(call := start_call(method, arguments))
    return call.get_result()


def call_unjournaled(method: str, arguments: Any) -> Any:
    """Make one of `protocol.BLOCKING_CALLS`, which the server handles before all other events."""
    payload = encode_payload(arguments, f"The argument of {method}")
    _, reply, error_message = parse_reply(pipe.exchange(FromGuest.BLOCKING_CALL, b"", method.encode(), payload))
    if error_message is not None:
        raise create_error(error_message)
    return json.loads(reply)


def parse_reply(frame: bytes) -> tuple[bytes, bytes, str | None]:
    """Return the call id, the JSON and the error message of a reply frame."""
    call_id, reply, *message = frame[1:].split(SEPARATOR, 2)
    return call_id, reply, message[0].decode() if message else None
