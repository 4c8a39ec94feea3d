"""`ctx.stdlib.retry`. It uses the script's clock and random seed, so a replay waits for the same delays."""

import asyncio
import inspect
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

_TRANSIENT_STATUSES = (429, 502, 503, 504)


async def retry(
    function: Callable[[], Any],
    *,
    retries: int = 3,
    minDelayMs: float = 200,  # noqa: N803 - as in TypeScript
    maxDelayMs: float = 5000,  # noqa: N803
    budgetMs: float = 30_000,  # noqa: N803
    retryOn: Callable[[Any, int], Any] | None = None,  # noqa: N803
) -> Any:
    if not callable(function):
        raise TypeError("ctx.stdlib.retry takes a function, as in retry(lambda: ctx.stdlib.fetch(url)).")
    limits = {"retries": retries, "minDelayMs": minDelayMs, "maxDelayMs": maxDelayMs, "budgetMs": budgetMs}
    for name, value in limits.items():
        if not (isinstance(value, int | float) and value >= 0):
            raise TypeError(f"ctx.stdlib.retry: `{name}` must be a non-negative number, not {value!r}.")
    deadline, attempt, backoff_ms = time.time() + budgetMs / 1000, 1, minDelayMs
    while True:
        try:
            outcome, has_raised = await _await_if_needed(function()), False
        except Exception as error:
            outcome, has_raised = error, True
        if attempt > retries:
            break
        if not (await _await_if_needed(retryOn(outcome, attempt)) if retryOn else has_raised or _is_transient(outcome)):
            break
        backoff_ms = min(backoff_ms, maxDelayMs)
        retry_after_ms = _read_retry_after_ms(outcome)
        delay_ms = backoff_ms * random.uniform(0.5, 1) if retry_after_ms is None else min(retry_after_ms, maxDelayMs)
        if time.time() + delay_ms / 1000 > deadline:
            break
        await asyncio.sleep(delay_ms / 1000)
        attempt, backoff_ms = attempt + 1, 2 * backoff_ms
    if has_raised:
        raise outcome
    return outcome


async def _await_if_needed(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _get_field(outcome: Any, name: str) -> Any:
    return outcome.get(name) if isinstance(outcome, Mapping) else getattr(outcome, name, None)


def _is_transient(result: Any) -> bool:
    has_failed = _get_field(result, "ok") is False or _get_field(result, "success") is False
    return has_failed and _get_field(result, "status") in _TRANSIENT_STATUSES


def _read_retry_after_ms(outcome: Any) -> float | None:
    """Return the delay of a response's `Retry-After` header, which has seconds or a date."""
    from email.utils import parsedate_to_datetime

    header = str(_get_field(_get_field(outcome, "headers"), "retry-after")).strip()
    if header.isdecimal():
        return float(header) * 1000
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0) * 1000
    return None
