"""Creates the lead's follow-up when a worker's task completes or fails, and deletes expired tasks."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, select

from swarmlet.core import clock
from swarmlet.core.events import event_listener
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.periodic_jobs import batch_job
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.agents.repository import find_lead_id, get_agent
from swarmlet.swarm.tasks import tables, trigram_index
from swarmlet.swarm.tasks.continuations import is_awaited_by
from swarmlet.swarm.tasks.events import TASK_COMPLETED, TASK_FAILED, TASK_FOLLOW_UP, TaskEvent, TaskFollowUpEvent
from swarmlet.swarm.tasks.follow_ups import store_follow_up
from swarmlet.swarm.tasks.models import FOLLOW_UP_TYPE, FollowUpConfig, NewTask, Task
from swarmlet.swarm.tasks.repository import get_task, update_task_count
from swarmlet.swarm.tasks.service import apply_hook_changes, prepare_task_row
from swarmlet.swarm.tasks.tables import is_open, task_tags, tasks


@dataclass(frozen=True)
class FollowUpSection:
    """A feature contribution that adds a paragraph to a follow-up. It may raise RetryLaterError to delay it."""

    format_text: Callable[[Transaction, Task], str | None]


@event_listener(TASK_COMPLETED, TASK_FAILED)
def enqueue_follow_up(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if task.follow_up_config and task.follow_up_config.disabled:
        return
    if not (task.agent_id and (lead_id := find_lead_id(tx))) or get_agent(tx, task.agent_id).is_lead:
        return
    is_awaited = not task.follow_up_config and is_awaited_by(tx, task.id, lead_id)
    (check_awaited_follow_up if is_awaited else create_follow_up).enqueue(tx, task.id)


@outbox_handler("task.awaited-follow-up")
async def check_awaited_follow_up(services: Services, task_id: str) -> TransactionFunction[object] | None:
    """The lead's continuation gets the task's result, so a follow-up is needed only for a section, such as a change."""

    def has_section(tx: Transaction) -> bool:
        task = get_task(tx, task_id)
        return any(section.format_text(tx, task) for section in services.registry.list_contributions(FollowUpSection))

    return (lambda tx: create_follow_up.enqueue(tx, task_id)) if await services.database.lookup(has_section) else None


@outbox_handler("task.follow-up")
async def create_follow_up(services: Services, task_id: str) -> TransactionFunction[object] | None:
    task, follow_up = await services.database.lookup(
        lambda tx: (finished_task := get_task(tx, task_id), _build_follow_up(tx, finished_task, services))
    )
    if follow_up is None:
        return None
    fields = task.model_dump(include={"status", "output", "failure_reason"})
    fields.update(
        completed_task=task, worker_agent_id=task.agent_id, lead_agent_id=follow_up.agent_id, summary=follow_up.task
    )
    changes = await TASK_FOLLOW_UP.run_hooks(services, lambda: TaskFollowUpEvent.model_validate(fields))
    causes = [*task.causes, f"the follow-up of task {task.id}"] if task.causes else ()
    prepared_row = await prepare_task_row(
        services, apply_hook_changes(follow_up, changes), origin="followUp", causes=causes
    )
    return lambda tx: store_follow_up(tx, prepared_row)


def _build_follow_up(tx: Transaction, task: Task, services: Services) -> NewTask | None:
    lead_id, redactor = find_lead_id(tx), services.redactor
    if not (task.agent_id and lead_id):
        return None
    config = task.follow_up_config or FollowUpConfig.model_construct()
    if task.status == "completed":
        heading, instruction = "Worker task completed — review needed", config.on_completed
        outcome = f"Output: {redactor.redact_and_truncate(task.output or '(none)', 500)}"
    else:
        heading, instruction = "Worker task failed", config.on_failed
        outcome = f"Reason: {redactor.redact_and_truncate(task.failure_reason or '(none)', 500)}"
    paragraphs = [
        heading,
        f"Agent: {get_agent(tx, task.agent_id).name}\nTask: {redactor.redact_and_truncate(task.task, 200)}\n{outcome}",
        *(section.format_text(tx, task) for section in services.registry.list_contributions(FollowUpSection)),
        instruction,
        f"get-task-details with taskId {task.id} returns the full task.",
    ]
    text = "\n\n".join(filter(None, paragraphs))
    return NewTask.model_validate(
        {"task": text, "agentId": lead_id, "taskType": FOLLOW_UP_TYPE, "parentTaskId": task.id}
    )


_DELETE_BATCH_SIZE = 20

_c, _other = tasks.c, tasks.alias().c
_LOCK_EXPIRED = (
    select(_c.seq)
    .where(
        _c.last_updated_at < bindparam("cutoff"),
        ~is_open,
        ~select(_other.seq).where(_other.parent_task_id == _c.id).exists(),
        # Keep the newest row, so that its `seq` is not reused.
        _c.seq + 0 < select(func.max(_other.seq)).scalar_subquery(),
    )
    .order_by(_c.last_updated_at)
    .limit(_DELETE_BATCH_SIZE)
    .with_for_update(of=tasks, skip_locked=True)
)
_DELETE_TASK = delete(tasks).where(_c.seq == bindparam("seq")).returning(tasks)
_DELETE_TAG = delete(task_tags).where(task_tags.c.tag == bindparam("tag"), task_tags.c.task_id == bindparam("id"))
_DELETE_RELATED_ROWS = [
    delete(table).where(table.c.task_id == bindparam("id"))
    for table in (
        tables.task_logs,
        tables.task_attachments,
        tables.task_citations,
        tables.task_dependencies,
        tables.task_capabilities,
    )
]


@batch_job
def delete_expired_tasks(tx: Transaction, settings: Settings) -> bool:
    """A parent is kept until its children are deleted, because their Slack permissions and prompts depend on it."""
    if settings.task_days is None:
        return False
    expired_seqs = [
        row["seq"] for row in tx.all(_LOCK_EXPIRED, cutoff=clock.get_past_timestamp(days=settings.task_days))
    ]
    for seq in expired_seqs:
        task = Task.model_validate(tx.one(_DELETE_TASK, seq=seq))
        update_task_count(tx, task, -1)
        for tag in task.tags:
            tx.run(_DELETE_TAG, tag=tag, id=task.id)
        for statement in _DELETE_RELATED_ROWS:
            tx.run(statement, id=task.id)
    for block in {seq // trigram_index.BLOCK_SIZE for seq in expired_seqs}:
        trigram_index.delete_block_if_empty(tx, block)
    return bool(expired_seqs)
