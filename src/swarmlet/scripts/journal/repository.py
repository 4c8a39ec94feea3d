"""Queries that list a journal, reopen it for a resume, and store the `effect_records` of ordinary runs."""

from dataclasses import dataclass, field, replace
from functools import cache
from secrets import token_hex
from typing import Any, Self

import orjson
from sqlalchemy import Text, and_, bindparam, case, delete, exists, func, insert, select, type_coerce, update

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import Caller
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.models import EntryStatus, JournalEntry, compute_fingerprint
from swarmlet.scripts.journal.tables import (
    ENTRY_ID,
    IS_STEP,
    ROOT_SCOPE,
    effect_records,
    journal_entries,
    open_runs,
    scratch_changes,
)
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Statement, Upsert

_MAX_RUN_AGE_MS = 420_000
"""Longer than any ordinary run can take."""

_entry, _record, _run = journal_entries.c, effect_records.c, script_runs.c

IS_RESUMABLE = and_(
    _run.status.in_(("failed", "cancelled")),
    exists().where(_record.run_id == _run.id, _record.resumed_by.is_(None)).correlate(script_runs),
)
"""An ordinary run that recorded writes, did not complete, and has not been resumed."""


_PUBLIC_ENTRIES = select(
    ENTRY_ID.label("id"),
    _entry.run_id,
    func.coalesce(_entry.label, _entry.key).label("step_key"),
    _entry.type.label("step_type"),
    *(_entry[name] for name in ("config", "status", "result", "error", "task_id", "started_at", "completed_at")),
    _entry.duration_ms,
).order_by(case((_entry.scope == ROOT_SCOPE, 0), else_=1), _entry.scope, _entry.number)


def read_journal(
    tx: Transaction, run_id: str, *, include_calls: bool, status: EntryStatus | None, limit: int, offset: int
) -> tuple[list[JournalEntry], int]:
    """Return a page of the run's steps and their total count. `include_calls` adds all other journaled calls."""
    page, total = _build_page_queries(include_calls, status)
    rows = tx.all(page, run=run_id, limit=limit, offset=offset)
    entries = [JournalEntry.model_validate(row | {"config": _convert_to_object(row["config"])}) for row in rows]
    is_complete = offset == 0 and len(rows) < limit
    return entries, len(rows) if is_complete else tx.scalar(total, run=run_id)


@cache
def _build_page_queries(include_calls: bool, status: EntryStatus | None) -> tuple[Statement, Statement]:
    conditions = [_entry.run_id == bindparam("run"), *([] if include_calls else [IS_STEP])]
    conditions += [_entry.status == status] if status else []
    page = _PUBLIC_ENTRIES.where(*conditions).limit(bindparam("limit")).offset(bindparam("offset"))
    return page, select(func.count().label("total")).select_from(journal_entries).where(*conditions)


def _convert_to_object(config: Any) -> dict[str, Any] | None:
    return config if config is None or isinstance(config, dict) else {"value": config}


_IN_SCOPE = (_entry.run_id == bindparam("run"), _entry.scope == bindparam("in_scope"))
_FAILED = (*_IN_SCOPE, _entry.status == "failed")
_LAST_POSITION = select(func.max(_entry.position).label("position")).where(*_IN_SCOPE)
_DELETE_FAILED_STEPS = delete(journal_entries).where(*_FAILED, _entry.label.is_not(None), _entry.state.is_(None))
_REOPEN_FAILED = update(journal_entries).where(*_FAILED)
_DELETE_REPEATABLE = delete(journal_entries).where(
    *_IN_SCOPE, _entry.has_written.is_not(True), _entry.status == "completed"
)
_DELETE_SCRATCH = delete(scratch_changes).where(
    scratch_changes.c.run_id == bindparam("run"), scratch_changes.c.scope == bindparam("in_scope")
)


def reopen_failed_entries(tx: Transaction, run_id: str, scope: str) -> int:
    """Make a journal's failed calls run again, and return its last position.

    A failed call keeps its entry, so that it is not treated as a new write. So does a step whose script has written.
    """
    last_position: int = tx.scalar(_LAST_POSITION, run=run_id, in_scope=scope) or 0
    tx.run(_DELETE_FAILED_STEPS, run=run_id, in_scope=scope)
    tx.run(_REOPEN_FAILED, run=run_id, in_scope=scope, status="cancelled", position=None)
    return last_position


def reopen_script_journal(tx: Transaction, run_id: str, scope: str) -> int:
    """Like `reopen_failed_entries`, for a nested script. Only its writes replay, and its scratch is emptied."""
    tx.run(_DELETE_REPEATABLE, run=run_id, in_scope=scope)
    tx.run(_DELETE_SCRATCH, run=run_id, in_scope=scope)
    return reopen_failed_entries(tx, run_id, scope)


