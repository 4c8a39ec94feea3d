"""Operations that send steering messages, and that a worker uses to deliver them."""

from functools import partial
from typing import ClassVar, Literal

from pydantic import Field

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.long_poll import WaitMs, start_long_poll
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import ENVELOPE, Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.repository import UPDATE_AGENT
from swarmlet.swarm.steering.events import TaskSteerEvent
from swarmlet.swarm.steering.models import (
    SteeringMessage,
    SteeringOutcome,
    SteeringSender,
    SteeringSource,
    SteeringText,
)
from swarmlet.swarm.steering.promotion import prepare_follow_up, promote_messages
from swarmlet.swarm.steering.repository import get_message, get_steering_channel, list_messages, update_message
from swarmlet.swarm.steering.service import prepare_steering
from swarmlet.swarm.tasks.models import SteerMode, Task, TaskArguments
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import require_assignee

_SOURCE_BY_SURFACE: dict[str, SteeringSource] = {"rest": "api", "mcp": "mcp", "script": "script"}


class SteerArguments(IdempotentArguments, TaskArguments):
    message: SteeringText
    mode: SteerMode = "queue"
    """`queue` waits for the agent's current tool call, and `steer` interrupts it."""
    on_unsupported: Literal["degrade", "fail"] = "degrade"
    """`degrade` falls back to `queue`, and then to a follow-up task."""


def _format_outcome(result: SteeringOutcome) -> str:
    if result.outcome == "promoted":
        return "The task cannot read messages, so this one becomes a follow-up task."
    return (
        "The agent is being interrupted with the message." if result.outcome == "steered" else "The message is queued."
    )


@operation(
    "POST /api/tasks/{taskId}/steer",
    name="steer_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["message"],
    tool="steer-task",
    sdk={"task_steer": Shape.BODY},
    format_message=_format_outcome,
)
async def steer_task(call: CallContext, args: SteerArguments) -> SteeringOutcome:
    """Send a message to the agent that works on a task. Only its creator or a lead may call this."""
    caller, task = call.caller, await call.services.database.lookup(partial(get_latest_task, task_id=args.task_id))
    if not caller.can_manage(task.creator_agent_id):
        raise ForbiddenError("only a task's creator, a lead or the operator may steer it.")
    request = TaskSteerEvent(
        task=task,
        message=args.message,
        mode=args.mode,
        source="ui" if call.is_from_dashboard else _SOURCE_BY_SURFACE[call.via],
        sender=SteeringSender(kind="agent", agent_id=caller.id)
        if caller.agent_id
        else SteeringSender(kind="user", user_id=caller.id),
    )
    may_degrade = args.on_unsupported == "degrade"
    return await call.commit(await prepare_steering(call.services, request, may_degrade=may_degrade, call=call))


class MessageList(Result):
    messages: list[SteeringMessage]


@operation(
    "GET /api/tasks/{taskId}/steering-messages", name="list_steering_messages", topic="tasks", access=Access.LOOKUP
)
def list_task_messages(call: CallContext, args: TaskArguments, tx: Transaction) -> MessageList:
    """List a task's steering messages, oldest first. Those of a superseded task are with its successor."""
    return MessageList(messages=list_messages(tx, get_latest_task(tx, args.task_id).id))


class PendingArguments(TaskArguments):
    after: Id | None = None
    """A message's id. Only later messages are returned."""
    wait_ms: WaitMs = 0
    """How long to wait for a message, in milliseconds."""


@operation("GET /api/steering-messages", name="poll_steering_messages", topic="tasks", access=Access.READ)
async def poll_messages(call: CallContext, args: PendingArguments) -> MessageList:
    """List a task's pending steering messages, oldest first."""

    def list_pending_messages(tx: Transaction) -> list[SteeringMessage]:
        messages = list_messages(tx, args.task_id)
        start = next((index + 1 for index, message in enumerate(messages) if message.id == args.after), 0)
        return [message for message in messages[start:] if message.status == "pending"]

    database = call.services.database
    with database.listen(get_steering_channel(args.task_id)) as changed:
        async with start_long_poll(call, changed, args.wait_ms) as long_poll:
            while not (messages := await database.lookup(list_pending_messages)) and await long_poll.wait_for_event():
                pass
    return MessageList(messages=messages)


