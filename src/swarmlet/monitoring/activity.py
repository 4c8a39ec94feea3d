"""Hourly and daily totals of finished tasks, finished runs and session costs."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Literal, get_args

from pydantic import Field
from sqlalchemy import Text, bindparam, case, func, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Access, operation
from swarmlet.core.services import Services
from swarmlet.durable.tables import durable_runs
from swarmlet.scripts.models import RunStatus
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.swarm.sessions.tables import session_costs
from swarmlet.swarm.tasks.tables import tasks

_HOUR_MS = 3_600_000
_LENGTH_AND_COUNT = {"hour": (_HOUR_MS, 24), "day": (24 * _HOUR_MS, 14)}
_CACHE_RETENTION_MS = 15 * 24 * _HOUR_MS
_MAX_COMMIT_DELAY_MS = 60_000
"""The maximum delay between a timestamp that a transaction writes and its commit."""

_start, _end, _run = bindparam("start", type_=Text), bindparam("end", type_=Text), script_runs.c
# One `FILTER` for each status reads a range once and without a sort, which is four times as fast as `GROUP BY`.
_TASKS = select(
    *(func.count().filter(tasks.c.status == status).label(status) for status in ("completed", "failed", "cancelled"))
).where(tasks.c.finished_at >= _start, tasks.c.finished_at < _end)
_cost = session_costs.c
_COSTS = select(
    func.coalesce(func.sum(_cost.total_cost_usd), 0).label("cost_usd"),
    func.count().filter(_cost.total_cost_usd.is_(None)).label("unpriced_count"),
    func.count().filter(_cost.is_running).label("running_session_count"),
).where(_cost.created_at >= _start, _cost.created_at < _end)
_RUNS = select(*(func.count().filter(_run.status == status).label(status) for status in get_args(RunStatus)))
_DURABLE_RUNS = _RUNS.where(
    _run.id == durable_runs.c.id, durable_runs.c.ended_at >= _start, durable_runs.c.ended_at < _end
)
_INLINE_RUNS = _RUNS.where(_run.kind == "inline", _run.seq >= bindparam("first"), _run.seq < bindparam("beyond"))
_NEWEST_RUN = select(func.max(_run.seq).label("seq"))
_stored_at = case((_run.kind == "inline", _run.finished_at), else_=_run.started_at).label("at")
_NEXT_STORED = select(_stored_at).where(_run.seq >= bindparam("first")).order_by(_run.seq).limit(1)


class Period(Result):
    start: str
    tasks: dict[str, int]
    """The number of tasks that ended as `completed`, `failed` and `cancelled`."""
    runs: dict[str, int]
    """The number of runs that ended, by status."""
    cost_usd: float
    unpriced_count: int
    """The number of sessions whose cost is unknown, and so not in `costUsd`."""
    running_session_count: int = Field(default=0, exclude=True)
    """A period with such a session is not cached, because its cost can still grow."""


class PeriodCache(dict[tuple[int, int], Period]):
    """The totals of past periods, keyed by `(length_ms, start_ms)`. Each server computes a period once."""


class ActivityArguments(Arguments):
    by: Literal["hour", "day"] = "hour"
    """The last 24 hours or the last 14 days, in UTC."""


class Activity(Result):
    periods: list[Period]
    """Oldest first. The last period is the current one."""


@operation("GET /api/activity", name="get_activity", topic="monitoring", access=Access.READ, role=Role.LEAD)
async def get_activity(call: CallContext, args: ActivityArguments) -> Activity:
    """Count the tasks and runs that ended in each period, and sum the session costs."""
    (length_ms, period_count), now = _LENGTH_AND_COUNT[args.by], clock.now_ms()
    current_start = now // length_ms * length_ms
    past_keys = [(length_ms, current_start - offset * length_ms) for offset in range(period_count - 1, 0, -1)]
    # The current day is summed from its hours, so only the current hour is recomputed on each call.
    current_keys = [(_HOUR_MS, start) for start in range(current_start, now + 1, _HOUR_MS)]
    periods = await _load_periods(call.services, [*past_keys, *current_keys], now)
    return Activity(periods=[*periods[: len(past_keys)], _sum_periods(periods[len(past_keys) :])])


async def _load_periods(services: Services, keys: list[tuple[int, int]], now: int) -> list[Period]:
    period_cache = services.settled_periods
    periods = {key: period_cache[key] for key in keys if key in period_cache}

    def count_missing_periods(tx: Transaction) -> dict[tuple[int, int], Period]:
        find_first_run = cache(partial(_find_first_run_since, tx))
        return {key: _count_period(tx, find_first_run, *key) for key in keys if key not in periods}

    periods |= await services.database.read(count_missing_periods)
    period_cache.update(
        {
            key: period
            for key, period in periods.items()
            if sum(key) + _MAX_COMMIT_DELAY_MS < now and not period.running_session_count
        }
    )
    for expired_key in [key for key in period_cache if key[1] < now - _CACHE_RETENTION_MS]:
        del period_cache[expired_key]
    return [periods[key] for key in keys]


def _sum_periods(periods: list[Period]) -> Period:
    task_counts, run_counts = Counter[str](), Counter[str]()
    for period in periods:
        task_counts.update(period.tasks)
        run_counts.update(period.runs)
    return Period(
        start=periods[0].start,
        tasks=task_counts,
        runs=run_counts,
        cost_usd=sum(period.cost_usd for period in periods),
        unpriced_count=sum(period.unpriced_count for period in periods),
    )


def _count_period(tx: Transaction, find_first_run: Callable[[str], int], length_ms: int, start_ms: int) -> Period:
    start, end = clock.format_epoch_ms(start_ms), clock.format_epoch_ms(start_ms + length_ms)
    inline_run_counts = tx.one(_INLINE_RUNS, first=find_first_run(start), beyond=find_first_run(end))
    durable_run_counts = tx.one(_DURABLE_RUNS, start=start, end=end)
    return Period(
        start=start,
        tasks=tx.one(_TASKS, start=start, end=end),
        runs=Counter(inline_run_counts) + Counter(durable_run_counts),
        **tx.one(_COSTS, start=start, end=end),
    )


def _find_first_run_since(tx: Transaction, timestamp: str) -> int:
    """Return the `seq` of the first run stored at or after `timestamp`.

    An inline run is stored when it ends, so a binary search over `seq` replaces an index on the time.
    """
    sequence_numbers = range((tx.scalar(_NEWEST_RUN) or 0) + 1)
    return bisect_left(sequence_numbers, timestamp, key=lambda first: tx.scalar(_NEXT_STORED, first=first) or timestamp)
