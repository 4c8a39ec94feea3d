"""Sends a completion request within the caller's daily budgets, and records its cost."""

import asyncio
from functools import partial
from importlib import import_module

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError
from swarmlet.durable.llm.providers import CompletionRequest, CompletionUsage, Provider
from swarmlet.swarm.budgets.models import TokenCounts
from swarmlet.swarm.budgets.service import calculate_cost, describe_missing_price, require_budget
from swarmlet.swarm.sessions.costs import UsageReport, price_report, store_cost


async def request_metered_completion(call: CallContext, provider: Provider, request: CompletionRequest) -> str:
    """Raise BudgetExceededError if a budget is spent. An incomplete reply is recorded too, since it is billed."""
    services, database = call.services, call.services.database
    has_budget = await database.lookup(partial(require_budget, agent_id=call.caller.id))
    is_cost_reported = provider.url == services.settings.openrouter_url
    if has_budget and not is_cost_reported and await calculate_cost(database, request.model, TokenCounts()) is None:
        raise ConflictError(describe_missing_price(request.model, "dailyBudgetUsd"), code="unknown_price")
    api = await asyncio.to_thread(import_module, f"swarmlet.durable.llm.{provider.api}_api")
    usage, started_at_ms = CompletionUsage(), clock.now_ms()
    try:
        text: str = await api.request_completion(provider, request, usage)
    finally:
        if tokens := usage.tokens:
            report = UsageReport.model_construct(
                session_id=call.caller.run_id or "rawLlm",
                total_cost_usd=usage.cost_usd,
                input_tokens=tokens.input,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_read,
                cache_write_tokens=tokens.cache_write,
                duration_ms=clock.now_ms() - started_at_ms,
                model=request.model,
                provider="rawLlm",
            )
            row = await price_report(database, report, is_single_request=True)
            await database.write(lambda tx: store_cost(tx, call.caller.id, row))
    return text
