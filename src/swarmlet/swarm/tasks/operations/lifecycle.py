"""Operations that create, assign, pause and cancel tasks."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from pydantic import Field
from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError, InvalidError
from swarmlet.core.events import build_request_info
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Caller
from swarmlet.core.models import Arguments, Id, Result, SurfaceFlag
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.agents.repository import UPDATE_AGENT, find_lead_id, get_agent, resolve_agent_id
from swarmlet.swarm.agents.tables import agents
from swarmlet.swarm.tasks.models import (
    FINAL_STATUSES,
    Dependencies,
    Label,
    MaxCostUsd,
    ModelTier,
    NewTask,
    Note,
    Priority,
    Tags,
    Task,
    TaskArguments,
    TaskStatus,
    TaskText,
    TaskType,
    TimeoutSeconds,
    describe_final_status,
)
from swarmlet.swarm.tasks.repository import get_latest_task, get_task
from swarmlet.swarm.tasks.service import (
    insert_task,
    prepare_task_for_call,
    require_assignee,
    require_backlog_access,
    require_startable,
    return_from_backlog,
    transition_task,
)
from swarmlet.swarm.tasks.start_gate import StartGate


class ActionArguments(Arguments):
    action: Literal["create", "claim", "release", "accept", "reject", "to_backlog", "from_backlog"]
    task_id: Id | None = None
    """Required for every action except `create`."""
    reason: Note | None = None
    """For `reject`."""
    task: TaskText | None = None
    """For `create` only, like the arguments after it."""
    task_type: TaskType | None = None
    tags: Tags = []
    priority: Priority = 50
    depends_on: Dependencies = []
    vcs_repo: Label | None = None
    max_cost_usd: MaxCostUsd | None = None
    timeout_seconds: TimeoutSeconds | None = None


class _Action(NamedTuple):
    caller: Caller
    reason: str | None
    gate: StartGate


def _claim_task(tx: Transaction, task: Task, action: _Action) -> Task:
    agent_id = action.caller.require_agent_id()
    require_startable(tx, task, agent_id, action.gate)
    return transition_task(tx, task, "in_progress", actor_id=agent_id, agent_id=agent_id)


def _release_task(tx: Transaction, task: Task, action: _Action) -> Task:
    require_assignee(task, action.caller)
    return transition_task(tx, task, "unassigned", actor_id=action.caller.agent_id, agent_id=None, offered_to=None)


def _accept_offer(tx: Transaction, task: Task, action: _Action) -> Task:
    _require_offer(task, action.caller)
    action.gate.check_start(tx, task, action.caller.id, is_offer=True)
    return transition_task(
        tx, task, "pending", actor_id=action.caller.id, agent_id=action.caller.id, accepted_at=clock.now()
    )


def _reject_offer(tx: Transaction, task: Task, action: _Action) -> Task:
    _require_offer(task, action.caller)
    return transition_task(
        tx,
        task,
        "unassigned",
        actor_id=action.caller.id,
        offered_to=None,
        offered_at=None,
        rejection_reason=action.reason,
    )


def _return_from_backlog(tx: Transaction, task: Task, action: _Action) -> Task:
    require_backlog_access(tx, task, action.caller)
    return return_from_backlog(tx, task, actor_id=action.caller.agent_id)


def _require_offer(task: Task, caller: Caller) -> None:
    if task.offered_to != caller.id:
        raise ForbiddenError(f"task {task.id} was offered to another agent.")


def _lock_task_in_status(tx: Transaction, task_id: str, action: str, *allowed_statuses: TaskStatus) -> Task:
    task = get_task(tx, task_id, for_update=True)
    if task.status not in allowed_statuses:
        raise ConflictError(
            f"Task {task.id} is {task.status}; `{action}` requires the status {' or '.join(allowed_statuses)}.",
            code="wrong_state",
        )
    return task


type _ActionHandler = Callable[[Transaction, Task, _Action], Task]
_ACTIONS: dict[str, tuple[tuple[TaskStatus, ...], _ActionHandler]] = {
    "claim": (("unassigned",), _claim_task),
    "release": (("pending", "in_progress"), _release_task),
    "accept": (("offered", "reviewing"), _accept_offer),
    "reject": (("offered", "reviewing"), _reject_offer),
    "to_backlog": (
        ("unassigned",),
        lambda tx, task, action: transition_task(tx, task, "backlog", actor_id=action.caller.agent_id),
    ),
    "from_backlog": (("backlog",), _return_from_backlog),
}


@operation(
    "POST /api/tasks/action",
    name="act_on_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["task", "reason"],
    quota=None,
    tool="task-action",
    sdk={"task_action": Shape.TOOL},
    mcp_result_key="task",
    format_message=lambda task: f"Task {task.id} is {task.status}.",
)
async def apply_task_action(call: CallContext, args: ActionArguments) -> Task:
    """Create a pool task, claim or release a task, accept or reject an offer, or move a task to or from the backlog."""
    if args.action == "create":
        if args.task is None:
            raise ArgumentsError("`create` requires `task`, the task's instructions.")
        new_task = NewTask.model_validate(args.model_dump(by_alias=True, include=set(NewTask.model_fields)))
        prepared_row = await prepare_task_for_call(call, new_task)
        return await call.commit(lambda tx: insert_task(tx, prepared_row))
    if (task_id := args.task_id) is None:
        raise ArgumentsError(f"`{args.action}` requires `taskId`.")
    allowed_statuses, handler = _ACTIONS[args.action]
    action = _Action(call.caller, call.services.redactor.redact_value(args.reason), StartGate(call))

    def apply_action(tx: Transaction) -> Task:
        return handler(tx, _lock_task_in_status(tx, task_id, args.action, *allowed_statuses), action)

    return await action.gate.commit(apply_action)


class CancelArguments(TaskArguments):
    reason: Note | None = None


class Changed(Result):
    success: bool
    task: Task


@operation(
    "POST /api/tasks/{taskId}/cancel",
    name="cancel_task",
    topic="tasks",
    access=Access.WRITE,
    unchecked_arguments=["reason"],
    quota=None,
    tool="cancel-task",
    sdk={"task_cancel": Shape.BODY},
    format_message=lambda result: f"Cancelled task {result.task.id}.",
)
def cancel_task(call: CallContext, args: CancelArguments, tx: Transaction) -> Changed:
    """Cancel an open task. Tasks that depend on it fail. Only its creator or a lead may call this."""
    task = get_task(tx, args.task_id, for_update=True)
    if not call.caller.can_manage(task.creator_agent_id):
        raise ForbiddenError("only a task's creator, a lead or the operator may cancel it.")
    if task.status in FINAL_STATUSES:
        raise InvalidError(describe_final_status(task), code="wrong_state")
    reason = call.services.redactor.redact_value(args.reason)
    cancelled = transition_task(tx, task, "cancelled", actor_id=call.caller.agent_id, failure_reason=reason)
    return Changed(success=True, task=cancelled)


@operation("POST /api/tasks/{taskId}/pause", name="pause_task", topic="tasks", access=Access.WRITE, quota=None)
def pause_task(call: CallContext, args: TaskArguments, tx: Transaction) -> Changed:
    """Pause your in-progress task. It stays assigned to you, uses no capacity and is never considered stalled."""
    task = _lock_task_in_status(tx, args.task_id, "pause", "in_progress")
    require_assignee(task, call.caller)
    return Changed(success=True, task=transition_task(tx, task, "paused", actor_id=call.caller.agent_id))


@operation(
    "POST /api/tasks/{taskId}/resume",
    name="resume_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=None,
)
async def resume_task(call: CallContext, args: TaskArguments) -> Changed:
    """Return a paused task to `in_progress`. Its agent must have capacity and budget for it."""
    gate = StartGate(call)

    def start_paused_task(tx: Transaction) -> Changed:
        task = _lock_task_in_status(tx, args.task_id, "resume", "paused")
        require_assignee(task, call.caller)
        assert task.agent_id is not None
        require_startable(tx, task, task.agent_id, gate)
        return Changed(success=True, task=transition_task(tx, task, "in_progress", actor_id=call.caller.agent_id))

    return await gate.commit(start_paused_task)


_SELECT_DECLARED_TIERS = select(agents.c.model_tiers).where(agents.c.model_tiers.is_not(None))
_SELECT_AGENT_TIERS = _SELECT_DECLARED_TIERS.where(agents.c.id == bindparam("agent_id"))
_SELECT_POOL_TIERS = _SELECT_DECLARED_TIERS.where(~agents.c.is_lead)


class ModelTiersArguments(Arguments):
    model_tiers: list[ModelTier] = Field(max_length=4)


@operation(
    "PUT /api/me/model-tiers", name="declare_model_tiers", topic="agents", access=Access.WRITE, quota=None, status=204
)
def declare_model_tiers(call: CallContext, args: ModelTiersArguments, tx: Transaction) -> Result:
    """Declare that you apply a task's `effort` and these `modelTier` values. `swarmlet worker` does so at start-up."""
    tx.run(UPDATE_AGENT, agent_id=call.caller.require_agent_id(), model_tiers=args.model_tiers)
    return Result()


