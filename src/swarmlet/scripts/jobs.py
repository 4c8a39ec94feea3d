from sqlalchemy import and_, bindparam, func, select

from swarmlet.core.lease import CHECK_INTERVAL_SECONDS
from swarmlet.core.periodic_jobs import batch_job, delete_batch, get_history_cutoff, periodic_job
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.scripts.history import select_excess_per_agent
from swarmlet.scripts.journal.repository import IS_RESUMABLE, delete_expired_records
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction

_run = script_runs.c
_IS_INLINE = _run.kind == "inline"
_IS_OVER_LIMIT = and_(_IS_INLINE, _run.seq <= bindparam("max_seq"))
_NEWEST_SEQ = select(func.max(_run.seq).label("seq"))
_OLDEST = select(_run.id, _run.finished_at).where(_IS_INLINE).order_by(_run.seq).limit(200)
_EXCESS = select(_run.id).where(_IS_OVER_LIMIT, ~IS_RESUMABLE).order_by(_run.seq).limit(200)
_EXCESS_RESUMABLE = select_excess_per_agent(_IS_OVER_LIMIT, IS_RESUMABLE).limit(200)


@periodic_job(lambda _: CHECK_INTERVAL_SECONDS, runs_at_startup=False)
async def recover_interrupted_runs(services: Services) -> None:
    await services.open_runs.close_orphaned_runs()


@batch_job
def delete_expired_runs(tx: Transaction, settings: Settings) -> bool:
    """Apply the history limits. Resumable runs are counted per agent, so that other agents cannot evict them."""
    # `seq` follows the order in which runs ended, so the oldest rows come first and `finished_at` needs no index.
    max_seq, cutoff = (tx.scalar(_NEWEST_SEQ) or 0) - settings.history_runs, get_history_cutoff(settings)
    rows = (
        [row for row in tx.all(_OLDEST) if row["finished_at"] < cutoff]
        or tx.all(_EXCESS, max_seq=max_seq)
        or tx.all(_EXCESS_RESUMABLE, max_seq=max_seq, max_count=settings.history_runs)
    )
    return bool(rows) and delete_batch(tx, script_runs, _run.id.in_([row["id"] for row in rows]))


@batch_job
def delete_expired_effects(tx: Transaction, settings: Settings) -> bool:
    return delete_expired_records(tx)
