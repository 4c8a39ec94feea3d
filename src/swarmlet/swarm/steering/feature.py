from swarmlet.core.features import Feature
from swarmlet.swarm.steering import events, jobs, operations, promotion, tables

steering = Feature(
    operations=[
        operations.steer_task,
        operations.accept_message,
        operations.list_task_messages,
        operations.poll_messages,
        operations.mark_delivered,
        operations.mark_undeliverable,
        operations.declare_steer_modes,
    ],
    events=[events.TASK_STEER, events.TASK_STEERED],
    outbox_handlers=[promotion.promote_unresolved_messages],
    periodic_jobs=[jobs.delete_orphaned_messages],
    event_listeners=[jobs.resolve_messages],
    contributions=[tables.messages_view, tables.messages_storage],
)
