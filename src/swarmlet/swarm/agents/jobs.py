from swarmlet.core import clock
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.tables import sign_ins


@batch_job
def delete_expired_sign_ins(tx: Transaction, settings: Settings) -> bool:
    # Delayed by one day, so that a server whose clock is behind cannot accept a used link again.
    return delete_batch(tx, sign_ins, sign_ins.c.expires_at < clock.to_epoch_ms(clock.get_past_timestamp(days=1)))
