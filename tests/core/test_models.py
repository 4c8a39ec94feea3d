"""Pattern constraints are reported in words."""

import ast
from pathlib import Path

import pytest

import swarmlet
from swarmlet.worker.models import NAME_PATTERN, WorkerError
from swarmlet.worker.team import parse_team
from tests.errors import assert_error, assert_names

MCP_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}


def test_rejected_team_member_name_is_described_in_words():
    with pytest.raises(WorkerError) as raised:
        parse_team('[[workers]]\nname = "développeur"\nharness = "claude"', Path("swarmlet.toml"))
    assert_names(str(raised.value), "`workers[1].name`", NAME_PATTERN.description)


def test_rejected_argument_is_described_in_words_and_its_schema_keeps_the_pattern(operator):
    tools = operator.request_json(
        "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=MCP_HEADERS
    )
    (schema,) = [tool["inputSchema"] for tool in tools["result"]["tools"] if tool["name"] == "set-config"]
    assert schema["properties"]["key"]["maxLength"] == 255
    error = operator.call_tool_expecting_error("set-config", key="my key", value="1", scope="global")
    assert_error(error, "invalid_arguments", "`key`")
    assert schema["properties"]["key"]["pattern"] not in error["message"]


def test_no_field_uses_the_built_in_pattern_constraint():
    locations = [
        f"{path}:{node.lineno}"
        for path in Path(swarmlet.__file__).parent.rglob("*.py")
        if "pattern=" in (source := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("Field", "StringConstraints")
        and any(keyword.arg == "pattern" for keyword in node.keywords)
    ]
    assert locations == [], "use swarmlet.core.models.Pattern"