def get_model_warning(tx: Transaction, task: Task) -> str | None:
    """Return a warning if `task` has a `modelTier` or an `effort` that its possible recipients do not apply."""
    fields = [name for name, value in (("`modelTier`", task.model_tier), ("`effort`", task.effort)) if value]
    if not fields:
        return None
    rows = tx.all(_SELECT_AGENT_TIERS, agent_id=task.assignee_id) if task.assignee_id else tx.all(_SELECT_POOL_TIERS)
    recipient = f"the agent `{task.assignee_id}`" if task.assignee_id else "an agent in the pool"
    if not rows:
        return f"No effect from {' or '.join(fields)} unless {recipient} is run by `swarmlet worker`."
    if task.model_tier and task.model:
        return "No effect from `modelTier`, because `model` overrides it."
    if task.model_tier and not any(task.model_tier in row["model_tiers"] for row in rows):
        return f"No effect from `modelTier` unless {recipient} has `--model-tier {task.model_tier}=MODEL`."
    return None


_MIN_ROUTING_NOTE_LENGTH = 10


class SendArguments(IdempotentArguments, NewTask):
    offer_mode: bool = False
    """Offer the task to `agentId`, which may reject it. Allowed even if the agent is at capacity."""
    allow_duplicate: bool = False
    """Has no effect: similar tasks are never deduplicated. Use `idempotencyKey`."""
    validates_routing: SurfaceFlag = True
    defaults_to_lead: SurfaceFlag = False


