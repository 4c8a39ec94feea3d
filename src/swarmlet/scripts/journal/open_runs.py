"""Tracks unfinished runs that have written. If a run's server dies, the run enters the history as resumable."""

from collections import Counter
from functools import partial

from sqlalchemy import bindparam, delete, select

from swarmlet.core.errors import ConflictError
from swarmlet.core.services import Services
from swarmlet.scripts import history
from swarmlet.scripts.journal import clock_readings, repository
from swarmlet.scripts.journal.summary import EFFECT_STATUSES, format_status_counts
from swarmlet.scripts.journal.tables import effect_records, journal_entries, open_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Upsert

_open_run, _entry = open_runs.c, journal_entries.c
_HAS_RUN_ID = _open_run.run_id == bindparam("run")
_OPEN = Upsert(open_runs, update_columns=("server",))
_LOCK_ROW = select(_open_run.run_id).where(_HAS_RUN_ID).with_for_update(read=True)
_CLOSE = delete(open_runs).where(_HAS_RUN_ID)
_DELETE_RETURNING_START = _CLOSE.returning(_open_run.start)
_ALL = select(_open_run.run_id, _open_run.server, effect_records.c.started_at).where(
    effect_records.c.run_id == _open_run.run_id
)
_ENTRIES = select(_entry.status, _entry.state).where(_entry.run_id == bindparam("run"))


class RunOrphanedError(ConflictError):
    default_code = "run_cut_off"

    def __init__(self, run_id: str) -> None:
        super().__init__(
            "The database became unavailable after this run had begun to write. To avoid repeating those writes, "
            f'wait for the database and run it again with `resumeFrom: "{run_id}"`.',
            runId=run_id,
        )


class OpenRuns:
    def __init__(self, services: Services) -> None:
        self._services, self._database = services, services.database
        self._has_peers = services.database.url.get_backend_name() != "sqlite"
        self._unrecorded_run_ids: set[str] = set()

    def open_run(self, tx: Transaction, run: history.RunRecord) -> None:
        tx.run(_OPEN, run_id=run.id, server=self._services.lease.id, start=run.build_columns())

    def is_open(self, tx: Transaction, run_id: str) -> bool:
        return bool(tx.first(_LOCK_ROW, run=run_id))

    def require_open(self, tx: Transaction, run_id: str) -> None:
        """Raise if another server closed the run as orphaned, since a resume may have started."""
        if self._has_peers and not self.is_open(tx, run_id):
            raise RunOrphanedError(run_id)

    def close_run(self, tx: Transaction, run_id: str) -> bool:
        return bool(tx.run(_CLOSE, run=run_id))

    def schedule_close(self, run_id: str) -> None:
        """Close the run in the next periodic check, because its history row could not be inserted."""
        self._unrecorded_run_ids.add(run_id)

    async def close_orphaned_runs(self) -> None:
        database, unrecorded = self._database, set(self._unrecorded_run_ids)
        runs, cutoff = await database.lookup(lambda tx: tx.all(_ALL)), repository.get_orphan_cutoff()
        dead_servers = await self._services.lease.find_expired_leases(run["server"] for run in runs)
        for run in runs:
            if run["server"] in dead_servers or run["run_id"] in unrecorded or run["started_at"] < cutoff:
                await database.write(partial(self._close_orphaned_run, run_id=run["run_id"]))
        self._unrecorded_run_ids -= unrecorded

    def _close_orphaned_run(self, tx: Transaction, run_id: str) -> None:
        start_columns = tx.scalar(_DELETE_RETURNING_START, run=run_id)
        if start_columns is None or (record := repository.find_unfinished_record(tx, run_id)) is None:
            return
        entries, cipher = tx.all(_ENTRIES, run=run_id), self._services.cipher
        states = (cipher.decrypt(entry["state"]) for entry in entries if entry["state"])
        record.readings = clock_readings.merge_readings(record.readings, (state["readings"] for state in states))
        record.store_row(tx)
        write_counts = format_status_counts(Counter(EFFECT_STATUSES[entry["status"]] for entry in entries)) or "none"
        error = (
            "This run was interrupted by a crash or a database outage. Its writes, which `includeCalls` lists: "
            f'{write_counts}. Run it again with `resumeFrom: "{run_id}"`, so that completed writes are not repeated.'
        )
        history.insert_orphaned_run(tx, start_columns, error)
