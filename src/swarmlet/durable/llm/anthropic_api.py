"""Anthropic's Messages API. The library takes a second to import, so this module is imported on first use."""

import asyncio
from dataclasses import replace

import anthropic
import httpx2

from swarmlet.durable.llm.providers import (
    CompletionRequest,
    CompletionUsage,
    ModelError,
    Provider,
    build_api_error,
    build_incomplete_reply_error,
)
from swarmlet.swarm.budgets.models import TokenCounts

_MAX_TOKENS = 16_000
_IDLE_TIMEOUT_SECONDS = 600
_OVERLOAD_RETRY_DELAYS_SECONDS = (0.5, 2)
_USAGE_FIELDS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class _OverloadedError(ModelError):
    """The stream began with `overloaded_error`. The library retries that error only as a 529."""


async def request_completion(provider: Provider, request: CompletionRequest, usage: CompletionUsage) -> str:
    client = await asyncio.to_thread(
        anthropic.AsyncAnthropic, base_url=provider.url, api_key=provider.key, timeout=_IDLE_TIMEOUT_SECONDS
    )
    async with client:
        for delay_seconds in _OVERLOAD_RETRY_DELAYS_SECONDS:
            try:
                return await _stream_reply(client, request, usage)
            except _OverloadedError:
                await asyncio.sleep(delay_seconds)
        return await _stream_reply(client, request, usage)


async def _stream_reply(client: anthropic.AsyncAnthropic, request: CompletionRequest, usage: CompletionUsage) -> str:
    """Without streaming, a long reply exceeds the timeout, and the library then requests it again."""
    schema = request.schema
    chunks: list[str] = []
    stop_reason = None
    try:
        async with await client.messages.create(
            model=request.model,
            max_tokens=request.max_tokens or _MAX_TOKENS,
            system=request.system or anthropic.omit,
            messages=[{"role": "user", "content": request.prompt}],
            output_config={"format": {"type": "json_schema", "schema": schema}} if schema else anthropic.omit,
            stream=True,
        ) as events:
            async for event in events:
                if event.type == "content_block_delta" and event.delta.type == "text_delta":
                    chunks.append(event.delta.text)
                elif event.type == "message_start":
                    _update_usage(usage, event.message.usage)
                elif event.type == "message_delta":
                    stop_reason = event.delta.stop_reason or stop_reason
                    _update_usage(usage, event.usage)
    except anthropic.APIError as error:
        if (status := getattr(error, "status_code", None)) != 200:
            raise build_api_error(status, error.message) from None
        error_class = _OverloadedError if "overloaded_error" in error.message and not chunks else ModelError
        raise error_class(f"The model's API failed during its reply: {error.message[:1000]}") from None
    except httpx2.TransportError as error:
        raise build_incomplete_reply_error(type(error).__name__) from None
    if stop_reason != "end_turn":
        raise build_incomplete_reply_error(stop_reason or "the stream ended early")
    return "".join(chunks)


def _update_usage(usage: CompletionUsage, counts: object) -> None:
    """Each event has cumulative counts, and may omit those that have not changed."""
    changes = {name: count for name, field in _USAGE_FIELDS.items() if (count := getattr(counts, field, None))}
    usage.tokens = replace(usage.tokens or TokenCounts(), **changes)
