from swarmlet.core.features import Feature
from swarmlet.swarm.memory import events, operations, service, tables
from swarmlet.swarm.tasks.service import LearningStore, TaskOutcomeStore

memory = Feature(
    operations=[
        operations.store_memory,
        operations.search_memories,
        operations.get_memory,
        operations.edit_memory,
        operations.delete_memory,
        operations.rate_memory,
        operations.list_memories,
        operations.inject_learning,
    ],
    events=[events.MEMORY_WRITE, events.MEMORY_CHANGED, events.MEMORY_RATED],
    contributions=[
        tables.memory_view,
        tables.ratings_view,
        tables.links_view,
        LearningStore(service.prepare_learning),
        TaskOutcomeStore(service.store_task_outcome),
        tables.memory_storage,
    ],
)
