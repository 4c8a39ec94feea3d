from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.durable import approvals, events, executor, jobs, operations, service, steps
from swarmlet.durable.executor import AttemptExecutor
from swarmlet.durable.queue import AttemptQueue, check_queue_privileges
from swarmlet.durable.waits import RetainedProcesses


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    await check_queue_privileges(services.database)
    await services.database.write(lambda tx: approvals.create_missing_step_requests(tx, services))
    services.retained_processes = RetainedProcesses(services)
    services.attempt_queue = queue = AttemptQueue(services, AttemptExecutor(services).execute_attempt)
    async with aclosing(queue):
        yield


durable = Feature(
    operations=[
        operations.launch_run,
        operations.cancel_run,
        operations.resume_run,
        steps.run_agent_task_step,
        steps.run_swarm_script_step,
        steps.run_raw_llm_step,
        steps.run_sleep_step,
        approvals.run_human_in_the_loop_step,
        operations.list_approvals,
        operations.answer_run,
    ],
    outbox_handlers=[service.enqueue_attempt, service.wake_suspended_run, jobs.cancel_runs],
    periodic_jobs=[jobs.recover_runs, jobs.delete_expired_durable_runs],
    events=[events.RUN_FINISHED, events.RUN_FAILED, events.WORKFLOW_RUN_FINISHED],
    event_listeners=[steps.wake_task_step, approvals.wake_approval_step, approvals.cancel_run_requests],
    contributions=[
        executor.execute_script_attempt,
        steps.resolve_agent_task_step,
        steps.resolve_sleep_step,
        approvals.resolve_human_in_the_loop_step,
        jobs.cancel_open_runs,
    ],
    lifespan=_run_lifespan,
)
