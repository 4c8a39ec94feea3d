"""OpenAI's Chat Completions API, which most other providers also implement. Imported on first use."""

import asyncio
from functools import partial
from typing import Any

import httpx2
import openai
from openai.types.chat import ChatCompletion

from swarmlet.durable.llm.providers import (
    OPENAI_URL,
    CompletionRequest,
    CompletionUsage,
    ModelError,
    Provider,
    build_api_error,
    build_incomplete_reply_error,
)
from swarmlet.swarm.budgets.models import TokenCounts

_TIMEOUT_SECONDS = 1800
# OpenAI says `stop`. Together, Text Generation Inference and gateways to other APIs use the rest.
_COMPLETE_FINISH_REASONS = ("stop", "eos", "eos_token", "end", "end_turn", "stop_sequence")


async def request_completion(provider: Provider, request: CompletionRequest, usage: CompletionUsage) -> str:
    # The library would request a reply again after its own read timeout, so the timeout is applied here.
    client = await asyncio.to_thread(
        openai.AsyncOpenAI, base_url=provider.url, api_key=provider.key, timeout=httpx2.Timeout(None, connect=30)
    )
    try:
        async with client, asyncio.timeout(_TIMEOUT_SECONDS):
            reply = await _create_completion(client, provider, request)
    except openai.APIError as error:
        raise build_api_error(getattr(error, "status_code", None), error.message) from None
    except TimeoutError:
        raise build_incomplete_reply_error(f"timeout after {_TIMEOUT_SECONDS} s") from None
    # The library does not validate the response, and a router may return an error with status 200.
    if not getattr(reply, "choices", None):
        raise ModelError(f"The model's API returned no `choices`: {str(getattr(reply, 'error', reply))[:1000]}")
    _update_usage(usage, reply)
    choice = reply.choices[0]
    if str(choice.finish_reason).lower() not in _COMPLETE_FINISH_REASONS or choice.message.content is None:
        raise build_incomplete_reply_error(choice.message.refusal or choice.finish_reason)
    return choice.message.content


def _update_usage(usage: CompletionUsage, reply: ChatCompletion) -> None:
    """`prompt_tokens` includes the cached tokens. Only OpenRouter reports `cost`."""
    usage.tokens = TokenCounts()
    if counts := reply.usage:
        cached_count = (counts.prompt_tokens_details and counts.prompt_tokens_details.cached_tokens) or 0
        uncached_count = max(0, (counts.prompt_tokens or 0) - cached_count)
        usage.tokens = TokenCounts(uncached_count, counts.completion_tokens or 0, cached_count)
        if isinstance(cost := getattr(counts, "cost", None), int | float) and cost >= 0:
            usage.cost_usd = cost


async def _create_completion(
    client: openai.AsyncOpenAI, provider: Provider, request: CompletionRequest
) -> ChatCompletion:
    system = [{"role": "system", "content": request.system}] if request.system else []
    messages: Any = [*system, {"role": "user", "content": request.prompt}]
    response_format: Any = openai.omit
    if request.schema:
        response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": request.schema}}
    create = partial(
        client.chat.completions.create, model=request.model, messages=messages, response_format=response_format
    )
    if request.max_tokens and provider.url != OPENAI_URL:
        # Ollama ignores `max_completion_tokens`. A server that requires it, such as Azure, rejects `max_tokens`.
        try:
            return await create(max_tokens=request.max_tokens)
        except openai.BadRequestError as error:
            if "max_completion_tokens" not in error.message:
                raise
    return await create(max_completion_tokens=request.max_tokens or openai.omit)
