"""The heartbeat sweep, which recovers abandoned tasks, and the retention of sessions, costs and transcripts."""

import logging
from collections import Counter
from functools import partial

from sqlalchemy import ColumnElement, delete, select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.periodic_jobs import batch_job, delete_batch, periodic_job
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.agents.repository import find_lead_id, get_agent
from swarmlet.swarm.agents.service import mark_inactive_agents_offline
from swarmlet.swarm.sessions.repository import DELETE_SESSION, find_assignee_session
from swarmlet.swarm.sessions.service import REROUTE_TYPE, remediate_stalled_task
from swarmlet.swarm.sessions.tables import active_sessions, session_costs, session_logs
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TaskEvent
from swarmlet.swarm.tasks.models import RESUME_TYPE, NewTask, TaskStatus
from swarmlet.swarm.tasks.repository import get_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row, transition_task
from swarmlet.swarm.tasks.tables import is_open, tasks


@event_listener(*FINAL_TASK_EVENTS.values())
def delete_finished_task_session(services: Services, tx: Transaction, event: TaskEvent) -> None:
    tx.run(DELETE_SESSION, task=event.task.id)


@batch_job
def delete_expired_costs(tx: Transaction, settings: Settings) -> bool:
    if settings.task_days is None:
        return False
    return delete_batch(
        tx, session_costs, session_costs.c.created_at < clock.get_past_timestamp(days=settings.task_days)
    )


logger = logging.getLogger(__name__)


# The delayed first run lets workers send a heartbeat after the server itself was down.
@periodic_job(lambda settings: settings.heartbeat_interval_seconds, runs_at_startup=False)
async def run_periodic_sweep(services: Services) -> None:
    await sweep_stalled_tasks(services)


async def sweep_stalled_tasks(services: Services) -> Counter[str | None]:
    """Run one sweep, and return the number of stalled tasks for each action."""
    database, settings = services.database, services.settings
    offline_cutoff = clock.get_past_timestamp(
        minutes=min(settings.stall_no_session_minutes, settings.stall_stale_session_minutes)
    )
    stall_cutoff = max(offline_cutoff, clock.get_past_timestamp(minutes=settings.stall_quiet_minutes))
    action_counts: Counter[str | None] = Counter()

    async def list_task_ids(status: TaskStatus, condition: ColumnElement[bool]) -> list[str]:
        query = select(tasks.c.id).where(is_open, tasks.c.status == status, condition)
        return [row["id"] for row in await database.read(lambda tx: tx.all(query))]

    async with database.advisory_lock("heartbeat-sweep"):
        await database.write(lambda tx: mark_inactive_agents_offline(tx, offline_cutoff))
        for task_id in await list_task_ids("in_progress", tasks.c.last_updated_at < stall_cutoff):
            try:
                action_counts[await remediate_stalled_task(services, task_id)] += 1
            except Exception:
                logger.exception("Remediation of the stalled task %s failed", task_id)
        for task_id in await list_task_ids("pending", tasks.c.task_type == RESUME_TYPE):
            await database.write(partial(_unpin_resume_task, task_id=task_id, settings=settings))
        for task_id in await list_task_ids("reviewing", tasks.c.last_updated_at < offline_cutoff):
            await database.write(partial(_reset_expired_review, task_id=task_id, offline_cutoff=offline_cutoff))
        await database.write(partial(_delete_stale_sessions, settings=settings))
    return action_counts


def _unpin_resume_task(tx: Transaction, task_id: str, settings: Settings) -> None:
    task = get_task(tx, task_id, for_update=True)
    if task.status != "pending" or not task.agent_id or (agent := get_agent(tx, task.agent_id)).is_lead:
        return
    is_expired = task.last_updated_at < clock.get_past_timestamp(minutes=settings.resume_pin_minutes)
    if is_expired or agent.status == "offline":
        transition_task(tx, task, "unassigned", actor_id=None, agent_id=None)
    if is_expired:
        create_reroute_task.enqueue(tx, {"task": task.id, "agent": agent.name})


@outbox_handler("task.reroute-decision")
async def create_reroute_task(services: Services, payload: dict[str, str]) -> TransactionFunction[object] | None:
    if (lead_id := await services.database.lookup(find_lead_id)) is None:
        return None
    text = (
        f"The resumed task {payload['task']} was not started by {payload['agent']} in time and is now in the pool.\n\n"
        "Read it with get-task-details. If any worker can do it, there is nothing more to do. "
        "If it needs a particular agent, cancel it and send the work to that one."
    )
    fields = {"task": text, "agentId": lead_id, "taskType": REROUTE_TYPE, "parentTaskId": payload["task"]}
    prepared_row = await prepare_task_row(services, NewTask.model_validate(fields), origin="heartbeat")
    return lambda tx: insert_task(tx, prepared_row)


def _reset_expired_review(tx: Transaction, task_id: str, offline_cutoff: str) -> None:
    """Return a task to `offered` if its agent has been inactive on it since `offline_cutoff`."""
    task = get_task(tx, task_id, for_update=True)
    session = find_assignee_session(tx, task)
    if (
        task.status == "reviewing"
        and max(task.last_updated_at, session.last_heartbeat_at if session else "") < offline_cutoff
    ):
        transition_task(tx, task, "offered", actor_id=None)


def _delete_stale_sessions(tx: Transaction, settings: Settings) -> None:
    """Sessions of in-progress tasks are kept, because stall classification reads them."""
    in_progress_task = select(tasks.c.id).where(
        tasks.c.id == active_sessions.c.task_id, tasks.c.status == "in_progress"
    )
    is_stale = active_sessions.c.last_heartbeat_at < clock.get_past_timestamp(
        minutes=settings.stall_stale_session_minutes
    )
    tx.run(delete(active_sessions).where(is_stale, ~in_progress_task.exists()))


@batch_job
def delete_expired_transcripts(tx: Transaction, settings: Settings) -> bool:
    return delete_batch(
        tx, session_logs, session_logs.c.created_at < clock.get_past_timestamp(days=settings.transcript_days)
    )
