"""Long polling: a call waits for an event until its timeout, the client's disconnect or the server's shutdown."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from pydantic import Field

from swarmlet.core.context import CallContext

MAX_WAIT_MS = 55_000
"""Clients and proxies commonly time out after 60 seconds."""
WaitMs = Annotated[int, Field(ge=0, le=MAX_WAIT_MS)]


class LongPoll:
    def __init__(self, event: asyncio.Event, timeout_ms: int) -> None:
        self._event = event
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + timeout_ms / 1000
        self.is_aborted = False
        """Whether the client has disconnected or the server is shutting down."""

    async def wait_for_event(self, *, timeout_seconds: float = float("inf")) -> bool:
        """Wait for the event, for at most `timeout_seconds`. Return false if the poll has expired or was aborted."""
        if not self.is_aborted:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(self._deadline, self._loop.time() + timeout_seconds)):
                    await self._event.wait()
        if self.is_aborted or self._loop.time() >= self._deadline:
            return False
        self._event.clear()
        return True

    async def abort_after(self, wait_for_abort: Callable[[], Awaitable[object]]) -> None:
        await wait_for_abort()
        self.is_aborted = True
        self._event.set()


@asynccontextmanager
async def start_long_poll(call: CallContext, event: asyncio.Event, timeout_ms: int) -> AsyncIterator[LongPoll]:
    poll = LongPoll(event, timeout_ms)
    # A script would take an early response for a timeout, so at shutdown its whole run is interrupted instead.
    abort_waiters = (None if call.caller.run_id else call.services.shutdown_event.wait, call.wait_for_disconnect)
    watchers = [
        asyncio.create_task(poll.abort_after(wait_for_abort)) for wait_for_abort in abort_waiters if wait_for_abort
    ]
    try:
        await asyncio.sleep(0)  # Lets the watchers detect a client that has already disconnected.
        yield poll
    finally:
        for watcher in watchers:
            watcher.cancel()
