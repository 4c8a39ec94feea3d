"""Gives the lead its `heartbeatMd` as a recurring task."""

import logging
import re

from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.hooks import BlockedError, GuardFailedError
from swarmlet.core.periodic_jobs import periodic_job
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.agents.repository import find_lead_id
from swarmlet.swarm.profiles.repository import find_current_version
from swarmlet.swarm.profiles.tables import checklist_tasks
from swarmlet.swarm.tasks.models import FINAL_STATUSES, NewTask
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row
from swarmlet.swarm.tasks.tables import tasks

_COMMENT_OR_HEADING = re.compile(r"<!--.*?(?:-->|\Z)|^#[^\n]*", re.DOTALL | re.MULTILINE)
_SELECT_LATEST = (
    select(checklist_tasks.c.created_at, tasks.c.id)
    .outerjoin_from(checklist_tasks, tasks, tasks.c.id == checklist_tasks.c.task_id)
    .where(checklist_tasks.c.agent_id == bindparam("agent_id"))
)
_UPSERT_LATEST = Upsert(checklist_tasks, update_columns=("task_id", "created_at"))

logger = logging.getLogger(__name__)


@periodic_job(lambda settings: min(60, settings.checklist_minutes * 60))
async def create_checklist_task(services: Services) -> None:
    interval_minutes = services.settings.checklist_minutes
    if not (checklist := await services.database.lookup(lambda tx: _find_due_checklist(tx, interval_minutes))):
        return
    fields = {
        "task": f"Go through your standing checklist, and act on what needs it.\n\n{checklist['content']}",
        "agentId": checklist["agent_id"],
        "taskType": "heartbeat-checklist",
        "tags": ["checklist", "auto-generated"],
        "priority": 60,
    }
    try:
        row = await prepare_task_row(services, NewTask.model_validate(fields), origin="heartbeat")
    except BlockedError:
        row = None
    except GuardFailedError as error:
        logger.warning("The checklist task will be retried: %s", error)
        return

    def insert_if_due(tx: Transaction) -> None:
        tx.acquire_lock("checklist")
        if _find_due_checklist(tx, interval_minutes):
            task_id = insert_task(tx, row).id if row else None
            tx.one(_UPSERT_LATEST, agent_id=checklist["agent_id"], task_id=task_id, created_at=clock.now())

    await services.database.write(insert_if_due)


def _find_due_checklist(tx: Transaction, interval_minutes: float) -> Row | None:
    """Return the lead's `heartbeatMd` if it has items, the interval has passed and the previous task has ended."""
    lead_id = find_lead_id(tx)
    checklist = find_current_version(tx, lead_id, "heartbeatMd") if lead_id else None
    if not (checklist and re.search(r"\w", _COMMENT_OR_HEADING.sub("", checklist["content"]))):
        return None
    latest = tx.first(_SELECT_LATEST, agent_id=lead_id) or {"id": None, "created_at": checklist["created_at"]}
    if latest["created_at"] > clock.get_past_timestamp(minutes=interval_minutes):
        return None
    return None if latest["id"] and get_latest_task(tx, latest["id"]).status not in FINAL_STATUSES else checklist