class MessageArguments(Arguments):
    aliases: ClassVar = {"id": "steeringMessageId"}

    steering_message_id: Id


class MessageResult(Result):
    message: SteeringMessage
    promoted_task_id: str | None = None


def _get_own_message(
    tx: Transaction, call: CallContext, args: MessageArguments, *, for_update: bool = True
) -> tuple[SteeringMessage, Task]:
    task = get_latest_task(tx, get_message(tx, args.steering_message_id).task_id, for_update=for_update)
    require_assignee(task, call.caller)
    return get_message(tx, args.steering_message_id), task  # It may have changed before the task was locked.


class DeliveredArguments(MessageArguments):
    mode: SteerMode


@operation(
    "POST /api/steering-messages/{steeringMessageId}/delivered",
    name="mark_steering_delivered",
    topic="tasks",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    is_worker_protocol=True,
)
def mark_delivered(call: CallContext, args: DeliveredArguments, tx: Transaction) -> MessageResult:
    """Report that your harness has received a pending message."""
    message, _ = _get_own_message(tx, call, args)
    if message.status == "pending":
        message = update_message(tx, message, status="delivered", delivered_mode=args.mode, delivered_at=clock.now())
    return MessageResult(message=message)


class AcceptArguments(MessageArguments):
    note: str | None = Field(None, max_length=500)
    """How you will act on it."""


@operation(
    "POST /api/steering-messages/{steeringMessageId}/handled",
    name="accept_steer",
    topic="tasks",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="accept-steer",
    mcp_result_key=ENVELOPE,
)
def accept_message(call: CallContext, args: AcceptArguments, tx: Transaction) -> MessageResult:
    """Acknowledge a message that was marked `[steering <id>]`."""
    message, _ = _get_own_message(tx, call, args)
    if message.status in ("pending", "delivered"):
        note = call.services.redactor.redact_value(args.note)
        message = update_message(tx, message, status="handled", handled_at=clock.now(), handled_note=note)
    return MessageResult(message=message)


class UndeliverableArguments(MessageArguments):
    reason: str = Field(max_length=500)


@operation(
    "POST /api/steering-messages/{steeringMessageId}/undeliverable",
    name="mark_steering_undeliverable",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def mark_undeliverable(call: CallContext, args: UndeliverableArguments) -> MessageResult:
    """Report that your harness cannot receive a pending message, which then becomes a follow-up task."""
    services = call.services
    initial_message, task = await services.database.lookup(
        lambda tx: _get_own_message(tx, call, args, for_update=False)
    )
    follow_up_row = await prepare_follow_up(services, task, [initial_message.body])

    def promote_message(tx: Transaction) -> MessageResult:
        message, _ = _get_own_message(tx, call, args)
        if message.status == "pending":
            promote_messages(tx, [message], follow_up_row)
            message = update_message(tx, message, handled_note=services.redactor.redact_text(args.reason))
        return MessageResult(message=message, promoted_task_id=message.promoted_task_id)

    return await call.commit(promote_message)


class SteerModesArguments(Arguments):
    steer_modes: list[SteerMode] = Field(max_length=2)


@operation(
    "PUT /api/me/steer-modes",
    name="declare_steer_modes",
    topic="agents",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=204,
    is_worker_protocol=True,
)
def declare_steer_modes(call: CallContext, args: SteerModesArguments, tx: Transaction) -> Result:
    """Declare how you deliver steering messages to a running task. `swarmlet worker` does so at start-up."""
    tx.run(UPDATE_AGENT, agent_id=call.caller.require_agent_id(), steer_modes=args.steer_modes)
    return Result()
