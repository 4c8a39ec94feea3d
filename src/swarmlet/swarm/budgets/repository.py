"""Queries for budgets, daily spend, refusals and prices."""

from datetime import date, timedelta

from sqlalchemy import bindparam, delete, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import NotFoundError
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.agents.repository import get_agent
from swarmlet.swarm.budgets.models import Budget, BudgetRefusal, BudgetScope, ModelPrice, Spend
from swarmlet.swarm.budgets.tables import budget_refusals, budgets, daily_spend, model_prices

BUDGETS_CHANGED = "budgets"
USD_DECIMALS = 9
"""Sums are rounded to this precision, so that a floating-point error cannot cross a limit."""

_budget, _spend, _refusal = budgets.c, daily_spend.c, budget_refusals.c
_SELECT_SPEND = select(
    func.sum(_spend.cost_usd).label("cost_usd"), func.sum(_spend.unpriced_count).label("unpriced_count")
).where(_spend.date == bindparam("date"))
_SELECT_AGENT_SPEND = _SELECT_SPEND.where(_spend.agent_id == bindparam("agent_id"))
_INSERT_SPEND = insert(daily_spend)
_INCREMENT_SPEND = (
    update(daily_spend)
    .where(_spend.date == bindparam("of_date"), _spend.agent_id == bindparam("of_agent_id"))
    .values(
        cost_usd=_spend.cost_usd + bindparam("cost_change"),
        unpriced_count=_spend.unpriced_count + bindparam("count_change"),
    )
)


def get_utc_date(timestamp: str | None = None) -> str:
    """Return the `YYYY-MM-DD` of `timestamp`, by default of the current time."""
    return (timestamp or clock.now()).partition("T")[0]


def get_spend(tx: Transaction, agent_id: str | None = None) -> Spend:
    """Return today's spend of `agent_id`, or of the whole swarm."""
    today = get_utc_date()
    row = tx.one(_SELECT_AGENT_SPEND, date=today, agent_id=agent_id) if agent_id else tx.one(_SELECT_SPEND, date=today)
    return Spend(spend_usd=round(row["cost_usd"] or 0, USD_DECIMALS), unpriced_count=row["unpriced_count"] or 0)


def add_spend(tx: Transaction, utc_date: str, agent_id: str, *, cost_usd: float = 0, unpriced_count: int = 0) -> None:
    tx.acquire_lock(f"spend:{agent_id}")
    changes = {"cost_change": float(cost_usd), "count_change": unpriced_count}
    if not tx.run(_INCREMENT_SPEND, of_date=utc_date, of_agent_id=agent_id, **changes):
        tx.run(_INSERT_SPEND, date=utc_date, agent_id=agent_id, cost_usd=cost_usd, unpriced_count=unpriced_count)


_HAS_SCOPE = (_budget.scope == bindparam("scope"), _budget.scope_id == bindparam("scope_id"))
_SELECT_BUDGETS = select(budgets).order_by(_budget.scope_id)
_SELECT_ANY_BUDGET = _SELECT_BUDGETS.limit(1)
_SELECT_BUDGET = select(budgets).where(*_HAS_SCOPE)
_SELECT_AGENT_BUDGETS = _SELECT_BUDGETS.where((_budget.scope_id == "") | (_budget.scope_id == bindparam("agent_id")))
_UPSERT_BUDGET = Upsert(budgets, ["daily_budget_usd", "last_updated_at"])
_DELETE_BUDGET = delete(budgets).where(*_HAS_SCOPE)


def has_budgets(tx: Transaction) -> bool:
    return tx.first(_SELECT_ANY_BUDGET) is not None


def list_budgets(tx: Transaction, agent_id: str | None = None) -> list[Budget]:
    """Return all budgets, or those that apply to `agent_id`. The global budget is first."""
    rows = tx.all(_SELECT_AGENT_BUDGETS, agent_id=agent_id) if agent_id else tx.all(_SELECT_BUDGETS)
    return [_build_budget(tx, row) for row in rows]


