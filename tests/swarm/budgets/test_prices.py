import pytest

from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name
from tests.swarm.budgets.support import get_task, record_cost, set_budget, start_task, update_cost

TOKENS = {"inputTokens": 10**6, "outputTokens": 10**5, "cacheReadTokens": 10**7, "cacheWriteTokens": 10**4}


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"])
def test_session_tokens_are_priced_at_the_bundled_base_rates(worker, model):
    cost = record_cost(worker, model=model, **TOKENS)
    assert (cost["totalCostUsd"], cost["isEstimated"]) == (pytest.approx(3 + 1.5 + 3 + 0.0375), True)


def test_reported_cost_is_not_replaced_by_a_price(worker):
    cost = record_cost(worker, 0, model="claude-sonnet-4-5", **TOKENS)
    assert (cost["totalCostUsd"], "isEstimated" in cost) == (0, False)


def test_cost_is_unknown_until_the_operator_sets_a_price(operator, worker, lead):
    model = f"local/{create_unique_name('model')}"
    path, price = f"/api/model-prices/{model}", {"inputUsd": 2, "outputUsd": 10, "cacheReadUsd": 0.5}
    assert record_cost(worker, model=model, **TOKENS)["totalCostUsd"] is None
    assert lead.request("PUT", path, price).status_code == 403

    operator.request_json("PUT", path, price)
    assert record_cost(worker, model=model, **TOKENS)["totalCostUsd"] == pytest.approx(2 + 1 + 5 + 0.02)
    assert record_cost(worker, model=model)["totalCostUsd"] is None  # No tokens were reported.
    operator.request_json("DELETE", path)
    assert_error(operator.request("DELETE", path).json(), "unknown_price", model)


@pytest.mark.parametrize("limit", ["maxCostUsd", "dailyBudgetUsd", None])
def test_unpriced_tokens_stop_only_a_task_with_a_cost_limit(worker, limit):
    if limit == "dailyBudgetUsd":
        set_budget(worker, 5)
    task_id = start_task(worker, maxCostUsd=5 if limit == "maxCostUsd" else None)
    update_cost(worker, task_id, model="unlisted")
    assert get_task(worker, task_id)["status"] == "in_progress"
    update_cost(worker, task_id, model="unlisted", inputTokens=1)
    task = get_task(worker, task_id)
    assert task.get("exceededLimit") == limit
    if limit:
        assert_names(task["failureReason"], "unlisted", limit)
