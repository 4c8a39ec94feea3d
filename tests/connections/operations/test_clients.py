"""GraphQL and MCP connections, which calls are writes, and connections in durable runs."""

import json
import uuid

import graphql
import pytest

from swarmlet.connections.operations.clients import call_graphql
from tests.connections.mock_http_server import MockResponse
from tests.connections.mock_mcp_server import MockMcpServer
from tests.connections.support import LONG_ID, PetApi, build_typed_script, generate_slug, register_connection
from tests.durable.support import DurableRun
from tests.harness import create_unique_name

SECRET = "a-made-up-mcp-secret"
SCHEMA = graphql.build_schema("type Query { greet(name: String!): String, broken: String }")


@pytest.fixture(scope="module")
def notes():
    with MockMcpServer() as running:
        yield running


def handle_graphql(request):
    message, root = json.loads(request.body), {"greet": lambda _, name: f"Hi {name}", "broken": lambda _: 1 / 0}
    return MockResponse(
        graphql.graphql_sync(SCHEMA, message["query"], root, variable_values=message.get("variables")).formatted
    )


def test_graphql_query_is_retried_and_mutation_is_not(lead, worker, remote):
    url = remote.set_responses("/graphql", MockResponse(status=503), handle_graphql)
    slug = register_connection(
        lead, "graphql", url, auth={"type": "query", "paramName": "key", "secret": "a-made-up/key"}
    )
    body = f"""const {{ graphql }} = ctx.api.{slug};
        const data = await graphql<{{ greet: string }}>("query($n: String!) {{ greet(name: $n) }}", {{ n: "you" }});
        return [data.greet, await graphql("{{ broken }}").catch((error) => error.message)];"""
    worker.call_tool("script-upsert", name="greet", source=build_typed_script(body))
    greeting, error_message = worker.call_tool("script-run", name="greet")["data"]["result"]
    assert (greeting, remote.requests[0].query) == ("Hi you", {"key": "a-made-up/key"})
    assert "division by zero" in error_message

    remote.set_responses("/graphql", MockResponse(status=503))
    assert (
        worker.evaluate_script(f"return ctx.api.{slug}.graphql('mutation {{ pay }}').catch((error) => error.status)")
        == 503
    )
    assert remote.count_requests("/graphql") == 4


@pytest.mark.parametrize(
    ("query", "writes"),
    [
        ("{ mutation }", False),
        ("# mutation\nquery A { ...F } fragment F on T { a }", False),
        ("query A { a } mutation B { b }", True),
        ("subscription { a }", True),
        ("{ unclosed", True),
    ],
)
def test_only_a_graphql_query_is_a_read(query, writes):
    assert call_graphql.is_write(call_graphql.parser.parse({"slug": "any", "query": query})) == writes


def test_mcp_tools_are_typed_and_callable_after_a_server_restart(lead, worker, notes):
    slug = register_connection(lead, "mcp", notes.url, auth={"type": "header", "headerName": "X-Key", "secret": SECRET})
    body = f"return (await ctx.mcp.{slug}.addUp({{ a: 1, b: 2 }})).structuredContent?.total.toFixed(1);"
    worker.call_tool("script-upsert", name="sum", source=build_typed_script(body))
    assert worker.call_tool("script-run", name="sum")["data"]["result"] == "3.0"
    error = worker.call_tool_expecting_error(
        "script-upsert", name="sum", source=build_typed_script(body.replace("a: 1", "a: '1'"))
    )
    assert "not assignable" in json.dumps(error)
    assert "`c`" in worker.evaluate_script(f"return ctx.mcp.{slug}.addUp({{ a: 1, c: 2 }}).catch((e) => e.message)")
    total = worker.evaluate_script(f"return (await ctx.mcp.{slug}.addUp({{ a: {LONG_ID}n }})).structuredContent.total")
    assert total == str(LONG_ID)

    notes.restart()
    text = create_unique_name("note")
    echoed = worker.evaluate_script(
        f"return [...(await ctx.mcp.{slug}.takeNote({{ text: args }})).content[0].text]", text
    )
    assert ("".join(echoed), notes.notes.count((text, SECRET))) == (f"[REDACTED:connection.{slug}.secret]", 1)
    called = worker.request_json(
        "POST", f"/api/script-connections/{slug}/mcp-call", {"tool": "add-up", "arguments": {"a": 4}}
    )
    assert called["result"]["structuredContent"] == {"total": 4}


