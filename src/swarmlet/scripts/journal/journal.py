"""The journal of one attempt of a durable run: matches calls to entries and orders their results.

A result gets its `position` when it is recorded, and results are delivered by position. A replay therefore receives
them in the order of the first attempt, with the same clock times.
"""

import asyncio
import heapq
import itertools
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Text, bindparam, null, select, type_coerce

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError, TooLargeError
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply, ReplayEvent
from swarmlet.sandbox.protocol import MAX_CALLS_IN_FLIGHT
from swarmlet.scripts.journal.models import UPSERT_ENTRY, Entry, EntryStatus
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.journal.write_buffer import JournalWriteBuffer
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row

MAX_EVENTS = 100_000
MAX_JOURNAL_BYTES = 256 << 20
_MAX_LABEL_REPEATS = 100

_entry = journal_entries.c
_ENTRIES = select(
    *(column for column in _entry if column.name not in ("config", "result")),
    null().label("config"),
    type_coerce(_entry.result, Text).label("result"),
).where(_entry.run_id == bindparam("run"), _entry.scope == bindparam("in_scope"))

CallExecutor = Callable[[Entry], Awaitable[None]]


class JournalLimitError(TooLargeError):
    default_code = "aborted_limit"


@dataclass(slots=True)
class JournalScope:
    """Identifies a journal, with its run's pinned seed and start time."""

    run_id: str
    seed: str
    started_at: int
    check_fencing: TransactionFunction[None]
    """Called first in every transaction. Locks out other writers, and raises if this attempt was superseded."""
    name: str = ROOT_SCOPE
    optional_through: int = 0
    """Entries up to this position predate a change of source, so the replay may omit their calls."""
    stops_at_unmatched: bool = False
    """Whether a new write halts the run while an earlier write of the same type is unmatched."""

    def read_entries(self, tx: Transaction) -> list[Row]:
        return tx.all(_ENTRIES, run=self.run_id, in_scope=self.name)


