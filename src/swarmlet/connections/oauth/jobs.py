from swarmlet.connections.oauth.tables import oauth_requests
from swarmlet.core import clock
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction


@batch_job
def delete_expired_oauth_requests(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(tx, oauth_requests, oauth_requests.c.expires_at < clock.now_ms())
