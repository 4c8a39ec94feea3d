"""Stores what a progress report asks to keep: its `learning`, and with `persistMemory` the task's outcome."""

from swarmlet.core.context import CallContext
from swarmlet.core.identity import OPERATOR, Caller
from swarmlet.core.operations import QuotaCharge
from swarmlet.core.redaction import Redactor
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.memory import repository
from swarmlet.swarm.memory.events import MemoryWriteTarget, emit_memory_change, run_write_hooks
from swarmlet.swarm.search.repository import SHARED_AUDIENCE
from swarmlet.swarm.tasks.models import Learning, Task

_MAX_TASK_LENGTH = 800
"""Small enough that the start of the task's result is within the embedding model's input limit."""
_MAX_RESULT_LENGTH = 20_000


def store_task_outcome(tx: Transaction, task: Task, caller: Caller, redactor: Redactor) -> None:
    """Store the text and result of `task` as a memory, or update the memory that already exists for `task`."""
    result = task.output if task.status == "completed" else task.failure_reason
    task_text = redactor.redact_and_truncate(task.task, _MAX_TASK_LENGTH)
    result_text = redactor.redact_and_truncate(result or "", _MAX_RESULT_LENGTH)
    content = f"{task_text}\n\nThe task {task.status}.\n{result_text}".strip()
    agent_id, key = task.agent_id or caller.agent_id, f"agent/task_completion/{task.id}"
    if memory_id := repository.find_memory_id(tx, agent_id or caller.id, key):
        before = repository.get_memory_for_update(tx, OPERATOR, memory_id)
        if (after := repository.update_content(tx, before, content)) is not before:
            emit_memory_change(tx, "edited", after, caller.agent_id, is_automatic=True)
    else:
        memory = repository.insert_memory(
            tx, agent_id, content, source="task_completion", tags=task.tags, task_id=task.id, key=key
        )
        emit_memory_change(tx, "stored", memory, caller.agent_id, is_automatic=True)


async def prepare_learning(call: CallContext, task_id: str, learning: Learning) -> TransactionFunction[None]:
    """Return a transaction function that stores `learning` as a swarm memory, once for each task and text."""
    redactor = call.services.redactor
    content = redactor.redact_text(learning.text)
    tags = redactor.redact_value(["learning", *filter(None, [learning.workstream]), *learning.tags])
    agent_id, key = call.caller.agent_id, f"swarm/learning/{task_id}/{repository.compute_content_hash(content)[:16]}"
    if agent_id:
        await call.services.storage_quota.reserve_bytes(agent_id, QuotaCharge(), len(content.encode()))
    target = MemoryWriteTarget(scope="swarm", source="manual", tags=tags, key=key, owner_agent_id=agent_id)
    await run_write_hooks(call, "store", target, content)

    def insert_learning(tx: Transaction) -> None:
        if not repository.find_memory_id(tx, SHARED_AUDIENCE, key):
            memory = repository.insert_memory(tx, agent_id, content, scope="swarm", tags=tags, task_id=task_id, key=key)
            emit_memory_change(tx, "stored", memory, agent_id)

    return insert_learning
