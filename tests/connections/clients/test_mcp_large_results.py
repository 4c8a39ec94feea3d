"""Tool results above the size at which they bypass the MCP SDK's parser."""

import pytest

from swarmlet.core.json_codec import MAX_VALUE_COUNT
from tests.connections.support import register_tool

MEDIA_TYPES = ["application/json", "text/event-stream"]


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_concurrent_large_and_small_results_are_complete_with_long_integers_as_text(lead, worker, remote, media_type):
    def build_result(arguments, row_id=2**60 + 1):
        text = 'é"\n' * arguments["size"]
        return {"content": [{"type": "text", "text": text}], "structuredContent": {"id": row_id}, "isError": False}

    slug, sizes = register_tool(lead, remote, build_result, media_type), [1, 50_000, 60_000]
    results = worker.evaluate_script(
        f"return Promise.all(args.map((size) => ctx.mcp['{slug}'].read({{ size }})))", sizes
    )
    assert results == [build_result({"size": size}, str(2**60 + 1)) for size in sizes]


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_result_past_the_value_limit_fails_that_call_alone(lead, worker, remote, media_type):
    def build_result(arguments):
        return {"content": [], "structuredContent": {"rows": [0] * arguments["size"]}}

    slug = register_tool(lead, remote, build_result, media_type)
    body = f"""const read = (size) => ctx.mcp['{slug}'].read({{ size }});
        return [await read(args).catch((error) => error.message), (await read(1)).structuredContent];"""
    message, next_result = worker.evaluate_script(body, MAX_VALUE_COUNT)
    assert f"{MAX_VALUE_COUNT:,}" in message
    assert next_result == {"rows": [0]}
