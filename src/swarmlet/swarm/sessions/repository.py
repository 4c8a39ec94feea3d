from sqlalchemy import bindparam, delete, select, update

from swarmlet.storage.database import Transaction
from swarmlet.swarm.sessions.models import Session
from swarmlet.swarm.sessions.tables import active_sessions
from swarmlet.swarm.tasks.models import Task

_has_task_id = active_sessions.c.task_id == bindparam("task")
_SELECT_SESSION = select(active_sessions).where(_has_task_id)
UPDATE_SESSION = update(active_sessions).where(_has_task_id)
DELETE_SESSION = delete(active_sessions).where(_has_task_id)


def find_session(tx: Transaction, task_id: str) -> Session | None:
    row = tx.first(_SELECT_SESSION, task=task_id)
    return Session.model_validate(row) if row else None


def find_assignee_session(tx: Transaction, task: Task) -> Session | None:
    """Return the session of `task`, unless it belongs to a previous assignee."""
    session = find_session(tx, task.id)
    return session if session and session.agent_id == task.assignee_id else None
