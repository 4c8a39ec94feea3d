"""Budget tables and their `db_query` views."""

from sqlalchemy import BigInteger, Column, Double, Integer, Table

from swarmlet.storage.schema import String, metadata
from swarmlet.swarm.sql.views import View

# `scope_id` is an agent's id, or empty for the global budget. As in the API, times are epoch milliseconds.
budgets = Table(
    "budgets",
    metadata,
    Column("scope", String, primary_key=True),
    Column("scope_id", String, primary_key=True),
    Column("daily_budget_usd", Double, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("last_updated_at", BigInteger, nullable=False),
)

# Separate from `session_costs`, because a session can span two days, and its row may expire within one.
daily_spend = Table(
    "daily_spend",
    metadata,
    Column("date", String, primary_key=True),
    Column("agent_id", String, primary_key=True),
    Column("cost_usd", Double, nullable=False),
    Column("unpriced_count", Integer, nullable=False),
)

budget_refusals = Table(
    "budget_refusals",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("date", String, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("cause", String, nullable=False),
    Column("agent_spend_usd", Double),
    Column("agent_budget_usd", Double),
    Column("global_spend_usd", Double),
    Column("global_budget_usd", Double),
    Column("created_at", BigInteger, nullable=False, index=True),
)

model_prices = Table(
    "model_prices",
    metadata,
    Column("model", String, primary_key=True),
    Column("input_usd", Double, nullable=False),
    Column("output_usd", Double, nullable=False),
    Column("cache_read_usd", Double, nullable=False),
    Column("cache_write_usd", Double, nullable=False),
)

_budget, _refusal = budgets.c, budget_refusals.c
budgets_view = View(
    "budgets",
    budgets,
    [
        *_budget["scope", "scope_id", "daily_budget_usd"],
        _budget.created_at.label("createdAt"),
        _budget.last_updated_at.label("lastUpdatedAt"),
    ],
)
refusals_view = View(
    "budget_refusal_notifications",
    budget_refusals,
    [*(column for column in _refusal if column.name != "created_at"), _refusal.created_at.label("createdAt")],
)