class Journal:
    def __init__(
        self, services: Services, scope: JournalScope, rows: Sequence[Row], parent: Journal | None = None
    ) -> None:
        self.services, self.scope = services, scope
        self.entries = {row["key"]: Entry.from_row(row, services.cipher) for row in rows}
        self.halt_error: Exception | None = None
        """The error that halted this attempt."""
        self.changed = asyncio.Event()
        self.write_buffer: JournalWriteBuffer = (
            parent.write_buffer if parent else JournalWriteBuffer(services.database, scope.check_fencing, self.halt_run)
        )
        entries = self.entries.values()
        self._by_masked_fingerprint = {entry.masked_fingerprint: entry for entry in entries if entry.masked_fingerprint}
        self._unmatched_writes: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries if scope.stops_at_unmatched else ():
            is_recorded_write = entry.has_written and entry.position and entry.position <= scope.optional_through
            if is_recorded_write or (entry.status == "cancelled" and entry.is_interrupted):
                self._unmatched_writes[entry.type].append(entry)
        self._numbers = itertools.count(max((entry.number for entry in entries), default=0) + 1)
        self.position = max([scope.optional_through, *(entry.position or 0 for entry in entries)])
        self._clock = max([scope.started_at, *(entry.completed_at for entry in entries)])
        """No result is recorded before this time."""
        self._last_event_at = scope.started_at
        self._ready: list[tuple[int, int, Entry, object]] = []
        """A heap of the requested results, ordered by position."""
        self._lock = threading.Lock()
        """On PostgreSQL, transactions run in threads."""
        self._deferred_calls: list[tuple[Entry, CallExecutor]] | None = []
        """New calls are deferred until the replay has ended without diverging. None afterwards."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._call_slots = asyncio.Semaphore(MAX_CALLS_IN_FLIGHT)
        self._event_count = self._result_bytes = 0

    def submit_call(self, call: object, requested: Entry, execute: CallExecutor) -> None:
        """Match `requested` to an entry, and run `execute` if that has no reply. The reply's event carries `call`."""
        entry = self.entries.get(requested.key)
        if entry is None and requested.label is None:
            entry = self._by_masked_fingerprint.get(requested.masked_fingerprint or "")
        if entry is None or entry.status == "cancelled":
            if entry:  # With another config, an interrupted script is resumed like a failed one.
                requested.state = entry.state if entry.matches_entry(requested) else entry.build_resume_state()
            requested.is_new = entry is None
            requested.number = next(self._numbers)
            entry = self.entries[requested.key] = requested
        elif not entry.matches_entry(requested):
            self.reject_call(
                call, f'The label "{requested.label}" is already used in this run, by a step with another `config`.'
            )
            return
        elif len(entry.callers) >= _MAX_LABEL_REPEATS:
            self.reject_call(
                call,
                f'The label "{requested.label}" is used over {_MAX_LABEL_REPEATS} times. Include the loop index in it.',
            )
            return
        entry.config = requested.config
        with self._lock:
            entry.callers.append(call)
            if entry.position:
                self._enqueue_result(entry, call)
        if len(entry.callers) > 1 or entry.reply or entry.status == "waiting":
            return
        if self._deferred_calls is None or entry.position:
            self._start_call(entry, execute)
        else:
            self._deferred_calls.append((entry, execute))

    def require_no_unmatched_write(self, write: Entry) -> None:
        """Raise if `write` may be a write from before the resume with other arguments."""
        unmatched = self._unmatched_writes[write.type]
        while unmatched and self.entries[unmatched[-1].key].callers:  # A call replaces its cancelled entry.
            unmatched.pop()
        if unmatched and write.is_new:
            raise ConflictError(
                f"A call of {write.type} matches no earlier write, while an earlier {write.type} is unmatched. "
                "It may be the same write with different arguments, so it was not made. If it is a new write, "
                'resume with `onUnmatched: "continue"`.',
                code="write_unmatched",
                write=write.type,
                earlierWrite=write.type,
            )

    def reject_call(self, call: object, message: str) -> None:
        """Reject `call` with `message`, without an entry. A replay produces the same rejection."""
        with self._lock:
            self._enqueue_result(
                Entry("", "", None, "", None, None, position=0, reply=CallReply(error_message=message)), call
            )

    def record_pending(self, tx: Transaction, entry: Entry, status: EntryStatus, due_at: int | None = None) -> None:
        """Record an unfinished call, with its `state`."""
        self.scope.check_fencing(tx)
        if not entry.position:  # Otherwise it has already completed.
            self._store_row(tx, self._build_pending_row(entry, status) | {"due_at": due_at})

    def buffer_start(self, entry: Entry) -> None:
        """Like `record_pending` with the status `running`, in the write buffer."""
        write = partial(self._store_row, row=self._build_pending_row(entry, "running"))
        self.write_buffer.add_write(entry, write, is_visible=True)

    def _build_pending_row(self, entry: Entry, status: EntryStatus) -> Row:
        entry.status = status
        return entry.build_row(entry.state and self.services.cipher.encrypt(entry.state))

    def record_result(
        self, tx: Transaction, entry: Entry, reply: CallReply | None, *, is_secret: bool = False, at: int = 0
    ) -> None:
        """Record `reply`, to be delivered after the commit. If `reply` is None, a replay executes the call again."""
        self.scope.check_fencing(tx)
        self._store_row(tx, self._complete_entry(entry, reply, is_secret, at))

    def buffer_result(self, entry: Entry, reply: CallReply, *, is_secret: bool = False) -> None:
        """Like `record_result`, in the write buffer."""
        row = self._complete_entry(entry, reply, is_secret, 0)
        self.write_buffer.add_write(entry, partial(self._store_row, row=row))

    async def flush_buffer(self) -> None:
        await self.write_buffer.flush_writes()

    def _complete_entry(self, entry: Entry, reply: CallReply | None, is_secret: bool, at: int) -> Row:
        entry.status = "failed" if reply and (reply.error_message or reply.unread_error_message) else "completed"
        with self._lock:
            entry.position = self.position = self.position + 1
            entry.completed_at = self._clock = max(self._clock, at or clock.now_ms())
            for call in entry.callers:
                self._enqueue_result(entry, call)
        cipher, state = self.services.cipher, entry.completed_state
        if entry.status == "failed":
            state = cipher.encrypt(entry.resume_state) if entry.resume_state else None
        return entry.build_row(state, reply, cipher if is_secret else None)

    def deliver_result(self, entry: Entry, reply: CallReply) -> None:
        entry.reply = reply
        self.changed.set()

    def halt_run(self, reason: Exception) -> None:
        self.halt_error = self.halt_error or reason
        self.changed.set()

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        try:
            while not self.halt_error:
                self.changed.clear()
                if event := self._pop_due_event(timer_due):
                    return self._count_event(event)
                if self._deferred_calls is not None and not self._ready:
                    self._end_replay(self._deferred_calls)
                elif not await self._wait_while_idle(timer_due, returned):
                    break
        except Exception as error:
            self.halt_run(error)
        return None

    def spawn_task(self, coroutine: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Start a task that is cancelled when this attempt ends. An exception in the task halts the attempt."""

        def handle_task_done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self.changed.set()
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.halt_run(error)

        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(handle_task_done)
        return task

    async def close(self) -> None:
        """Cancel the calls in flight. The run's own journal also flushes the write buffer."""
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        if self.scope.name == ROOT_SCOPE:
            with suppress(Exception):  # The failed flush has already halted this attempt.
                await self.flush_buffer()

    async def _wait_while_idle(self, timer_due: int | None, returned: bool) -> bool:
        """Wait for a result or for `timer_due`. Return False to stop the run."""
        await self._wait_for_change(timer_due, timer_due)
        return True

    async def _wait_for_change(self, deadline_ms: int | None, timer_due: int | None) -> None:
        if timer_due is not None and self._clock < timer_due <= clock.now_ms():
            with self._lock:
                self._clock = max(self._clock, timer_due)
            return
        if deadline_ms is None:
            await self.changed.wait()
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(max(deadline_ms - clock.now_ms(), 1) / 1000):
                await self.changed.wait()

    def _pop_due_event(self, timer_due: int | None) -> ReplayEvent | None:
        """Return the next event, if it is ready. A timer precedes the results completed at or after `timer_due`."""
        with self._lock:
            ready = self._ready
            # Drop the stale positions that rolled-back transactions left in the heap.
            while ready and ready[0][0] != ready[0][2].position:
                heapq.heappop(ready)
            if ready and (timer_due is None or ready[0][2].completed_at < timer_due):
                if ready[0][2].reply is None:
                    return None
                _, _, entry, call = heapq.heappop(ready)
                return ReplayEvent(max(self._last_event_at, entry.completed_at), call, entry.reply)
            return ReplayEvent(timer_due) if timer_due is not None and timer_due <= self._clock else None

    def _count_event(self, event: ReplayEvent) -> ReplayEvent:
        self._last_event_at = event.timestamp_ms
        self._event_count += 1
        self._result_bytes += len(event.reply.value) if event.reply else 0
        if self._event_count > MAX_EVENTS:
            raise JournalLimitError(f"The run exceeded its limit of {MAX_EVENTS:,} steps, calls and timers.")
        if self._result_bytes > MAX_JOURNAL_BYTES:
            raise JournalLimitError(
                f"The results in the run's journal exceeded their limit of {MAX_JOURNAL_BYTES >> 20} MiB."
            )
        return event

    def _end_replay(self, deferred_calls: list[tuple[Entry, CallExecutor]]) -> None:
        for entry in self.entries.values():
            if (entry.position or 0) > self.scope.optional_through and not entry.callers:
                description = f'the step "{entry.label}"' if entry.label else f"a call of {entry.type}"
                raise ConflictError(
                    f"On replay the script omitted {description} or changed its arguments, so it was stopped before it "
                    "could repeat a write. A config value that it reads may have changed. Restore it and resume the "
                    "run; a resume stops before any write that may be a repeat.",
                    code="replay_diverged",
                )
        self._deferred_calls = None
        for entry, execute in deferred_calls:
            self._start_call(entry, execute)

    def _start_call(self, entry: Entry, execute: CallExecutor) -> None:
        async def execute_in_slot() -> None:
            async with self._call_slots:
                if not self.halt_error:
                    await execute(entry)

        self.spawn_task(execute_in_slot())

    def _enqueue_result(self, entry: Entry, call: object) -> None:
        heapq.heappush(self._ready, (entry.position or 0, next(self._numbers), entry, call))

    def _store_row(self, tx: Transaction, row: Row) -> None:
        tx.run(UPSERT_ENTRY, run_id=self.scope.run_id, scope=self.scope.name, **row)
