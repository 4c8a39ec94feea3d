"""Recovers the runs of a stopped server, cancels those of a stopped agent, and deletes expired runs."""

from functools import partial
from typing import Any

from sqlalchemy import bindparam, delete, select

from swarmlet.core.lease import CHECK_INTERVAL_SECONDS
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.periodic_jobs import batch_job, get_history_cutoff, periodic_job
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.durable import service
from swarmlet.durable.models import AttemptKey
from swarmlet.durable.tables import durable_runs
from swarmlet.scripts.history import select_excess_per_agent
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.agents.service import agent_cleanup_hook
from swarmlet.swarm.approvals.tables import approval_requests

_CANCEL_BATCH_SIZE = 50

_run = durable_runs.c
_SELECT_ACTIVE = select(_run.id, _run.attempt).where(_run.phase == "active")
_SELECT_OPEN_BY_AGENT = select(_run.id).where(
    _run.phase.in_(("active", "parked")), script_runs.c.id == _run.id, script_runs.c.agent_id == bindparam("agent")
)
_SELECT_ENDED = select(_run.id, _run.ended_at).where(_run.ended_at.is_not(None))
_IS_OVER_LIMIT = (script_runs.c.id == _run.id, _run.ended_at <= bindparam("cutoff"))
_HAS_FAILED = script_runs.c.status == "failed"
_SELECT_EXCESS = (
    select(_run.id)
    .where(*_IS_OVER_LIMIT, ~_HAS_FAILED | _run.id.in_(select_excess_per_agent(*_IS_OVER_LIMIT, _HAS_FAILED)))
    .limit(50)
    .with_for_update(of=durable_runs)
)
_DELETE_RUN = delete(script_runs).where(script_runs.c.id == bindparam("run"))
_DELETE_JOURNAL = delete(journal_entries).where(journal_entries.c.run_id == bindparam("run"))
_DELETE_REQUESTS = delete(approval_requests).where(approval_requests.c.workflow_run_id == bindparam("run"))


@periodic_job(lambda _: CHECK_INTERVAL_SECONDS)
async def recover_runs(services: Services) -> None:
    """Enqueue each active run that has no attempt in progress."""
    database, queue = services.database, services.attempt_queue
    if not queue.has_enqueued_active_runs:
        for run in await database.read(lambda tx: tx.all(_SELECT_ACTIVE)):
            await queue.enqueue(AttemptKey(run["id"], run["attempt"]))
        queue.has_enqueued_active_runs = queue.is_launched
    while queue.is_launched and (attempt_keys := await queue.list_orphaned_attempts()):
        await database.write(partial(_requeue_attempts, attempt_keys=attempt_keys))
        await queue.delete_workflows(attempt_keys)
        if len(attempt_keys) < queue.BATCH_SIZE:
            break


def _requeue_attempts(tx: Transaction, attempt_keys: list[AttemptKey]) -> None:
    for run_id, number in sorted(attempt_keys):
        if (run := service.lock_run(tx, run_id)) and service.is_current_attempt(run, number):
            service.activate_run(tx, run)


@agent_cleanup_hook
def cancel_open_runs(tx: Transaction, agent_id: str) -> list[str]:
    run_ids = sorted(run["id"] for run in tx.all(_SELECT_OPEN_BY_AGENT, agent=agent_id))
    for start in range(0, len(run_ids), _CANCEL_BATCH_SIZE):
        cancel_runs.enqueue(tx, {"agent": agent_id, "runs": run_ids[start : start + _CANCEL_BATCH_SIZE]})
    return [f"{len(run_ids):,} durable run{'s' * (len(run_ids) > 1)}"] if run_ids else []


@outbox_handler("run.cancel", concurrency=1)
async def cancel_runs(services: Services, batch: dict[str, Any]) -> TransactionFunction[object]:
    def cancel_batch(tx: Transaction) -> None:
        for run_id in batch["runs"]:
            if (run := service.lock_run(tx, run_id)) and run["phase"] != "ended":
                error = f"Cancelled because {batch['agent']} was stopped."
                service.end_run(tx, services, run_id, "cancelled", error=error)

    return cancel_batch


@batch_job
def delete_expired_durable_runs(tx: Transaction, settings: Settings) -> bool:
    """Delete one batch of runs. The `history_runs` limit applies to failed runs per agent, as they can be resumed."""
    expired = tx.all(_SELECT_ENDED.where(_run.ended_at <= get_history_cutoff(settings)).limit(50).with_for_update())
    if not expired and (
        surplus := tx.first(_SELECT_ENDED.order_by(_run.ended_at.desc()).limit(1).offset(settings.history_runs))
    ):
        expired = tx.all(_SELECT_EXCESS, cutoff=surplus["ended_at"], max_count=settings.history_runs)
    run_ids = [run["id"] for run in expired]
    for run_id in run_ids:
        tx.run(_DELETE_RUN, run=run_id)
        tx.run(_DELETE_JOURNAL, run=run_id)
        tx.run(_DELETE_REQUESTS, run=run_id)
    return bool(run_ids)
