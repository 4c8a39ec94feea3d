from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.swarm.agents.repository import QUEUE_CHANGED
from swarmlet.swarm.tasks import events, jobs, limits, tables, trigram_index
from swarmlet.swarm.tasks.operations import lifecycle, poll, progress, queries
from swarmlet.swarm.tasks.operations.poll import PollNotifier
from swarmlet.swarm.tasks.schema_validator import SchemaValidator


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    with services.database.listen(QUEUE_CHANGED) as changed:
        services.task_pollers = pollers = PollNotifier(services.database, changed)
        services.schema_validator = SchemaValidator()
        async with (
            aclosing(services.schema_validator),
            services.supervisor.supervise_service("task pollers", pollers.run_notification_loop),
        ):
            yield


tasks = Feature(
    operations=[
        lifecycle.send_task,
        queries.get_task_details,
        queries.list_tasks,
        queries.wait_for_task,
        poll.poll_task,
        lifecycle.apply_task_action,
        lifecycle.cancel_task,
        lifecycle.pause_task,
        lifecycle.resume_task,
        progress.store_progress,
        progress.supersede_task,
        lifecycle.declare_model_tiers,
    ],
    outbox_handlers=[limits.enforce_timeout, jobs.create_follow_up, jobs.check_awaited_follow_up],
    periodic_jobs=[trigram_index.index_tasks, jobs.delete_expired_tasks],
    events=[
        events.TASK_CREATE,
        events.TASK_FOLLOW_UP,
        events.TASK_START,
        events.TASK_CREATED,
        events.TASK_STARTED,
        events.TASK_BUDGET_REFUSED,
        events.TASK_LIMIT_EXCEEDED,
        events.TASK_BLOCKED,
        events.TASK_PROGRESS,
        events.TASK_UNASSIGNED,
        events.TASK_UPDATED,
        *events.FINAL_TASK_EVENTS.values(),
    ],
    event_listeners=[limits.schedule_timeout, jobs.enqueue_follow_up],
    contributions=[tables.tasks_view, tables.tasks_storage],
    lifespan=_run_lifespan,
)
