import json
import re

import pytest
from jsonschema import Draft202012Validator
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from swarmlet.surfaces.http.mcp import FAST_PATH_VERSIONS
from tests.errors import assert_error
from tests.harness import Server, connect_mcp_client

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

ACCEPT = {"Accept": "application/json, text/event-stream"}
BOTH_PROTOCOL_MODES = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


def iter_subschemas(schema):
    yield schema
    if isinstance(schema, dict):
        for inner in (
            *schema.get("properties", {}).values(),
            *schema.get("$defs", {}).values(),
            *schema.get("anyOf", ()),
        ):
            yield from iter_subschemas(inner)
        if "items" in schema:
            yield from iter_subschemas(schema["items"])


@BOTH_PROTOCOL_MODES
async def test_a_real_client_gets_the_whole_result_as_text_and_as_structure(worker, mode):
    value = {"long": "é" * 50_000, "none": None}
    async with connect_mcp_client(worker, mode=mode) as client:
        result = await client.call_tool("kv-set", {"key": "k", "value": value})
        error_response = await client.call_tool("kv-set", {"key": "k", "value": 1, "namspace": "x"})
        with pytest.raises(MCPError, match=r"`kv_set`.*`kv-set`"):
            await client.call_tool("kv_set", {})

    message, _, keys = result.content[0].text.partition("\n\n")
    assert result.structured_content == {
        **json.loads(keys),
        "success": True,
        "message": message,
        "yourAgentId": worker.id,
    }
    assert result.structured_content["entry"]["value"] == value
    assert error_response.is_error
    assert_error(error_response.structured_content, "invalid_arguments", "`namspace`", "`namespace`")
    assert error_response.content[0].text.startswith(f"MCP error -32602: {error_response.structured_content['error']}")


async def test_tool_schemas_use_only_features_that_every_client_supports(worker):
    async with connect_mcp_client(worker) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}

    for name, tool in tools.items():
        Draft202012Validator.check_schema(tool.input_schema)
        assert len(f"mcp__swarmlet__{name}") <= 64
        assert tool.description
        assert tool.input_schema["type"] == "object"
        assert "anyOf" not in tool.input_schema
        assert all(re.fullmatch(r"[a-zA-Z]+", argument) for argument in tool.input_schema["properties"])
        for schema in iter_subschemas(tool.input_schema):
            assert isinstance(schema, dict)
            assert schema.get("type") != "array" or "items" in schema
    assert (
        "at most 300,000, default 30000" in tools["script-run"].input_schema["properties"]["timeoutMs"]["description"]
    )


async def test_tools_query_parameter_lists_only_script_tools(worker):
    async with connect_mcp_client(worker, "/mcp?tools=scripts") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert {"script-run", "script-upsert", "script-search", "script-query-types", "script-delete"} <= names
    assert all("script" in name for name in names)


@BOTH_PROTOCOL_MODES
async def test_client_keeps_working_after_a_server_restart(tmp_path, mode):
    with Server(tmp_path) as server:
        async with connect_mcp_client(server.add_agent(), mode=mode) as client:
            await client.call_tool("kv-incr", {"key": "n"})
            server.stop()
            server.start()
            assert (await client.call_tool("kv-incr", {"key": "n"})).structured_content["entry"]["value"] == 2


def test_json_text_arguments_are_parsed_and_null_is_unset(worker):
    task = worker.call_tool(
        "send-task", task="w", tags='["a", "b"]', followUpConfig='{"disabled": true}', priority=None
    )
    assert (task["task"]["tags"], task["task"]["followUpConfig"]) == (["a", "b"], {"disabled": True})

    params = {"name": "kv-set", "arguments": '{"key": "k", "value": 1}'}
    response = worker.request_json(
        "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers=ACCEPT
    )
    assert response["result"]["structuredContent"]["entry"]["value"] == 1


def test_fast_path_response_equals_the_mcp_package_response(worker):
    worker.call_tool("kv-set", key="k", value={"a": None})
    for arguments in ({"key": "k"}, {"key": "none"}, {}):
        message = {
            "jsonrpc": "2.0",
            "id": "a",
            "method": "tools/call",
            "params": {"name": "kv-get", "arguments": arguments},
        }
        package_response = worker.request_json("POST", "/mcp", message, headers=ACCEPT)
        assert (
            worker.request_json("POST", "/mcp", message, headers={**ACCEPT, "MCP-Protocol-Version": "2025-06-18"})
            == package_response
        )


def test_missing_token_foreign_origin_and_get_are_rejected(server, worker):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert server.http.post(f"{server.url}/mcp", json=ping, headers=ACCEPT).status_code == 401
    assert worker.request("POST", "/mcp", ping, headers={**ACCEPT, "Origin": "http://example.com"}).status_code == 403
    assert worker.request("POST", "/mcp", ping, headers={**ACCEPT, "Host": "swarm.example.com"}).status_code == 200
    for host, status in {"swarm.example.com": 403, "localhost:1": 200}.items():
        same_origin = {**ACCEPT, "Host": host, "Origin": f"http://{host}"}
        assert worker.request("POST", "/mcp", ping, headers=same_origin).status_code == status
    assert worker.request("GET", "/mcp").status_code == 405


def test_the_bridge_calls_a_tool_over_rest(worker):
    def call_bridge(tool, **args):
        return worker.request("POST", "/api/mcp-bridge", {"tool": tool, "args": args})

    sent = call_bridge("send-task", task="work").json()
    assert (sent["success"], sent["task"]["task"]) == (True, "work")
    assert call_bridge("kv-get", key="none").json()["entry"] is None
    assert [call_bridge("send-task").status_code, call_bridge("no-such-tool").status_code] == [400, 404]


def test_fast_path_versions_are_the_handshake_versions():
    assert set(FAST_PATH_VERSIONS) == set(HANDSHAKE_PROTOCOL_VERSIONS)
