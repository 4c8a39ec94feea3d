"""The budget check, and the conversion of token counts to a cost."""

import asyncio
from contextlib import suppress
from dataclasses import astuple

from swarmlet.storage.database import Database, Transaction
from swarmlet.swarm.budgets.models import BudgetExceededError, TokenCounts
from swarmlet.swarm.budgets.repository import find_price, list_budgets

_SAMPLE_TOKEN_COUNT = 1000
_SAMPLES = (
    TokenCounts(input=_SAMPLE_TOKEN_COUNT),
    TokenCounts(output=_SAMPLE_TOKEN_COUNT),
    TokenCounts(cache_read=_SAMPLE_TOKEN_COUNT),
    TokenCounts(cache_write=_SAMPLE_TOKEN_COUNT),
)


def require_budget(tx: Transaction, agent_id: str) -> bool:
    """Raise BudgetExceededError if a budget that applies to `agent_id` is spent. Return whether any applies."""
    budgets = list_budgets(tx, agent_id)
    for budget in budgets:
        if budget.spend_usd >= budget.daily_budget_usd:
            raise BudgetExceededError(budget)
    return bool(budgets)


def describe_missing_price(model: str | None, limit_name: str) -> str:
    if model is None:
        return f"Tokens were reported without a cost or a `model`, so `{limit_name}` cannot be enforced."
    return (
        f"The model `{model}` has no known price, so `{limit_name}` cannot be enforced. "
        "The operator can set one with `swarmlet budget price`."
    )


async def calculate_cost(
    database: Database, model: str, tokens: TokenCounts, *, is_single_request: bool = False
) -> float | None:
    """Return the cost in US dollars by the operator's price or else `genai-prices`, or None if neither has `model`."""
    if price := await database.lookup(lambda tx: find_price(tx, model)):
        rates = (price.input_usd, price.output_usd, price.cache_read_usd, price.cache_write_usd)
        return sum(count * rate for count, rate in zip(astuple(tokens), rates, strict=True)) / 1_000_000
    with suppress(LookupError):
        return await asyncio.to_thread(_price_request if is_single_request else _price_session, model, tokens)
    return None


def _price_session(model: str, tokens: TokenCounts) -> float:
    """Use the rates of a short request. Priced as one request, a session's totals would get long-context rates."""
    counts_and_samples = zip(astuple(tokens), _SAMPLES, strict=True)
    return sum(count * _price_request(model, sample) for count, sample in counts_and_samples) / _SAMPLE_TOKEN_COUNT


def _price_request(model: str, tokens: TokenCounts) -> float:
    """Raise LookupError for an unknown `model`. The library uses its bundled prices, and makes no request."""
    import genai_prices  # Its data is large, and most servers never need it.

    usage = genai_prices.Usage(
        input_tokens=tokens.input + tokens.cache_read + tokens.cache_write,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    if "/" in model:  # Either OpenRouter's `maker/model`, or an agent's `provider/model`.
        with suppress(LookupError):
            return float(genai_prices.calc_price(usage, model, provider_id="openrouter").total_price)
    provider_id, _, name = model.rpartition("/")
    return float(genai_prices.calc_price(usage, name, provider_id=provider_id or None).total_price)
