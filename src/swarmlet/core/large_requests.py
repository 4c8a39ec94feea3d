"""Moves work on large payloads to threads. Small payloads stay on the event loop, where they cost less.

A thread releases the GIL between C calls, so the event loop waits for at most one such call.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

from swarmlet.storage.large_payloads import LARGE_PAYLOAD_BYTES as LARGE_PAYLOAD_BYTES
from swarmlet.storage.large_payloads import has_large_writes

request_bytes: ContextVar[int] = ContextVar("request_bytes", default=0)
"""The value that the current task last passed to `mark_request_size`."""

# Not the loop's default executor, where name resolution and process reaping would queue behind this work.
_THREADS = ThreadPoolExecutor(4, "large-payload")


def mark_request_size(byte_count: int) -> bool:
    """Record for the current task the size of the payload that it handles, and return whether that is large."""
    request_bytes.set(byte_count)
    if (is_large := byte_count > LARGE_PAYLOAD_BYTES) != has_large_writes.get():
        has_large_writes.set(is_large)
    return is_large


is_large_request: Callable[[], bool] = has_large_writes.get


async def run_in_thread[T](work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, work)


async def run_request_work[T](work: Callable[[], T]) -> T:
    """Run `work` in a thread if the current request is large, and directly otherwise."""
    return await run_in_thread(work) if is_large_request() else work()
