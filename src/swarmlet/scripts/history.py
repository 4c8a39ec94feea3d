"""Inserts and reads the rows of the run history."""

from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Select, bindparam, func, insert, select

from swarmlet.core import clock
from swarmlet.core.errors import ForbiddenError, NotFoundError, SwarmError
from swarmlet.core.identity import Caller
from swarmlet.core.redaction import Redactor
from swarmlet.scripts.models import ResolvedScript, RunEnvelope
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_MAX_STORED_BYTES = 1024 * 1024

_INSERT = insert(script_runs)
_BY_ID = select(script_runs).where(script_runs.c.id == bindparam("id"))


@dataclass(slots=True)
class RunRecord:
    """A run's metadata at its start. Its `script_runs` row is inserted once, when the run ends."""

    id: str
    caller: Caller
    script: ResolvedScript
    args: bytes | None
    intent: str
    idempotency_key: str | None
    started_at: str
    redactor: Redactor
    api_endpoint_id: str | None = None

    def insert_finished(self, tx: Transaction, envelope: RunEnvelope, cause: SwarmError | None) -> RunEnvelope:
        self._insert_row(
            tx,
            status="failed" if envelope.error else "completed",
            output=None if envelope.error else limit_stored_size(orjson.dumps(envelope.result)),
            error=envelope.message,
            stdout=envelope.stdout,
            stderr=envelope.stderr,
            duration_ms=envelope.duration_ms,
            planned_writes=envelope.model_dump(include={"effects", "effect_counts"}) if envelope.dry_run else None,
            **build_error_columns(cause),
        )
        return envelope

    def insert_cancelled(self, tx: Transaction) -> None:
        self._insert_row(tx, status="cancelled", error="The parent run ended, or the server stopped.")

    def insert_interrupted(self, tx: Transaction, error: SwarmError) -> None:
        self._insert_row(tx, status="failed", error=error.message, **build_error_columns(error))

    def _insert_row(self, tx: Transaction, **final_columns: Any) -> None:
        tx.run(_INSERT, **self.build_columns(**final_columns), finished_at=clock.now())

    def build_columns(self, **final_columns: Any) -> Row:
        source, language, identity, modules = self.script
        unredacted = {
            "source": source,
            "args": self.args and limit_stored_size(self.args),
            "intent": self.intent,
            **final_columns,
        }
        if modules:
            unredacted["pinned_modules"] = modules
        return {
            "id": self.id,
            "agent_id": self.caller.id,
            "parent_run_id": self.caller.run_id,
            "kind": "inline",
            "language": language,
            "script_id": identity and identity.id,
            "script_name": identity and identity.name,
            "script_scope": identity and identity.scope,
            "script_version": identity and identity.version,
            "idempotency_key": self.idempotency_key,
            "api_endpoint_id": self.api_endpoint_id,
            "dry_run": self.caller.is_dry_run or None,
            "started_at": self.started_at,
            **self.redactor.redact_value(unredacted),
        }


def build_error_columns(error: SwarmError | None) -> Row:
    return {"error_code": error.code, "error_details": error.details} if error else {}


def insert_orphaned_run(tx: Transaction, start_columns: Row, error: str) -> None:
    """Insert a failed run. `start_columns` is the result of `RunRecord.build_columns`."""
    tx.run(_INSERT, **start_columns, status="failed", error=error, error_code="run_cut_off", finished_at=clock.now())


def limit_stored_size(encoded: bytes) -> object:
    if len(encoded) > _MAX_STORED_BYTES:
        return {"notKept": f"{len(encoded):,} bytes; the history stores values of up to 1 MiB."}
    return orjson.Fragment(encoded)


def get_authorized_run(tx: Transaction, caller: Caller, run_id: str) -> Row:
    row = tx.first(_BY_ID, id=run_id)
    if row is None:
        raise NotFoundError(f"Run `{run_id}` does not exist, or has expired from the history.", code="unknown_run")
    if not caller.can_manage(row["agent_id"]):
        raise ForbiddenError(f"run `{run_id}` belongs to another agent.")
    return row


def select_excess_per_agent(*conditions: ColumnElement[bool]) -> Select[str]:
    """Return a query for the ids of the runs that meet `conditions`, except each agent's newest `max_count`."""
    rank = func.row_number().over(partition_by=script_runs.c.agent_id, order_by=script_runs.c.seq.desc())
    ranked = select(script_runs.c.id, rank.label("rank")).where(*conditions).subquery()
    return select(ranked.c.id).where(ranked.c.rank > bindparam("max_count"))
