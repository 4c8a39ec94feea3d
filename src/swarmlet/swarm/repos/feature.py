from swarmlet.core.features import Feature
from swarmlet.swarm.repos import operations, tables

repos = Feature(
    operations=[operations.create_repo, operations.list_repos, operations.get_repo, operations.update_repo],
    contributions=[tables.repos_view],
)
