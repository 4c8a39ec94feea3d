"""Operations for daily budgets, their refusals and the operator's model prices."""

from typing import Self

from pydantic import Field, model_validator

from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, ArgumentPolicy, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.budgets import repository
from swarmlet.swarm.budgets.models import Budget, BudgetRefusal, BudgetScope, ModelPrice, Spend, Usd

GLOBAL_SCOPE_ID = "_global"


class BudgetList(Result):
    budgets: list[Budget]
    today: Spend
    """The spend of the whole swarm."""


@operation("GET /api/budgets", name="list_budgets", topic="budgets", access=Access.READ)
def list_budgets(call: CallContext, args: Arguments, tx: Transaction) -> BudgetList:
    """List the daily budgets, each with today's spend."""
    return BudgetList(budgets=repository.list_budgets(tx), today=repository.get_spend(tx))


class BudgetArguments(Arguments):
    scope: BudgetScope
    scope_id: Id
    """An agent's id, or `_global` for the scope `global`."""

    @model_validator(mode="after")
    def _require_global_scope_id(self) -> Self:
        if self.scope == "global" and self.scope_id != GLOBAL_SCOPE_ID:
            raise ValueError(f"`scopeId` must be `{GLOBAL_SCOPE_ID}` for the scope `global`")
        return self

    @property
    def stored_scope_id(self) -> str:
        return "" if self.scope == "global" else self.scope_id


@operation("GET /api/budgets/{scope}/{scopeId}", name="get_budget", topic="budgets", access=Access.LOOKUP)
def get_budget(call: CallContext, args: BudgetArguments, tx: Transaction) -> Budget:
    """Get one daily budget, with today's spend."""
    return repository.get_budget(tx, args.scope, args.stored_scope_id)


class SetBudgetArguments(BudgetArguments):
    daily_budget_usd: Usd
    """The limit for each UTC day, in US dollars. With 0, no task starts."""


@operation(
    "PUT /api/budgets/{scope}/{scopeId}",
    name="set_budget",
    topic="budgets",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
def set_budget(call: CallContext, args: SetBudgetArguments, tx: Transaction) -> Budget:
    """Set the daily budget of the swarm or of one agent."""
    return repository.set_budget(tx, args.scope, args.stored_scope_id, args.daily_budget_usd)


@operation(
    "DELETE /api/budgets/{scope}/{scopeId}",
    name="delete_budget",
    topic="budgets",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=204,
)
def delete_budget(call: CallContext, args: BudgetArguments, tx: Transaction) -> Result:
    """Delete a daily budget."""
    repository.delete_budget(tx, args.scope, args.stored_scope_id)
    return Result()


class RefusalFilter(Arguments):
    limit: int = Field(50, ge=1, le=500)


class RefusalList(Result):
    refusals: list[BudgetRefusal]


@operation("GET /api/budgets/refusals", name="list_budget_refusals", topic="budgets", access=Access.READ)
def list_refusals(call: CallContext, args: RefusalFilter, tx: Transaction) -> RefusalList:
    """List the tasks that were not started because a budget was spent, newest first."""
    return RefusalList(refusals=repository.list_refusals(tx, args.limit))


class PriceList(Result):
    prices: list[ModelPrice]


@operation("GET /api/model-prices", name="list_model_prices", topic="budgets", access=Access.READ)
def list_prices(call: CallContext, args: Arguments, tx: Transaction) -> PriceList:
    """List the prices that the operator has set."""
    return PriceList(prices=repository.list_prices(tx))


class ModelArguments(Arguments):
    model: str = Field(min_length=1, max_length=512)
    """The name exactly as the harness reports it."""


class SetPriceArguments(ModelArguments):
    input_usd: Usd
    """US dollars per million tokens, like the other prices."""
    output_usd: Usd
    cache_read_usd: Usd | None = None
    """Defaults to `inputUsd`."""
    cache_write_usd: Usd | None = None
    """Defaults to `inputUsd`."""


@operation(
    "PUT /api/model-prices/{model:path}",
    name="set_model_price",
    topic="budgets",
    access=Access.WRITE,
    role=Role.OPERATOR,
    quota=None,
)
def set_price(call: CallContext, args: SetPriceArguments, tx: Transaction) -> ModelPrice:
    """Set a model's price. It overrides the bundled price, for usage that is later reported without a cost."""
    defaults = dict.fromkeys(("cache_read_usd", "cache_write_usd"), args.input_usd)
    price = ModelPrice.model_validate(defaults | args.model_dump(exclude_none=True))
    repository.set_price(tx, price)
    return price


@operation(
    "DELETE /api/model-prices/{model:path}",
    name="delete_model_price",
    topic="budgets",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
    status=204,
)
def delete_price(call: CallContext, args: ModelArguments, tx: Transaction) -> Result:
    """Delete a price that the operator has set."""
    repository.delete_price(tx, args.model)
    return Result()
