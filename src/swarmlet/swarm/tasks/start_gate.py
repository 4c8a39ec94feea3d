"""The policy checks that precede every start of a task: the daily budgets and `pre.task.start`."""

from functools import partial

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.budgets.models import Budget, BudgetExceededError, BudgetRefusal
from swarmlet.swarm.budgets.repository import (
    BUDGETS_CHANGED,
    get_utc_date,
    has_budgets,
    has_refusal_today,
    insert_refusal_if_absent,
)
from swarmlet.swarm.budgets.service import require_budget
from swarmlet.swarm.tasks.events import TASK_BUDGET_REFUSED, TASK_START, TaskBudgetRefusedEvent, TaskStartEvent
from swarmlet.swarm.tasks.models import Task


class _HooksRequiredError(Exception):
    """Rolls back the transaction, because a hook cannot run inside one."""


class StartGate:
    """An operation that may start a task runs its transaction with `commit`, and calls `check_start` inside it."""

    def __init__(self, call: CallContext) -> None:
        self.call = call
        self._has_budgets = self._has_hooks = True
        self._allowed_starts: set[tuple[str, str]] = set()
        self.last_start: TaskStartEvent
        """The start that was checked last, which is the cause if `commit` raises a budget's or a hook's error."""

    def check_start(self, tx: Transaction, task: Task, agent_id: str, *, is_offer: bool = False) -> None:
        """Raise unless `agent_id` may start `task`. An offer's hooks run later, when the accepted task starts."""
        if not (self._has_budgets or self._has_hooks):
            return
        self.last_start = TaskStartEvent(task=task, agent_id=agent_id)
        if self._has_budgets:
            require_budget(tx, agent_id)
        if self._has_hooks and not is_offer and (task.id, agent_id) not in self._allowed_starts:
            raise _HooksRequiredError

    async def commit[T](self, work: TransactionFunction[T]) -> T:
        """Like `call.commit`, but `work` is repeated after the hooks have allowed the start that it checks.

        Raises BudgetExceededError, BlockedError or GuardFailedError if the start is rejected.
        """
        call, services = self.call, self.call.services
        self._has_budgets = await services.database.lookup_cached(BUDGETS_CHANGED, "exists", has_budgets)
        self._has_hooks = await TASK_START.has_handlers(services)
        while True:
            try:
                return await call.commit(work)
            except _HooksRequiredError:
                await TASK_START.run_hooks(services, self.last_start, call=call)
                self._allowed_starts.add((self.last_start.task.id, self.last_start.agent_id))
            except BudgetExceededError as error:
                if not call.caller.is_dry_run:
                    await services.database.write(partial(_record_refusal, start=self.last_start, budget=error.budget))
                raise


def _record_refusal(tx: Transaction, start: TaskStartEvent, budget: Budget) -> None:
    # Another agent can take a pool task, so only the agent's first refusal of the day is worth a notification.
    if budget.scope == "agent" and start.task.assignee_id is None and has_refusal_today(tx, start.agent_id):
        return
    fields = {
        "agent_id": start.agent_id,
        "cause": budget.scope,
        f"{budget.scope}_spend_usd": budget.spend_usd,
        f"{budget.scope}_budget_usd": budget.daily_budget_usd,
    }
    key = {"task_id": start.task.id, "date": get_utc_date(), "created_at": clock.now_ms()}
    if insert_refusal_if_absent(tx, BudgetRefusal.model_validate(fields | key)):
        event = TaskBudgetRefusedEvent.model_validate(fields | {"task": start.task, "reset_at": budget.reset_at})
        TASK_BUDGET_REFUSED.emit(tx, event)
