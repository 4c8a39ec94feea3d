from swarmlet.core import clock
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.kv.tables import kv_entries


@batch_job
def delete_expired_entries(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(tx, kv_entries, kv_entries.c.expires_at <= clock.now_ms())
