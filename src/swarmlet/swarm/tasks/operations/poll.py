"""`poll-task`, and the notifier that wakes long polls."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.hooks import BlockedError
from swarmlet.core.long_poll import MAX_WAIT_MS, WaitMs, start_long_poll
from swarmlet.core.models import Arguments, Result, SurfaceFlag
from swarmlet.core.operations import Access, Shape, SideEffects, operation
from swarmlet.storage.database import Database, Transaction
from swarmlet.swarm.agents.service import mark_agent_online
from swarmlet.swarm.budgets.models import BudgetExceededError, BudgetScope
from swarmlet.swarm.tasks.models import Task
from swarmlet.swarm.tasks.repository import get_task, list_agents_with_work, list_queued_task_ids, lock_next_task
from swarmlet.swarm.tasks.service import transition_task
from swarmlet.swarm.tasks.start_gate import StartGate
from swarmlet.swarm.tasks.tables import is_open, tasks

_POLL_INTERVAL_SECONDS = 2
"""A fallback for a task that was locked when its poll arrived."""
_DEBOUNCE_SECONDS = 0.01
"""Lets one query serve a burst of changes."""


class PollNotifier:
    """Runs one query for all polls that wait on this server, and wakes only those that can claim a task."""

    def __init__(self, database: Database, queue_changed: asyncio.Event) -> None:
        self._database = database
        self._queue_changed = queue_changed
        self._waiters: dict[asyncio.Event, str] = {}
        self._notified: set[asyncio.Event] = set()

    @contextmanager
    def register_waiter(self, agent_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set when `agent_id` can claim a task."""
        event = asyncio.Event()
        self._waiters[event] = agent_id
        try:
            yield event
        finally:
            del self._waiters[event]
            if event in self._notified:
                # The waiter may not have claimed its task, and no other waiter was notified of it.
                self._notified.remove(event)
                self._queue_changed.set()

    async def run_notification_loop(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL_SECONDS):
                    await self._queue_changed.wait()
            self._queue_changed.clear()
            await self._notify_waiters()
            await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def _notify_waiters(self) -> None:
        events_by_agent: dict[str, asyncio.Event] = {}
        for event, agent_id in self._waiters.items():
            events_by_agent.setdefault(agent_id, event)
        if not events_by_agent:
            return
        for agent_id in await self._database.lookup(lambda tx: list_agents_with_work(tx, events_by_agent)):
            if (event := events_by_agent[agent_id]) in self._waiters:
                self._notified.add(event)
                event.set()
            else:
                self._queue_changed.set()


class PollArguments(Arguments):
    wait_ms: WaitMs | None = None
    """How long to wait for a task, in milliseconds. Defaults to 55000 over MCP, and otherwise to 0."""
    is_detailed: SurfaceFlag = False


class Trigger(Result):
    type: Literal["task_offered", "task_assigned", "budget_refused", "start_blocked"]
    """The last two mean that a budget or an extension keeps the task queued. Wait before you poll again."""
    task_id: str
    task: Task | None = None
    """Absent if the task stays queued."""
    reason: str | None = None
    """Why the task stays queued."""
    cause: BudgetScope | None = None
    """The scope of the spent budget. Only its two amounts are present."""
    reset_at: str | None = None
    agent_spend: float | None = None
    agent_budget: float | None = None
    global_spend: float | None = None
    global_budget: float | None = None


class Poll(Result):
    trigger: Trigger | None
    task: Task | None = None
    """The task now assigned to you. This field and those after it are returned only over MCP."""
    offered_tasks: list[Task] | None = None
    available_count: int | None = None
    """The number of tasks remaining in the pool."""
    waited_for_seconds: int | None = None
    should_exit: bool | None = None
    """True if no task was available."""


class _NoTaskError(Exception):
    """Rolls back the transaction, so that it is not recorded as the call's result."""


def _format_poll_message(poll: Poll) -> str:
    if poll.trigger is None:
        return "There is no task for you."
    if poll.trigger.task is None:
        return f"You cannot start a task now. {poll.trigger.reason}"
    if poll.trigger.type == "task_offered":
        return f"Task {poll.trigger.task_id} is offered to you. Accept or reject it with task-action."
    return f"Task {poll.trigger.task_id} is assigned to you and in progress."


