from swarmlet.core.features import Feature
from swarmlet.swarm.sessions import events, jobs, operations, tables

sessions = Feature(
    operations=[
        operations.open_session,
        operations.list_sessions,
        operations.record_session_heartbeat,
        operations.close_session,
        operations.store_transcript,
        operations.read_transcript,
        operations.record_cost,
        operations.update_cost,
        operations.list_costs,
        operations.list_stalled_tasks,
        operations.run_sweep,
    ],
    outbox_handlers=[jobs.create_reroute_task],
    periodic_jobs=[jobs.run_periodic_sweep, jobs.delete_expired_transcripts, jobs.delete_expired_costs],
    events=[events.HEARTBEAT_REMEDIATE, events.TASK_STALLED],
    event_listeners=[jobs.delete_finished_task_session],
    contributions=[tables.active_view, tables.costs_view, tables.logs_view, tables.logs_storage],
)
