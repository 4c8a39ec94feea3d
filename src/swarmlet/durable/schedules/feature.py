from swarmlet.core.features import Feature
from swarmlet.durable.models import ScheduleAuthorizer
from swarmlet.durable.schedules import deferrals, events, jobs, repository, service, tables
from swarmlet.durable.schedules.operations import definitions, runs, waits

schedules = Feature(
    operations=[
        definitions.create_schedule,
        definitions.update_schedule,
        definitions.patch_schedule,
        definitions.list_schedules,
        definitions.get_schedule,
        runs.list_schedule_runs,
        definitions.delete_schedule,
        runs.run_schedule_now,
        waits.defer_task,
        waits.await_tasks,
    ],
    outbox_handlers=[jobs.notify_schedule_owner, jobs.fire_schedule],
    events=[events.SCHEDULE_FIRE, events.SCHEDULE_FIRED, events.SCHEDULE_DISABLED],
    periodic_jobs=[deferrals.delete_expired_deferrals],
    event_listeners=[jobs.record_run_result, deferrals.wake_on_task_end, deferrals.wake_on_vcs_event],
    contributions=[
        service.execute_scheduled_script_attempt,
        repository.disable_schedules,
        repository.list_schedules_using_script,
        ScheduleAuthorizer(repository.get_authorized_schedule),
        tables.schedules_view,
        tables.run_sources_view,
        tables.schedules_storage,
    ],
)
