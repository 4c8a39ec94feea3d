"""Backdates the sample rows over the past day so that the charts have data. No operation can do this."""

import random
from collections.abc import Iterator
from itertools import accumulate

from sqlalchemy import bindparam, select, update

from swarmlet.core import clock
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.sessions.tables import session_costs
from swarmlet.swarm.tasks.tables import task_logs, tasks

_SPAN_MS = 23 * 3_600_000
_TASK_DURATION_MS = 200_000

_UPDATE_TASK = update(tasks).where(tasks.c.id == bindparam("row_id"))
_UPDATE_TASK_CHILDREN = [
    update(table).where(table.c.task_id == bindparam("row_id")) for table in (task_logs, session_costs)
]
_UPDATE_RUN = update(script_runs).where(script_runs.c.id == bindparam("row_id"))


def backdate_fixtures(tx: Transaction) -> None:
    for task, finished_ms in _assign_timestamps(tx.all(select(tasks.c.id, tasks.c.finished_at).order_by(tasks.c.seq))):
        created, ended = clock.format_epoch_ms(finished_ms - _TASK_DURATION_MS), clock.format_epoch_ms(finished_ms)
        tx.run(
            _UPDATE_TASK,
            row_id=task["id"],
            created_at=created,
            last_updated_at=ended,
            finished_at=task["finished_at"] and ended,
        )
        for statement in _UPDATE_TASK_CHILDREN:
            tx.run(statement, row_id=task["id"], created_at=ended)
    for run, finished_ms in _assign_timestamps(
        tx.all(select(script_runs.c.id, script_runs.c.duration_ms).order_by(script_runs.c.seq))
    ):
        tx.run(
            _UPDATE_RUN,
            row_id=run["id"],
            started_at=clock.format_epoch_ms(finished_ms - run["duration_ms"]),
            finished_at=clock.format_epoch_ms(finished_ms),
        )


def _assign_timestamps(rows: list[Row]) -> Iterator[tuple[Row, int]]:
    """Pair each row with a time in milliseconds. The times increase by exponentially distributed gaps."""
    rng, start = random.Random(len(rows)), clock.now_ms() - _SPAN_MS
    cumulative_gaps = list(accumulate(rng.expovariate(1) for _ in rows))
    return (
        (row, start + round(_SPAN_MS * end / cumulative_gaps[-1]))
        for row, end in zip(rows, cumulative_gaps, strict=True)
    )