def test_write_is_sent_once_after_the_mcp_session_is_lost(lead, worker, remote):
    sessions, written = set(), []

    def handle_request(request):
        message, headers = json.loads(request.body or "{}"), {}
        if message.get("method") == "initialize":
            sessions.add(headers.setdefault("Mcp-Session-Id", uuid.uuid4().hex))
            server_info = {"name": "older", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
        elif request.headers.get("mcp-session-id") not in sessions:
            return MockResponse(status=404 if "mcp-session-id" in request.headers else 400)
        elif "id" not in message:
            return MockResponse(status=202)
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]}
        else:
            written.append(message["params"]["arguments"]["n"])
            result = {"content": []}
        return MockResponse({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers=headers)

    slug = register_connection(lead, "mcp", remote.set_responses("/mcp", handle_request))
    for n in range(2):
        assert worker.evaluate_script(f"return ctx.mcp.{slug}.write({{ n: args }})", n) == {"content": []}
        sessions.clear()
    assert written == [0, 1]


def test_replay_repeats_no_call_after_its_connection_is_deleted(lead, worker, remote, notes):
    api, tools, text = PetApi(lead, remote), register_connection(lead, "mcp", notes.url), create_unique_name("note")
    run = DurableRun(
        worker,
        f"""const calls = await Promise.all([
          ctx.api.{api.slug}.putPhotos({{ body: {{ photo: new Blob(["x"]) }} }}),
          ctx.api.{api.slug}.whoami(),
          ctx.mcp.{tools}.takeNote({{ text: args }}),
        ]);
        await ctx.step.agentTask("wait", {{ task: "Wait." }});
        const sum = await ctx.mcp.{tools}.addUp({{ a: 1 }});
        const late = await ctx.api.{api.slug}.whoami().catch((error) => error.message.includes("No such connection"));
        return [calls[0].method, calls[1].method, sum.structuredContent.total, late]""",
        text,
    )
    run.wait_for_step("wait")
    api.run_action("delete")
    run.finish_task("wait", "Done.")
    assert run.wait_for_output() == ["PUT", "GET", 1, True]
    assert (remote.count_requests("/photos"), remote.count_requests("/api"), notes.notes.count((text, ""))) == (1, 1, 1)


def test_resumed_run_sees_a_connection_registered_after_it_failed(lead, worker, remote):
    PetApi(lead, remote)  # So that the first attempt journals a non-empty client list.
    slug = generate_slug()
    run = DurableRun(worker, f'return await ctx.api.{slug}.graphql(`{{ greet(name: "you") }}`)')
    assert "undefined" in run.wait_for_error()
    lead.call_tool(
        "script-connections", action="upsert-graphql", slug=slug, url=remote.set_responses("/graphql", handle_graphql)
    )
    assert run.resume().wait_for_output() == {"greet": "Hi you"}
    assert {entry["status"] for entry in run.get_details(includeCalls=True)["journal"]} == {"completed"}


def test_a_dry_run_sends_only_reads(lead, worker, remote, notes):
    api, tools, text = PetApi(lead, remote), register_connection(lead, "mcp", notes.url), create_unique_name("note")
    graph = register_connection(lead, "graphql", remote.set_responses("/graphql", handle_graphql))
    body = f"""const {{ {api.slug}: api, {graph}: graph }} = ctx.api, tools = ctx.mcp.{tools};
        await api.addPet({{ body: {{ name: "a" }} }});
        await graph.graphql("mutation {{ pay }}");
        await tools.takeNote({{ text: args }});
        return [(await api.whoami()).method, await graph.graphql(`{{ greet(name: "you") }}`),
            (await tools.addUp({{ a: 1 }})).structuredContent]"""
    assert worker.evaluate_script(body, text, dryRun=True) == ["GET", {"greet": "Hi you"}, {"total": 1}]
    assert [request.path for request in remote.requests] == ["/spec", "/api", "/graphql"]
    assert (text, "") not in notes.notes
