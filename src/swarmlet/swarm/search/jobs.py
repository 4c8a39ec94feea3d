from sqlalchemy import select

from swarmlet.core import clock
from swarmlet.core.periodic_jobs import batch_job, delete_batch
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.search.tables import search_entries

_TOMBSTONE_RETENTION_MS = 24 * 3600 * 1000


@batch_job
def delete_expired_tombstones(tx: Transaction, settings: Settings) -> bool:
    # The highest revision of each corpus is retained, because the next revision is computed from it.
    entry, later = search_entries.c, search_entries.alias().c
    has_successor = select(later.id).where(later.corpus == entry.corpus, later.revision > entry.revision).exists()
    is_expired = entry.removed_at < clock.now_ms() - _TOMBSTONE_RETENTION_MS
    return delete_batch(tx, search_entries, is_expired & has_successor)
