from swarmlet.core.features import Feature
from swarmlet.swarm.kv import jobs, operations, tables

kv = Feature(
    operations=[
        operations.get_entry,
        operations.set_entry,
        operations.increment_entry,
        operations.delete_entry,
        operations.list_entries,
        operations.list_namespaces,
    ],
    periodic_jobs=[jobs.delete_expired_entries],
    contributions=[tables.kv_view, tables.kv_storage],
)
