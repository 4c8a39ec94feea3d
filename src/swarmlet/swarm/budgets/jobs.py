"""The retention of daily spend and refusals."""

from swarmlet.core import clock
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.budgets.repository import get_utc_date
from swarmlet.swarm.budgets.tables import budget_refusals, daily_spend


@batch_job
def delete_expired_days(tx: Transaction, settings: Settings) -> bool:
    """The current day is never deleted, however short `history_days` is."""
    cutoff_date = get_utc_date(clock.get_past_timestamp(days=settings.history_days))
    return any(delete_batch(tx, table, table.c.date < cutoff_date) for table in (daily_spend, budget_refusals))
