"""Finds the earlier run that a resume or a retry continues, and creates the new run's `WriteRecorder`."""

from typing import Any

import orjson
from sqlalchemy import bindparam, exists, or_, select

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError
from swarmlet.core.services import Services
from swarmlet.scripts import history
from swarmlet.scripts.journal.repository import ResumeInProgressError, ResumeRecord
from swarmlet.scripts.journal.resume_matcher import ResumeMatcher
from swarmlet.scripts.journal.tables import effect_records, open_runs
from swarmlet.scripts.journal.write_recorder import WriteLog, WriteRecorder
from swarmlet.scripts.models import OnUnknown, OnUnmatched
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_record = effect_records.c
_LATEST_ATTEMPT = (
    select(_record.run_id, script_runs)
    .outerjoin_from(effect_records, script_runs, script_runs.c.id == _record.run_id)
    .where(_record.idempotency_hash == bindparam("hash"))
    .where(or_(script_runs.c.id.is_not(None), exists().where(open_runs.c.run_id == _record.run_id)))
    .order_by(_record.started_at.desc())
    .limit(1)
)


async def resume_write_recorder(
    call: CallContext, run: history.RunRecord, previous_run_id: str, on_unknown: OnUnknown, on_unmatched: OnUnmatched
) -> WriteRecorder:
    services, is_dry_run, new_record = call.services, run.caller.is_dry_run, ResumeRecord.from_run(run)

    def inherit_record(tx: Transaction) -> tuple[ResumeRecord, list[Row]]:
        if not is_dry_run:
            services.open_runs.open_run(tx, run)
        return new_record.inherit_from_run(tx, previous_run_id, persist=not is_dry_run)

    record, rows = await services.database.write(inherit_record)
    return WriteLog(
        services, run, record, ResumeMatcher(rows, services.cipher, on_unknown, on_unmatched)
    ).create_root_recorder()


def get_resumable_run(tx: Transaction, call: CallContext, run_id: str) -> Row:
    if call.run:
        raise ArgumentsError("A script cannot use `resumeFrom`: the writes of its nested runs belong to its own run.")
    run = history.get_authorized_run(tx, call.caller, run_id)
    if run["agent_id"] != call.caller.id:
        raise ForbiddenError("only a run's owner may resume it.")
    if run["kind"] != "inline":
        raise ConflictError(f"Run {run_id} is a durable run. Continue it with resume-script-run.", code="not_resumable")
    if run["parent_run_id"]:
        raise ConflictError(
            f"Run {run_id} is nested. Resume its parent, run {run['parent_run_id']}.", code="not_resumable"
        )
    if run["dry_run"]:
        raise ConflictError(
            f"Run {run_id} was a dry run, which wrote nothing. Omit `resumeFrom`.", code="not_resumable"
        )
    return run


def get_original_input(run: Row, name: str) -> Any:
    """Return the `source`, `args` or `pinned_modules` of `run`. Raise if it was redacted or too large to store."""
    encoded = orjson.dumps(run[name])
    if b"[REDACTED:" in encoded or encoded.startswith(b'{"notKept":'):
        argument = "args" if name == "args" else "source"
        message = f"`{argument}` is required to resume run {run['id']}: its input was redacted or exceeded 1 MiB."
        raise ArgumentsError(message, code="masked_value" if b"[REDACTED:" in encoded else None)
    return run[name]


async def find_previous_attempt(services: Services, idempotency_hash: str) -> Row | None:
    """Return the history row of the latest run that recorded writes under `idempotency_hash`, if there is one."""

    async def read_latest_attempt() -> Row | None:
        return await services.database.lookup(lambda tx: tx.first(_LATEST_ATTEMPT, hash=idempotency_hash))

    run = await read_latest_attempt()
    if run and run["id"] is None:
        # Its server may have died since the last periodic check.
        await services.open_runs.close_orphaned_runs()
        if (run := await read_latest_attempt()) and run["id"] is None:
            raise ResumeInProgressError(run["run_id"])
    return run