def get_budget(tx: Transaction, scope: BudgetScope, scope_id: str) -> Budget:
    if row := tx.first(_SELECT_BUDGET, scope=scope, scope_id=scope_id):
        return _build_budget(tx, row)
    owner = f"agent `{scope_id}`" if scope_id else "swarm"
    raise NotFoundError(f"The {owner} has no budget.", code="unknown_budget")


def set_budget(tx: Transaction, scope: BudgetScope, scope_id: str, daily_budget_usd: float) -> Budget:
    if scope == "agent":
        get_agent(tx, scope_id)
    tx.notify(BUDGETS_CHANGED)
    times = dict.fromkeys(("created_at", "last_updated_at"), clock.now_ms())
    row = tx.one(_UPSERT_BUDGET, scope=scope, scope_id=scope_id, daily_budget_usd=daily_budget_usd, **times)
    return _build_budget(tx, row)


def delete_budget(tx: Transaction, scope: BudgetScope, scope_id: str) -> None:
    get_budget(tx, scope, scope_id)
    tx.notify(BUDGETS_CHANGED)
    tx.run(_DELETE_BUDGET, scope=scope, scope_id=scope_id)


def _build_budget(tx: Transaction, row: Row) -> Budget:
    tomorrow = date.fromisoformat(get_utc_date()) + timedelta(days=1)
    return Budget(**row, **dict(get_spend(tx, row["scope_id"])), reset_at=f"{tomorrow}T00:00:00.000Z")


_SELECT_REFUSAL = select(_refusal.date).where(_refusal.task_id == bindparam("id"), _refusal.date == bindparam("date"))
_SELECT_REFUSALS = select(budget_refusals).order_by(_refusal.created_at.desc()).limit(bindparam("limit"))
_SELECT_AGENT_REFUSAL = (
    select(_refusal.date).where(_refusal.date == bindparam("date"), _refusal.agent_id == bindparam("agent_id")).limit(1)
)
_INSERT_REFUSAL = insert(budget_refusals)


def has_refusal_today(tx: Transaction, agent_id: str) -> bool:
    return tx.first(_SELECT_AGENT_REFUSAL, date=get_utc_date(), agent_id=agent_id) is not None


def insert_refusal_if_absent(tx: Transaction, refusal: BudgetRefusal) -> bool:
    """Return False if the task already has a refusal on that date."""
    tx.acquire_lock(f"budget-refusal:{refusal.task_id}")
    if tx.first(_SELECT_REFUSAL, id=refusal.task_id, date=refusal.date):
        return False
    tx.run(_INSERT_REFUSAL, **dict(refusal))
    return True


def list_refusals(tx: Transaction, limit: int) -> list[BudgetRefusal]:
    return [BudgetRefusal(**row) for row in tx.all(_SELECT_REFUSALS, limit=limit)]


_HAS_MODEL = model_prices.c.model == bindparam("model")
_SELECT_PRICES = select(model_prices).order_by(model_prices.c.model)
_SELECT_PRICE = select(model_prices).where(_HAS_MODEL)
_UPSERT_PRICE = Upsert(model_prices, ["input_usd", "output_usd", "cache_read_usd", "cache_write_usd"])
_DELETE_PRICE = delete(model_prices).where(_HAS_MODEL)


def list_prices(tx: Transaction) -> list[ModelPrice]:
    return [ModelPrice(**row) for row in tx.all(_SELECT_PRICES)]


def find_price(tx: Transaction, model: str) -> ModelPrice | None:
    row = tx.first(_SELECT_PRICE, model=model)
    return ModelPrice(**row) if row else None


def set_price(tx: Transaction, price: ModelPrice) -> None:
    tx.run(_UPSERT_PRICE, **dict(price))


def delete_price(tx: Transaction, model: str) -> None:
    if not tx.run(_DELETE_PRICE, model=model):
        raise NotFoundError(f"The operator has set no price for the model `{model}`.", code="unknown_price")