@operation(
    "GET /api/poll",
    name="poll_task",
    topic="tasks",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    quota=None,
    tool="poll-task",
    sdk={"task_poll": Shape.BODY},
    format_message=_format_poll_message,
    surface_defaults={"mcp": {"wait_ms": MAX_WAIT_MS, "is_detailed": True}},
)
async def poll_task(call: CallContext, args: PollArguments) -> Poll:
    """Claim your next task: an offer, then a task assigned to you, then (for a worker) a pool task.

    The order is highest priority first, then oldest. A task that is not an offer becomes `in_progress`.
    """
    agent_id, database, started_at_ms = call.caller.require_agent_id(), call.services.database, clock.now_ms()
    gate = StartGate(call)

    def build_result(tx: Transaction, trigger: Trigger | None) -> Poll:
        return _build_detailed_result(tx, trigger, started_at_ms) if args.is_detailed else Poll(trigger=trigger)

    try:
        if call.caller.is_dry_run:
            state = call.get_dry_run_state()
            poll = await gate.commit(lambda tx: build_result(tx, _claim_nth_task(tx, gate, state.polled_task_count)))
            state.polled_task_count += poll.trigger is not None
            return poll
        if claimed_poll := await _wait_for_claim(gate, args.wait_ms or 0, build_result):
            return claimed_poll
        trigger = None
    except (BudgetExceededError, BlockedError) as error:
        # Returning at once, instead of waiting, lets `PollNotifier` wake another agent for the task.
        trigger = _build_refusal_trigger(gate.last_start.task, error)
        if not call.caller.is_dry_run:
            await database.write(lambda tx: mark_agent_online(tx, agent_id))
    return await database.lookup(lambda tx: build_result(tx, trigger))


async def _wait_for_claim(
    gate: StartGate, wait_ms: int, build_result: Callable[[Transaction, Trigger], Poll]
) -> Poll | None:
    call = gate.call
    agent_id, database = call.caller.id, call.services.database
    original_task: Task | None = None

    def claim_next_task(tx: Transaction, task_id: str | None = None) -> Poll:
        nonlocal original_task
        if long_poll.is_aborted or (original_task := lock_next_task(tx, agent_id, task_id)) is None:
            raise _NoTaskError
        mark_agent_online(tx, agent_id)
        return build_result(tx, _claim_task(tx, original_task, gate))

    async def claim_first_allowed_task() -> Poll:
        try:
            return await gate.commit(claim_next_task)
        except BlockedError:
            blocked_start = gate.last_start
            for task_id in await database.read(partial(list_queued_task_ids, agent_id=agent_id)):
                if task_id != blocked_start.task.id and not long_poll.is_aborted:
                    with suppress(_NoTaskError, BlockedError):
                        return await gate.commit(partial(claim_next_task, task_id=task_id))
            gate.last_start = blocked_start
            raise

    async def try_claim() -> Poll | None:
        with suppress(_NoTaskError):
            poll = await claim_first_allowed_task()
            if not long_poll.is_aborted:
                return poll
            await database.write(partial(_revert_claim, original_task=original_task, trigger=poll.trigger))
        return None

    with call.services.task_pollers.register_waiter(agent_id) as event:
        async with start_long_poll(call, event, wait_ms) as long_poll:
            if (poll := await try_claim()) is None and not long_poll.is_aborted:
                await database.write(lambda tx: mark_agent_online(tx, agent_id))
            while poll is None and await long_poll.wait_for_event():
                poll = await try_claim()
    return poll


def _claim_nth_task(tx: Transaction, gate: StartGate, skip_count: int) -> Trigger | None:
    trigger = None
    for _ in range(skip_count + 1):
        if (task := lock_next_task(tx, gate.call.caller.id)) is None:
            return None
        trigger = _claim_task(tx, task, gate)
    return trigger


def _claim_task(tx: Transaction, task: Task, gate: StartGate) -> Trigger:
    agent_id, is_offer = gate.call.caller.id, task.status == "offered"
    gate.check_start(tx, task, agent_id, is_offer=is_offer)
    if is_offer:
        return Trigger(
            type="task_offered", task_id=task.id, task=transition_task(tx, task, "reviewing", actor_id=agent_id)
        )
    claimed_task = transition_task(tx, task, "in_progress", actor_id=agent_id, agent_id=agent_id)
    return Trigger(type="task_assigned", task_id=task.id, task=claimed_task)


def _build_refusal_trigger(task: Task, error: BudgetExceededError | BlockedError) -> Trigger:
    if isinstance(error, BlockedError):
        return Trigger(type="start_blocked", task_id=task.id, reason=error.message)
    fields = {"type": "budget_refused", "taskId": task.id, "reason": error.message}
    return Trigger.model_validate(fields | error.details, by_alias=True)


def _revert_claim(tx: Transaction, original_task: Task | None, trigger: Trigger | None) -> None:
    """Restore `original_task` if the client disconnected while its claim was being committed."""
    if original_task and trigger and (task := get_task(tx, original_task.id, for_update=True)) == trigger.task:
        transition_task(tx, task, original_task.status, actor_id=None, agent_id=original_task.agent_id)


def _build_detailed_result(tx: Transaction, trigger: Trigger | None, started_at_ms: int) -> Poll:
    return Poll(
        trigger=trigger,
        task=trigger.task if trigger and trigger.type == "task_assigned" else None,
        offered_tasks=[trigger.task] if trigger and trigger.task and trigger.type == "task_offered" else [],
        available_count=tx.count_rows(tasks, is_open, tasks.c.status == "unassigned"),
        waited_for_seconds=(clock.now_ms() - started_at_ms) // 1000,
        should_exit=trigger is None or trigger.task is None,
    )
