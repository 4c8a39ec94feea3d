"""Races awaitables against each other."""

import asyncio
from collections.abc import Awaitable


async def wait_for_first[T](*awaitables: Awaitable[T]) -> T:
    """Return the first result, once the other `awaitables` are cancelled. On a tie, the earliest argument wins."""
    futures = [asyncio.ensure_future(future) for future in awaitables]
    try:
        done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        return next(future for future in futures if future in done).result()
    finally:
        for future in futures:
            future.cancel()
        await asyncio.wait(futures)
