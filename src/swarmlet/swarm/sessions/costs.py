"""Records usage, counts its cost toward the daily budgets, and stops the task that passes a cost limit."""

from typing import Annotated
from uuid import uuid4

from pydantic import Field
from sqlalchemy import bindparam, func, insert, select, update

from swarmlet.core import clock
from swarmlet.core.models import Arguments, Id
from swarmlet.core.money import format_dollars
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.budgets.models import TokenCounts, Usd
from swarmlet.swarm.budgets.repository import USD_DECIMALS, add_spend, get_utc_date, list_budgets
from swarmlet.swarm.budgets.service import calculate_cost, describe_missing_price
from swarmlet.swarm.sessions.tables import session_costs
from swarmlet.swarm.tasks.limits import list_attempt_ids, stop_task
from swarmlet.swarm.tasks.models import FINAL_STATUSES, Task, TaskLimit
from swarmlet.swarm.tasks.repository import get_latest_task

_Count = Annotated[int, Field(ge=0, le=10**12)]

_c = session_costs.c
_COUNT_COLUMNS = [column.name for column in _c if column.name.endswith(("_tokens", "_ms"))]
_INSERT_COST = insert(session_costs).returning(session_costs)
_UPDATE_COST = update(session_costs).where(_c.seq == bindparam("row")).returning(session_costs)
_SELECT_SESSION_COST = select(session_costs).where(
    _c.task_id == bindparam("task_id"), _c.session_id == bindparam("session_id"), _c.agent_id == bindparam("agent_id")
)
_SELECT_TASK_COST = select(func.sum(_c.total_cost_usd).label("total")).where(_c.task_id == bindparam("id"))


class UsageReport(Arguments):
    session_id: Id
    task_id: Id | None = None
    total_cost_usd: Usd | None = None
    """If omitted, the tokens are priced by `model`."""
    input_tokens: _Count = 0
    """Excludes cache reads and writes."""
    output_tokens: _Count = 0
    cache_read_tokens: _Count = 0
    cache_write_tokens: _Count = 0
    reasoning_output_tokens: _Count = 0
    thinking_tokens: _Count = 0
    duration_ms: _Count = 0
    num_turns: _Count | None = None
    model: str | None = Field(None, max_length=512)
    provider: Id | None = None
    is_error: bool = False


async def price_report(database: Database, report: UsageReport, *, is_single_request: bool = False) -> Row:
    """Return the columns of `report`. `total_cost_usd` is None if the cost is unknown."""
    row = report.model_dump(include=set(UsageReport.model_fields))
    if report.total_cost_usd is None and report.model and (tokens := _get_token_counts(row)) != TokenCounts():
        cost_usd = await calculate_cost(database, report.model, tokens, is_single_request=is_single_request)
        row.update(total_cost_usd=cost_usd, is_estimated=cost_usd is not None)
    return {"is_estimated": False} | row


def _get_token_counts(row: Row) -> TokenCounts:
    return TokenCounts(row["input_tokens"], row["output_tokens"], row["cache_read_tokens"], row["cache_write_tokens"])


def find_session_cost(tx: Transaction, task_id: str, session_id: str, agent_id: str) -> Row | None:
    tx.acquire_lock(f"cost:{session_id}")
    return tx.first(_SELECT_SESSION_COST, task_id=task_id, session_id=session_id, agent_id=agent_id)


def store_cost(tx: Transaction, agent_id: str, row: Row, previous_row: Row | None = None) -> tuple[Row, bool]:
    """Insert `row`, or replace `previous_row` with it. Return the stored row, and whether a cost limit applies."""
    # The task is locked before the spend, in the same order in every transaction.
    task = get_latest_task(tx, row["task_id"], for_update=True) if row["task_id"] else None
    previous_cost = previous_row["total_cost_usd"] if previous_row else None
    if previous_row:
        stored_row = tx.one(_UPDATE_COST, row=previous_row["seq"], **_merge_totals(previous_row, row))
    else:
        stored_row = tx.one(_INSERT_COST, id=str(uuid4()), agent_id=agent_id, created_at=clock.now(), **row)
    cost_usd = stored_row["total_cost_usd"]
    if unpriced_change := (cost_usd is None) - (previous_row is not None and previous_cost is None):
        add_spend(tx, get_utc_date(stored_row["created_at"]), agent_id, unpriced_count=unpriced_change)
    if cost_change := (cost_usd or 0) - (previous_cost or 0):
        add_spend(tx, get_utc_date(), agent_id, cost_usd=cost_change)
    is_open = task is not None and task.status not in FINAL_STATUSES
    # `row`, because `stored_row` keeps an earlier cost when the reported tokens have no price.
    return stored_row, bool(task and is_open and _enforce_cost_limits(tx, task, agent_id, row))


def _merge_totals(previous_row: Row, row: Row) -> Row:
    """Keep the larger of each total, because reports can arrive out of order, and an agent must not refund itself."""
    merged_row = row | {name: max(row[name], previous_row[name]) for name in _COUNT_COLUMNS}
    if previous_row["total_cost_usd"] is not None and (row["total_cost_usd"] or 0) <= previous_row["total_cost_usd"]:
        merged_row |= {name: previous_row[name] for name in ("total_cost_usd", "is_estimated")}
    return merged_row | {"is_running": row["is_running"] and previous_row["is_running"]}


def _enforce_cost_limits(tx: Transaction, task: Task, agent_id: str, row: Row) -> bool:
    """Stop `task` if it has passed a cost limit, or used tokens that have no price. Return whether it has a limit."""
    is_reporting_task = task.status == "in_progress" and task.id == row["task_id"]
    budgets = list_budgets(tx, agent_id) if is_reporting_task else []
    limit: TaskLimit = "dailyBudgetUsd" if task.max_cost_usd is None else "maxCostUsd"
    has_limit = task.max_cost_usd is not None or bool(budgets)
    if task.max_cost_usd is not None and (spend_usd := _sum_task_cost(tx, task)) > task.max_cost_usd:
        amounts = f"it spent {format_dollars(spend_usd)}, above its `maxCostUsd` of {format_dollars(task.max_cost_usd)}"
        stop_task(tx, task, limit, f"The task was stopped, because {amounts}.")
    elif budget := next((budget for budget in budgets if budget.spend_usd > budget.daily_budget_usd), None):
        stop_task(tx, task, "dailyBudgetUsd", f"The task was stopped. {budget.describe_spend()}")
    elif has_limit and is_reporting_task and row["total_cost_usd"] is None and _get_token_counts(row) != TokenCounts():
        stop_task(tx, task, limit, f"The task was stopped. {describe_missing_price(row['model'], limit)}")
    return has_limit


def _sum_task_cost(tx: Transaction, task: Task) -> float:
    costs: list[float] = [tx.scalar(_SELECT_TASK_COST, id=task_id) or 0 for task_id in list_attempt_ids(tx, task)]
    return round(sum(costs), USD_DECIMALS)
