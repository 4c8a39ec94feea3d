"""Steps that wait without a process, and the journal that resolves them or suspends their run."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, select, update

from swarmlet.core import clock
from swarmlet.core.services import Services
from swarmlet.durable import service
from swarmlet.durable.step_resolvers import SELECT_DUE_ENTRIES, resolve_step
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.journal import Journal, JournalScope
from swarmlet.scripts.journal.models import Entry, EntryStatus
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

SHORT_WAIT_MS = 250
"""A run is not suspended for a wait of at most this length."""
MIN_ENTRIES_TO_RETAIN_PROCESS = 32
"""A run with this many entries may retain its process for one second per entry, to avoid a replay per result."""
_POLL_INTERVAL_MS = 1000
"""How often a run that retains its process checks whether to suspend."""
_MB_PER_RETAINED_PROCESS = 256

_entry = journal_entries.c
SELECT_NEXT_DUE_TIME = (
    select(_entry.due_at)
    .where(_entry.run_id == bindparam("run"), _entry.due_at.is_not(None))
    .order_by(_entry.due_at)
    .limit(1)
)
_SELECT_DUE_BATCH = SELECT_DUE_ENTRIES.with_only_columns(*_entry["key", "due_at", "task_id", "state"]).limit(100)
_UPDATE_ENTRY = update(journal_entries).where(
    _entry.run_id == bindparam("run"), _entry.scope == ROOT_SCOPE, _entry.key == bindparam("entry")
)


def mark_step_due(tx: Transaction, run: Row, entry: Row, **changes: Any) -> None:
    """Mark the waiting step `entry` as due now, and wake its run. The run's row must be locked."""
    now = clock.now_ms()
    tx.run(_UPDATE_ENTRY, run=run["id"], entry=entry["key"], due_at=min(entry["due_at"] or now, now), **changes)
    service.wake_run(tx, run)


class RetainedProcesses(set[str]):
    """The ids of runs that wait in their process. They use at most half of the queue's slots."""

    def __init__(self, services: Services) -> None:
        settings = services.settings
        self._max_count = min(settings.durable_concurrency // 2, settings.sandbox_memory_mb // _MB_PER_RETAINED_PROCESS)

    def try_retain(self, run_id: str) -> bool:
        if len(self) < self._max_count:
            self.add(run_id)
        return run_id in self


class SuspendableJournal(Journal):
    def __init__(self, services: Services, scope: JournalScope, rows: Sequence[Row]) -> None:
        super().__init__(services, scope, rows)
        self.can_suspend = True
        """False for a script that has no steps and one timeout for its whole run."""
        self.is_suspended = False
        self.timer_due: int | None = None
        """The due time of a suspended run's next timer, in epoch milliseconds."""
        self._last_progress = self.position, clock.now_ms()
        self._has_waits = any(row["status"] == "waiting" for row in rows)

    def record_pending(self, tx: Transaction, entry: Entry, status: EntryStatus, due_at: int | None = None) -> None:
        self._has_waits |= status == "waiting"
        super().record_pending(tx, entry, status, due_at)

    async def _wait_while_idle(self, timer_due: int | None, has_returned: bool) -> bool:
        if not self.can_suspend or (self._tasks and not self._has_waits):
            return await super()._wait_while_idle(timer_due, has_returned)
        if has_returned and not self._tasks:
            return False
        wait_due = await self.services.database.lookup(
            lambda tx: tx.scalar(SELECT_NEXT_DUE_TIME, run=self.scope.run_id)
        )
        now = clock.now_ms()
        due = min((time for time in (wait_due, timer_due) if time is not None), default=None)
        if wait_due is not None and wait_due == due and wait_due <= now:
            await self._resolve_due_steps(now if timer_due is None else min(now, timer_due))
        elif self._tasks or self._ready or (due and due - now <= SHORT_WAIT_MS) or self._should_retain_process(now):
            await self._wait_for_change(min(due or now + _POLL_INTERVAL_MS, now + _POLL_INTERVAL_MS), timer_due)
        else:
            self.is_suspended, self.timer_due = True, timer_due
        return not self.is_suspended

    def _should_retain_process(self, now: int) -> bool:
        if self._last_progress[0] != self.position:
            self._last_progress = self.position, now
        entry_count = len(self.entries)
        is_replay_costly = (
            entry_count >= MIN_ENTRIES_TO_RETAIN_PROCESS and now - self._last_progress[1] < entry_count * 1000
        )
        return is_replay_costly and self.services.retained_processes.try_retain(self.scope.run_id)

    async def _resolve_due_steps(self, deadline_ms: int) -> None:
        """Resolve the steps due by `deadline_ms` in due order, so that downtime cannot change the winner of a race."""
        services = self.services

        def resolve_steps(tx: Transaction) -> list[tuple[Entry, CallReply]]:
            self.scope.check_fencing(tx)
            resolved_steps = []
            for row in tx.all(_SELECT_DUE_BATCH, run=self.scope.run_id, by=deadline_ms):
                entry = self.entries[row["key"]]
                entry.task_id, entry.state = row["task_id"], row["state"] and services.cipher.decrypt(row["state"])
                reply = resolve_step(tx, services, entry)
                self.record_result(tx, entry, reply, at=row["due_at"])
                resolved_steps.append((entry, reply))
            return resolved_steps

        for entry, reply in await services.database.write(resolve_steps):
            self.deliver_result(entry, reply)