class SentTask(Task):
    warning: str | None = None
    """Present if `modelTier` or `effort` can have no effect."""


@operation(
    "POST /api/tasks",
    name="send_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["task", "title"],
    tool="send-task",
    sdk={"task_send": Shape.TOOL},
    status=201,
    mcp_result_key="task",
    format_message=lambda task: f"Created task {task.id}; it is {task.status}. {task.warning or ''}".rstrip(),
    surface_defaults={"rest": {"validates_routing": False, "defaults_to_lead": True}},
)
async def send_task(call: CallContext, args: SendArguments) -> SentTask:
    """Assign or offer a task to an agent, by its id or its name, or add the task to the pool for any worker.

    Over REST the routing fields are optional, an agent at capacity is accepted, and a task without an agent is assigned
    to the lead.
    """
    if args.agent_id or args.offered_to:
        args.agent_id, args.offered_to = await call.services.database.lookup(
            lambda tx: [name and resolve_agent_id(tx, name) for name in (args.agent_id, args.offered_to)]
        )
    if args.offered_to and args.agent_id not in (None, args.offered_to):
        raise ArgumentsError("`agentId` and `offeredTo` name different agents. Pass only one of them.")
    recipient = args.offered_to or args.agent_id
    if recipient and args.validates_routing:
        _require_routing_fields(args)
        # A script runs as its owner, so a scheduled script or a workflow must be able to send its owner a task.
        if recipient == call.caller.id and build_request_info(call).call_origin != "script-sdk":
            raise InvalidError("You cannot send a task to yourself. Create and claim one with task-action.")
    if args.offer_mode and recipient:
        args.offered_to = recipient
    if call.source_task_id and not args.parent_task_id:
        args.parent_task_id = call.source_task_id
    prepared_row = await prepare_task_for_call(call, args)

    def route_and_insert(tx: Transaction) -> Task:
        if prepared_row.get("offered_to"):
            return insert_task(tx, prepared_row)
        if "agent_id" not in prepared_row:
            return insert_task(tx, {**prepared_row, "agent_id": _find_default_agent_id(tx, call, args)})
        # The caller cannot correct an agent that a hook chose, so that task is queued regardless of capacity.
        if args.agent_id and args.agent_id == prepared_row["agent_id"] and args.validates_routing:
            _require_capacity(tx, args.agent_id)
        return insert_task(tx, prepared_row)

    def insert_and_build_result(tx: Transaction) -> SentTask:
        task = route_and_insert(tx)
        return SentTask.model_validate(vars(task) | {"warning": get_model_warning(tx, task)})

    return await call.commit(insert_and_build_result)


def _require_routing_fields(args: SendArguments) -> None:
    if not (args.routing_reason and args.routing_note and len(args.routing_note) >= _MIN_ROUTING_NOTE_LENGTH):
        raise ArgumentsError(
            "`agentId` requires `routingReason` (human_pinned, skill, continuity, reroute_fault or overflow) and "
            "a `routingNote` of 10 to 200 characters that explains the choice. Omit all three to send the task "
            "to the pool."
        )


def _find_default_agent_id(tx: Transaction, call: CallContext, args: SendArguments) -> str | None:
    if args.defaults_to_lead:
        return find_lead_id(tx)
    parent_agent_id = get_latest_task(tx, args.parent_task_id).agent_id if args.parent_task_id else None
    # Subtasks of the caller's own task are meant for other agents.
    return None if parent_agent_id == call.caller.id else parent_agent_id


def _require_capacity(tx: Transaction, agent_id: str) -> None:
    agent = get_agent(tx, agent_id)
    # No other agent can replace a lead, so its tasks are queued regardless of capacity.
    if not (agent.capacity.available or agent.is_lead):
        raise ConflictError(
            f"{agent.name} is at its capacity of {agent.max_tasks}. Offer the task with `offerMode`, "
            "or omit `agentId` to send it to the pool.",
            code="agent_full",
        )