_HAS_ENDED = exists().where(_run.id == _record.run_id)
_UPSERT_RECORD = Upsert(effect_records, update_columns=("readings",))
_RECORD = select(effect_records, _HAS_ENDED.label("ended")).where(_record.run_id == bindparam("run"))
_UPDATE_RECORD = update(effect_records).where(_record.run_id == bindparam("run"))
_HAS_RUN_ID = _entry.run_id == bindparam("run")
_AS_TEXT = [
    type_coerce(column, Text).label(column.name) if column.name in ("config", "result") else column for column in _entry
]
_ENTRIES = select(*_AS_TEXT).where(_HAS_RUN_ID).order_by(_entry.number)
_COPY_ENTRIES = insert(journal_entries).from_select(
    _entry.keys(), select(bindparam("target_run", type_=Text), *list(_entry)[1:]).where(_HAS_RUN_ID)
)
_OLDEST_RUN = select(_run.started_at).where(_run.kind == "inline", ~IS_RESUMABLE).order_by(_run.seq).limit(1)
_IS_OPEN = exists().where(open_runs.c.run_id == _record.run_id)
_EXPIRED_RECORDS = (
    select(_record.run_id).where(_record.started_at < bindparam("before"), ~_HAS_ENDED, ~_IS_OPEN).limit(20)
)
_DELETE_RECORD = delete(effect_records).where(_record.run_id == bindparam("run"))
_DELETE_ENTRIES = delete(journal_entries).where(_HAS_RUN_ID)


class ResumeInProgressError(ConflictError):
    default_code = "resume_in_progress"

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is still making these writes. Wait for it to end.", runId=run_id)


def hash_idempotency_key(caller: Caller, key: str | None) -> str | None:
    """Return None for a dry run, which does not use its key."""
    return compute_fingerprint(caller.id, orjson.dumps(key)) if key and not caller.is_dry_run else None


@dataclass(slots=True)
class ResumeRecord:
    run_id: str
    started_at: str
    seed: str = field(default_factory=lambda: token_hex(32))
    readings: dict[str, str] = field(default_factory=dict)
    """The clock readings, by scope."""
    idempotency_hash: str | None = None

    @classmethod
    def from_run(cls, run: RunRecord) -> Self:
        return cls(run.id, run.started_at, idempotency_hash=hash_idempotency_key(run.caller, run.idempotency_key))

    def store_row(self, tx: Transaction) -> None:
        readings = orjson.dumps(self.readings).decode() if self.readings else None
        tx.run(
            _UPSERT_RECORD,
            run_id=self.run_id,
            started_at=self.started_at,
            seed=self.seed,
            readings=readings,
            idempotency_hash=self.idempotency_hash,
        )

    def inherit_from_run(self, tx: Transaction, previous_run_id: str, *, persist: bool) -> tuple[Self, list[Row]]:
        """Return this record with the seed and clock readings of run `previous_run_id`, and that run's entries.

        If that run was already resumed, its latest resume is used, so that no resume repeats another's writes. With
        `persist`, store the record, copy the entries and mark the earlier run as resumed.
        """
        record, row = self, _lock_record(tx, previous_run_id)
        while row and row["resumed_by"] and (next_row := _lock_record(tx, row["resumed_by"])):
            row = next_row
        if row:
            if not row["ended"]:
                raise ResumeInProgressError(row["run_id"])
            record = replace(self, seed=row["seed"], readings=orjson.loads(row["readings"] or "{}"))
            record.idempotency_hash = self.idempotency_hash or row["idempotency_hash"]
        if persist:
            record.store_row(tx)
            if row is None:
                type(self)(previous_run_id, self.started_at).store_row(tx)
            tx.run(_UPDATE_RECORD, run=row["run_id"] if row else previous_run_id, resumed_by=self.run_id)
            if row:
                tx.run(_COPY_ENTRIES, run=row["run_id"], target_run=self.run_id)
        return record, tx.all(_ENTRIES, run=row["run_id"]) if row else []


def find_unfinished_record(tx: Transaction, run_id: str) -> ResumeRecord | None:
    row = _lock_record(tx, run_id)
    if row is None or row["ended"]:
        return None
    return ResumeRecord(run_id, row["started_at"], row["seed"], orjson.loads(row["readings"] or "{}"))


def _lock_record(tx: Transaction, run_id: str) -> Row | None:
    tx.acquire_lock(f"resume:{run_id}")
    return tx.first(_RECORD, run=run_id)


def get_orphan_cutoff() -> str:
    return clock.format_epoch_ms(clock.now_ms() - _MAX_RUN_AGE_MS)


def delete_expired_records(tx: Transaction) -> bool:
    """Delete the records and entries of runs that are no longer in the history. Return whether there were any."""
    cutoff = min(tx.scalar(_OLDEST_RUN) or clock.now(), get_orphan_cutoff())
    run_ids = [row["run_id"] for row in tx.all(_EXPIRED_RECORDS, before=cutoff)]
    for run_id in run_ids:
        tx.run(_DELETE_RECORD, run=run_id)
        tx.run(_DELETE_ENTRIES, run=run_id)
    return bool(run_ids)
