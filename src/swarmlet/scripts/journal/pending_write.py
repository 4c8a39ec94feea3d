"""Stores the journal entry of one write of an ordinary run."""

import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import orjson

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.models import Result
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.clock_readings import ClockTracker, ReadingChunks
from swarmlet.scripts.journal.models import (
    UPSERT_ENTRY,
    Entry,
    EntryStatus,
    fingerprint_arguments,
    is_config_operation,
    limit_argument_size,
)
from swarmlet.scripts.journal.open_runs import RunOrphanedError
from swarmlet.scripts.journal.repository import ResumeRecord
from swarmlet.scripts.journal.summary import EffectSummary, truncate_arguments
from swarmlet.scripts.journal.tables import ROOT_SCOPE
from swarmlet.storage.database import DeferredCommit, Transaction


@dataclass
class WriteLogContext:
    """The persistence state that all writes of one `WriteLog` share."""

    services: Services
    run: RunRecord
    record: ResumeRecord
    is_persisted: bool = False
    """Whether the `effect_records` and `open_runs` rows are known to be committed."""
    deferred_commit: DeferredCommit = field(default_factory=DeferredCommit)
    clocks: ClockTracker = field(default_factory=ClockTracker)
    lock: threading.Lock = field(default_factory=threading.Lock)
    """On PostgreSQL, transactions run in threads."""

    def open_run(self, tx: Transaction) -> None:
        """Store the run's record, or check that the run is still open. Call it before storing each entry."""
        self.deferred_commit.raise_if_failed()
        if self.is_persisted:
            self.services.open_runs.require_open(tx, self.run.id)
        elif not self.services.open_runs.is_open(tx, self.run.id):
            self.record.store_row(tx)
            self.services.open_runs.open_run(tx, self.run)

    def close_run(self, tx: Transaction) -> None:
        if not self.services.open_runs.close_run(tx, self.run.id) and self.is_persisted:
            raise RunOrphanedError(self.run.id)
        if self.record.readings:
            self.record.store_row(tx)

    def raise_interrupted_error(self) -> NoReturn:
        self.services.open_runs.schedule_close(self.run.id)
        raise RunOrphanedError(self.run.id)


class PendingWrite:
    """One write of an ordinary run, and its call's commit callback.

    A database write commits together with its journal entry. For an external write, the entry is committed first.
    """

    is_recorded = is_abandoned = False
    is_sent = False
    """Whether the write may have been sent to an external service."""
    readings: ReadingChunks | None = None
    redo_state: Any = None
    """The argument for the operation's `RedoHandler`."""
    entry_commit: DeferredCommit
    """The run's commit when the entry was stored. A concurrent call may move the run on to a later commit."""

    def __init__(self, context: WriteLogContext, scope: str, operation: Operation, arguments: Any) -> None:
        self.context, self.operation = context, operation
        call_type, redactor = operation.runtime or next(iter(operation.sdk)), context.services.redactor
        fingerprint, masked_fingerprint, redacted = fingerprint_arguments(call_type, arguments, redactor)
        parsed = None if masked_fingerprint else arguments
        if is_config_operation(operation) and isinstance(arguments, dict):
            names = {name: arguments[name] for name in ("key", "scope") if name in arguments}
            redacted, parsed = redactor.redact_json(orjson.dumps(names)), None
        self.entry = Entry("", call_type, None, fingerprint, masked_fingerprint, limit_argument_size(redacted))
        self.summary = EffectSummary(call_type, truncate_arguments(redacted, parsed), "unknown", scope)

    def __call__(self, tx: Transaction, result: Result) -> None:
        self.store_response(tx, OperationResponse.from_result(self.operation, result))

    def store_response(self, tx: Transaction, response: OperationResponse) -> None:
        if response.outcome != "done":
            return
        context, operation = self.context, self.operation
        with context.lock:
            # The transaction can outlive its cancelled call, after the run has reported this write as failed.
            if self.is_abandoned:
                raise ConflictError("The run has ended.")
            self.is_recorded, self.summary.status = True, "done"
        body = response.error.details if response.error else response.body
        value = orjson.dumps({"status": response.status, "message": response.message, "body": body})
        if not operation.returns_secrets:
            value = context.services.redactor.redact_json(value)
        is_secret = bool(operation.returns_secrets) or is_config_operation(operation)
        self._store_entry(tx, "completed", CallReply(value), is_secret=is_secret)

    def store_failure(self, tx: Transaction) -> None:
        self._store_entry(tx, "failed", CallReply(error_message=self.summary.error))

    async def record_intent(self) -> None:
        """Commit a `running` entry, which a resume treats as an unknown outcome unless a response replaces it."""
        if not self.is_sent:
            self.is_sent = True
            await self.context.services.database.write(lambda tx: self._store_entry(tx, "running"))
            self.mark_persisted()

    def mark_persisted(self) -> None:
        """Record that the entry and its clock readings are committed."""
        self.context.is_persisted = True
        if self.readings:
            self.context.clocks.mark_saved(self.readings)

    def abandon_write(self) -> None:
        """Mark the write as failed because the run ended, unless it was already recorded or sent."""
        with self.context.lock:
            self.is_abandoned = not (self.is_recorded or self.is_sent)
        if self.is_abandoned:
            self.summary.status, self.summary.error = "failed", "The run ended before this write."

    def _store_entry(
        self, tx: Transaction, status: EntryStatus, reply: CallReply | None = None, *, is_secret: bool = False
    ) -> None:
        entry, cipher, state = self.entry, self.context.services.cipher, None
        self.context.open_run(tx)
        self.entry_commit = DeferredCommit(self.context.deferred_commit.future)
        entry.key, entry.status = str(entry.number), status
        if reply:
            entry.position, entry.completed_at = entry.number, clock.now_ms()
        if self.readings or self.redo_state:
            state = cipher.encrypt({"readings": self.readings or {}, "remains": self.redo_state})
        row = entry.build_row(state, reply, cipher if is_secret else None)
        tx.run(UPSERT_ENTRY, run_id=self.context.run.id, scope=ROOT_SCOPE, **row)


async def record_write_intent(call: CallContext) -> None:
    """Commit the entry of `call` before an external write, for an operation that is not always external."""
    for callback in call.commit_callbacks:
        if isinstance(callback, PendingWrite):
            await callback.record_intent()


@dataclass(frozen=True)
class RedoHandler:
    """Reapplies, on resume, the part of a completed write that changed run-local state such as scratch."""

    operation: Operation
    redo_write: Callable[[CallContext, Any], Awaitable[None]]


def set_redo_state(call: CallContext, build_state: Callable[[], Any]) -> None:
    """Set the argument of the `RedoHandler` before `call` commits. `build_state` returns JSON, stored encrypted."""
    for callback in call.commit_callbacks:
        if isinstance(callback, PendingWrite):
            callback.redo_state = build_state()
