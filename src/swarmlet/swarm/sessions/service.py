"""Authorizes session reports, and classifies and remediates stalled tasks."""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.hooks import BlockedError
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.sessions.events import HEARTBEAT_REMEDIATE, TASK_STALLED, HeartbeatRemediateEvent, TaskStalledEvent
from swarmlet.swarm.sessions.models import Session, StallAction, StallClassification
from swarmlet.swarm.sessions.repository import find_assignee_session
from swarmlet.swarm.tasks.models import HEARTBEAT_TYPES, WORKFLOW_STEP_FAILURE, Task
from swarmlet.swarm.tasks.repository import append_task_log, get_task
from swarmlet.swarm.tasks.service import (
    get_resume_generation,
    insert_resume_task,
    prepare_resume_task,
    require_assignee,
    transition_task,
)
from swarmlet.swarm.tasks.tables import task_logs


def resolve_reporting_agent(tx: Transaction, caller: Caller, task_id: str | None, agent_id: str | None = None) -> str:
    """Return the id of the session's agent. A worker may also report after its task has finished or been released."""
    if agent_id and not caller.can_manage(agent_id):
        raise ForbiddenError(
            f"`agentId` is `{agent_id}`, and only a lead or the operator may report for another agent."
        )
    if task_id and (task := get_task(tx, task_id)).assignee_id:
        require_assignee(task, caller)
    return get_agent(tx, agent_id).id if agent_id else caller.require_agent_id()


REROUTE_TYPE = "reroute-decision"
_MAX_RESUMES = 3
STALL_REASONS: dict[StallClassification, str] = {
    "no-session": "The task stalled with no active session.",
    "stale-session": "The task stalled, and its session stopped sending heartbeats.",
    "fresh-stalled": "The task stalled, although its session is sending heartbeats.",
}
_SELECT_STALL_LOG = select(task_logs.c.seq).where(
    task_logs.c.task_id == bindparam("id"),
    task_logs.c.event_type == "task_stalled",
    task_logs.c.created_at >= bindparam("since"),
)


@dataclass(frozen=True)
class Stall:
    task: Task
    session: Session | None
    classification: StallClassification
    action: StallAction
    reason: str


def find_stall(tx: Transaction, task_id: str, settings: Settings, *, for_update: bool = False) -> Stall | None:
    task = get_task(tx, task_id, for_update=for_update)
    session = find_assignee_session(tx, task)
    if task.status != "in_progress" or not (classification := _classify_stall(task, session, settings)):
        return None
    return Stall(task, session, classification, *_propose_action(task, classification))


def _classify_stall(task: Task, session: Session | None, settings: Settings) -> StallClassification | None:
    def is_older(timestamp: str, minutes: float) -> bool:
        return timestamp < clock.get_past_timestamp(minutes=minutes)

    if session is None:
        return "no-session" if is_older(task.last_updated_at, settings.stall_no_session_minutes) else None
    if is_older(max(task.last_updated_at, session.last_heartbeat_at), settings.stall_stale_session_minutes):
        return "stale-session"
    return "fresh-stalled" if is_older(task.last_updated_at, settings.stall_quiet_minutes) else None


def _propose_action(task: Task, classification: StallClassification) -> tuple[StallAction, str]:
    if classification == "fresh-stalled":
        return "record", STALL_REASONS[classification]
    if task.workflow_run_step_id:
        return "fail", WORKFLOW_STEP_FAILURE
    if task.task_type in (*HEARTBEAT_TYPES, REROUTE_TYPE):
        return "fail", STALL_REASONS[classification]
    if get_resume_generation(task) >= _MAX_RESUMES:
        return "fail", "resume_budget_exhausted"
    return "supersede-resume", STALL_REASONS[classification]


async def _apply_remediation_hooks(services: Services, stall: Stall) -> Stall:
    task, session, now = stall.task, stall.session, clock.now_ms()
    event = HeartbeatRemediateEvent(
        task=task,
        session=session,
        classification=stall.classification,
        proposed_action=stall.action,
        reason=stall.reason,
        task_age_ms=now - clock.to_epoch_ms(task.last_updated_at),
        session_heartbeat_age_ms=now - clock.to_epoch_ms(session.last_heartbeat_at) if session else None,
    )
    try:
        changes = await HEARTBEAT_REMEDIATE.run_hooks(services, event)
    except BlockedError:
        return replace(stall, action="record")
    action = changes.get("proposed_action", stall.action)
    if action == "supersede-resume" and task.workflow_run_step_id:
        return replace(stall, action="fail", reason=WORKFLOW_STEP_FAILURE)
    return replace(stall, action=action)


async def remediate_stalled_task(services: Services, task_id: str) -> StallAction | None:
    """Choose an action outside any transaction, and apply it if the task is unchanged. Return the applied action."""
    find_current_stall = partial(find_stall, task_id=task_id, settings=services.settings)
    if (initial_stall := await services.database.lookup(find_current_stall)) is None:
        return None
    stall, resume_row = await _apply_remediation_hooks(services, initial_stall), None
    if stall.action == "supersede-resume":
        try:
            resume_row = await prepare_resume_task(services, stall.task, "crash_recovery")
        except BlockedError as error:
            stall = replace(stall, action="fail", reason=error.message)

    def apply_action(tx: Transaction) -> StallAction | None:
        task, current = stall.task, find_current_stall(tx, for_update=True)
        if current is None or (current.task, current.classification) != (task, stall.classification):
            return None
        if stall.action == "record" and tx.first(_SELECT_STALL_LOG, id=task.id, since=task.last_updated_at):
            return stall.action
        reason = STALL_REASONS[stall.classification]
        TASK_STALLED.emit(
            tx, TaskStalledEvent(task=task, classification=stall.classification, action=stall.action, reason=reason)
        )
        if resume_row:
            insert_resume_task(tx, task, resume_row, "crash_recovery", actor_id=None)
        elif stall.action == "fail":
            transition_task(tx, task, "failed", actor_id=None, failure_reason=stall.reason)
        else:
            append_task_log(tx, task, "task_stalled", None, stall.classification, actor_id=None)
        return stall.action

    return await services.database.write(apply_action)
