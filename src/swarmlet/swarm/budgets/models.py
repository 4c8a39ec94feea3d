"""Budget, usage and price types."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from swarmlet.core.errors import ConflictError
from swarmlet.core.models import Result
from swarmlet.core.money import format_dollars

BudgetScope = Literal["global", "agent"]
Usd = Annotated[float, Field(ge=0, le=10**9)]


class Spend(Result):
    spend_usd: float
    """The known cost of the current UTC day."""
    unpriced_count: int
    """The number of that day's sessions and `rawLlm` calls whose cost is unknown, and so not in `spendUsd`."""


class Budget(Spend):
    scope: BudgetScope
    scope_id: str
    """The agent's id. Empty for the global budget."""
    daily_budget_usd: float
    reset_at: str
    """The start of the next UTC day."""
    created_at: int
    last_updated_at: int

    def describe_spend(self) -> str:
        owner = f"agent `{self.scope_id}`" if self.scope == "agent" else "swarm"
        return (
            f"The {owner} has spent {format_dollars(self.spend_usd)} of its daily budget of "
            f"{format_dollars(self.daily_budget_usd)} (`dailyBudgetUsd`), which resets at {self.reset_at}."
        )


class RefusalAmounts(Result):
    """Only the two amounts of the scope in `cause` are present."""

    cause: BudgetScope
    agent_spend_usd: float | None = None
    agent_budget_usd: float | None = None
    global_spend_usd: float | None = None
    global_budget_usd: float | None = None


class BudgetRefusal(RefusalAmounts):
    task_id: str
    agent_id: str
    date: str
    """The UTC day. A task has one refusal for each day."""
    created_at: int


class BudgetExceededError(ConflictError):
    default_code = "budget_refused"

    def __init__(self, budget: Budget) -> None:
        amounts = {f"{budget.scope}Spend": budget.spend_usd, f"{budget.scope}Budget": budget.daily_budget_usd}
        super().__init__(budget.describe_spend(), code=None, cause=budget.scope, resetAt=budget.reset_at, **amounts)
        self.budget = budget


class ModelPrice(Result):
    """US dollars per million tokens."""

    model: str
    input_usd: float
    output_usd: float
    cache_read_usd: float
    cache_write_usd: float


@dataclass(frozen=True)
class TokenCounts:
    input: int = 0
    """Excludes cache reads and writes."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
