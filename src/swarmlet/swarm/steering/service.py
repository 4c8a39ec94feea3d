"""Stores a steering message for a task's harness, or promotes it if the task has no harness that can read it."""

from functools import partial
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.steering.events import TASK_STEER, TASK_STEERED, TaskSteerEvent
from swarmlet.swarm.steering.models import SteeringMessage, SteeringOutcome, UnsupportedModeError
from swarmlet.swarm.steering.promotion import prepare_follow_up, promote_messages, promote_unresolved_messages
from swarmlet.swarm.steering.repository import insert_message, list_messages
from swarmlet.swarm.tasks.models import FINAL_STATUSES, SteerMode, Task
from swarmlet.swarm.tasks.repository import get_latest_task, list_steer_modes

MAX_MESSAGES_PER_TASK = 40
"""So many messages of the maximum length still fit in the text of one follow-up task."""


async def prepare_steering(
    services: Services, request: TaskSteerEvent, *, may_degrade: bool = True, call: CallContext | None = None
) -> TransactionFunction[SteeringOutcome]:
    """Run the hooks, and return the transaction that stores the message. Call this outside any transaction."""
    changes = await TASK_STEER.run_hooks(services, request, call=call)
    await services.redactor.refresh()
    body = services.redactor.redact_text(changes.get("message", request.message))
    is_steerable = await services.database.lookup(partial(list_steer_modes, task=request.task))
    follow_up_row = (
        await prepare_follow_up(services, request.task, [body]) if may_degrade and not is_steerable else None
    )

    def store_message(tx: Transaction) -> SteeringOutcome:
        task = get_latest_task(tx, request.task.id, for_update=True)
        supported_modes = list_steer_modes(tx, task)
        if not (may_degrade or request.mode in supported_modes):
            raise UnsupportedModeError(
                f"Task {task.id} is {task.status} and does not support the `mode` `{request.mode}`.",
                supportedSteerModes=supported_modes,
            )
        mode: SteerMode = request.mode if request.mode in supported_modes else "queue"
        message = _insert_pending_message(tx, task, request, body, mode)
        TASK_STEERED.emit(tx, lambda: request.model_copy(update={"task": task, "message": body, "mode": mode}))
        outcome = SteeringOutcome(
            outcome="steered" if mode == "steer" else "queued",
            effective_mode=mode,
            degraded_from=None if request.mode in supported_modes else request.mode,
            steering_message_id=message.id,
        )
        if follow_up_row and not supported_modes:
            outcome.outcome, outcome.promoted_task_id = "promoted", promote_messages(tx, [message], follow_up_row)
        elif task.status in FINAL_STATUSES:  # It finished after the lookup above.
            outcome.outcome = "promoted"
            promote_unresolved_messages.enqueue(tx, task.id)
        return outcome

    return store_message


def _insert_pending_message(
    tx: Transaction, task: Task, request: TaskSteerEvent, body: str, mode: SteerMode
) -> SteeringMessage:
    if len(list_messages(tx, task.id)) >= MAX_MESSAGES_PER_TASK:
        raise ConflictError(
            f"Task {task.id} has the maximum of {MAX_MESSAGES_PER_TASK} steering messages. Send a new task instead.",
            code="too_many_messages",
        )
    return insert_message(
        tx,
        id=str(uuid4()),
        task_id=task.id,
        body=body,
        status="pending",
        mode=mode,
        source=request.source,
        created_by_kind=request.sender.kind,
        created_by_agent_id=request.sender.agent_id,
        created_by_user_id=request.sender.user_id,
        created_at=clock.now(),
    )
