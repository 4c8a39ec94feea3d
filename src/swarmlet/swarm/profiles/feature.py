from swarmlet.core.features import Feature
from swarmlet.swarm.profiles import jobs, operations, tables

profiles = Feature(
    operations=[
        operations.get_profile,
        operations.update_profile,
        operations.list_profile_versions,
        operations.diff_profile_versions,
    ],
    periodic_jobs=[jobs.create_checklist_task],
    contributions=[tables.profile_versions_view, tables.profile_storage],
)
