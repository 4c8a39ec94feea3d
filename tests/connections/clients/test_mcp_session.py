"""MCP servers with malformed tools or cursors, and calling a tool by its exact name."""

import pytest

from tests.connections.support import build_typed_script, create_mcp_handler, declare_tool, generate_slug
from tests.harness import create_unique_name

pytestmark = pytest.mark.slow


def register_server(lead, remote, get_page):
    url = remote.set_responses("/mcp", create_mcp_handler(get_page))
    return lead.call_tool("script-connections", action="upsert-mcp", slug=generate_slug(), url=url)


def call_every_tool(worker, registered):
    body = """const tools: any[] = Object.values(ctx.mcp[args]);
        return (await Promise.all(tools.map((tool) => tool({})))).map((result) => result.content[0].text);"""
    return worker.evaluate_script(body, registered["connection"]["slug"])


def test_unusual_tools_are_callable_and_unusable_ones_are_reported(lead, worker, remote):
    callable_tools = [
        declare_tool("untyped", {"oneOf": [{"required": ["sku"]}, {"required": ["ean"]}]}),
        declare_tool("boolean-property", {"type": "object", "properties": {"value": True}, "required": None}),
        declare_tool("array-output", outputSchema={"type": "array"}, annotations="none", description=7),
        {"name": "schemaless"},
    ]
    tools = [None, *callable_tools, declare_tool("positional", {"type": "array"})]
    registered = register_server(lead, remote, lambda _: {"tools": tools})
    assert call_every_tool(worker, registered) == [tool["name"] for tool in callable_tools]
    nameless_warning, schema_warning = registered["warnings"]
    assert "`name`" in nameless_warning
    assert "`positional`" in schema_warning


def test_listing_stops_at_a_repeated_cursor_and_keeps_its_tools(lead, worker, remote):
    next_cursors = {None: "a", "a": "b", "b": "a"}
    registered = register_server(
        lead, remote, lambda cursor: {"tools": [declare_tool(cursor or "first")], "nextCursor": next_cursors[cursor]}
    )
    assert call_every_tool(worker, registered) == ["first", "a", "b"]
    assert "`nextCursor`" in registered["warnings"][0]


def test_endless_listing_keeps_the_first_200_pages(lead, remote):
    def get_page(cursor):
        page_number = int(cursor or 0)
        return {"tools": [declare_tool(f"tool{page_number}")], "nextCursor": str(page_number + 1)}

    registered = register_server(lead, remote, get_page)
    assert registered["connection"]["operationCount"] == 200
    assert "200" in registered["warnings"][0]


def test_tool_is_callable_by_its_exact_name_and_in_camel_case(lead, worker, remote):
    tools = [declare_tool(name) for name in ("list_jobs", "stop-job", "get_job", "getJob")]
    slug, name = (
        register_server(lead, remote, lambda _: {"tools": tools})["connection"]["slug"],
        create_unique_name("exact"),
    )
    body = f"""const jobs = ctx.mcp.{slug};
        const calls = [jobs.list_jobs(), jobs.listJobs(), jobs["stop-job"](), jobs.get_job(), jobs.getJob()];
        return [Object.keys(jobs).length, (await Promise.all(calls)).map((result: any) => result.content[0].text)];"""
    worker.call_tool("script-upsert", name=name, source=build_typed_script(body))
    expected = [4, ["list_jobs", "list_jobs", "stop-job", "get_job", "getJob"]]
    assert worker.call_tool("script-run", name=name)["data"]["result"] == expected

    source = f"async def main(args, ctx):\n    return await ctx.mcp.{slug}.list_jobs()\n"
    worker.call_tool("script-upsert", name=name, source=source, language="python")
    assert worker.call_tool("script-run", name=name)["data"]["result"]["content"][0]["text"] == "list_jobs"
