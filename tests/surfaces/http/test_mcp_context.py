"""The size and content of what a model reads: tool lists, SDK types, lists and errors."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from swarmlet.core.features import Registry
from swarmlet.server import FEATURES
from swarmlet.worker import prompt, steering
from tests.errors import assert_error
from tests.harness import connect_mcp_client

pytestmark = pytest.mark.slow

CORE_PATH = "/mcp?tools=core"
HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}
TOOLS = Registry(FEATURES).tools
BOTH_LANGUAGES = pytest.mark.parametrize("language", ["typescript", "python"])


def send_message(agent, path, method, **params):
    return agent.request("POST", path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=HEADERS)


def list_tools(agent, path):
    return {tool["name"]: tool for tool in send_message(agent, path, "tools/list").json()["result"]["tools"]}


def call_core_tool(agent, tool, /, **arguments):
    return send_message(agent, CORE_PATH, "tools/call", name=tool, arguments=arguments).json()["result"]


def parse_text_fields(result):
    return json.loads(result["content"][0]["text"].rpartition("\n\n")[2])


def query_types(agent, **arguments):
    result = call_core_tool(agent, "script-query-types", **arguments)
    assert not result["isError"], result
    assert "structuredContent" not in result
    return result["content"][0]["text"]


def test_tool_list_omits_exactly_the_tools_that_are_forbidden_to_the_role(worker, lead):
    hidden_names = list_tools(lead, "/mcp").keys() - list_tools(worker, "/mcp").keys()

    assert list_tools(lead, "/mcp").keys() == TOOLS.keys()
    assert {"set-config", "review-change"} <= hidden_names
    assert hidden_names == {name for name, operation in TOOLS.items() if operation.role.name == "LEAD"}
    for name in hidden_names:
        assert_error(worker.call_tool_expecting_error(name), "forbidden", name)


def test_core_list_is_at_most_20_kb_for_each_role(worker, lead):
    for agent in (worker, lead):
        assert len(send_message(agent, CORE_PATH, "tools/list").content) <= 20_000


def test_core_list_has_the_script_tools_and_the_tools_that_prompts_name(worker, lead):
    texts = [prompt.format_instructions({"name": "a", "id": "a", "isLead": True}), prompt.REMINDER, steering._TEMPLATE]
    prompt_tools = set(re.findall(r"[\w-]+", " ".join(texts))) & TOOLS.keys()
    worker_tools = list_tools(worker, CORE_PATH).keys()

    assert {"store-progress", "accept-steer", "await-tasks"} <= prompt_tools <= worker_tools
    assert {"poll-task", "task-action", "get-task-details", "get-task-diff", "slack-reply"} <= worker_tools
    assert list_tools(worker, "/mcp?tools=scripts").keys() <= worker_tools
    assert list_tools(lead, CORE_PATH).keys() - worker_tools == {"review-change"}


def test_core_schemas_are_valid_and_list_every_required_argument(lead):
    full_tools = list_tools(lead, "/mcp")
    for name, tool in list_tools(lead, CORE_PATH).items():
        Draft202012Validator.check_schema(tool["inputSchema"])
        assert set(full_tools[name]["inputSchema"].get("required", ())) <= tool["inputSchema"]["properties"].keys()


def test_a_topic_added_to_core_has_its_full_schemas(worker):
    tools = list_tools(worker, "/mcp?tools=core,memory")

    assert tools["memory-store"] == list_tools(worker, "/mcp")["memory-store"]
    assert "store-progress" in tools


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_a_real_client_of_the_core_list_finishes_a_task_and_reads_types_as_text(worker, mode):
    task = worker.call_tool("task-action", action="create", task="work")["task"]
    async with connect_mcp_client(worker, CORE_PATH, mode=mode) as client:
        await client.call_tool("task-action", {"action": "claim", "taskId": task["id"]})
        unlisted_argument = {"persistMemory": False}
        await client.call_tool("store-progress", {"taskId": task["id"], "status": "completed", **unlisted_argument})
        types = await client.call_tool("script-query-types", {"methods": ["kv_get"]})

    assert worker.call_tool("get-task-details", taskId=task["id"])["task"]["status"] == "completed"
    assert types.structured_content is None
    assert "\n  kv_get<T = any>(" in types.content[0].text


def test_every_tool_name_gives_its_sdk_method_or_the_bridge(worker):
    for name, operation in TOOLS.items():
        if operation.sdk:
            text = query_types(worker, methods=[name])
            assert any(f"  {method}" in text for method in operation.sdk), name
        else:
            error = worker.call_tool_expecting_error("script-query-types", methods=[name])
            assert_error(error, "no_sdk_method", name, "/api/mcp-bridge")


def test_a_script_calls_a_tool_without_an_sdk_method_through_the_bridge(worker):
    result = worker.evaluate_script("""
        const { value } = ctx.stdlib.Redacted, { mcpBaseUrl, apiKey } = ctx.swarm.config;
        return await ctx.stdlib.fetchJson(`${value(mcpBaseUrl)}/api/mcp-bridge`, {
          method: "POST",
          headers: { Authorization: `Bearer ${value(apiKey)}` },
          body: JSON.stringify({ tool: "script-connections", args: { action: "list" } }),
        });""")

    assert (result["success"], result["yourAgentId"]) == (True, worker.id)


@BOTH_LANGUAGES
@pytest.mark.parametrize("method", ["kv_get", "kv_set", "db_query", "memory_search", "swarm_get"])
def test_types_of_a_simple_method_are_at_most_2_kb(worker, language, method):
    text = query_types(worker, methods=[method], language=language)

    assert f" {method}" in text
    assert len(text.encode()) <= 2000


def test_topic_index_is_at_most_4_kb_and_lists_every_method_under_a_valid_topic(worker):
    text = query_types(worker, topics=["index"])
    topics = re.findall(r"^(\w+): ", text, re.MULTILINE)

    assert len(text.encode()) <= 4000
    assert {"files", "shell", "steps", "tasks"} <= set(topics)
    assert Registry(FEATURES).methods.keys() <= set(re.findall(r"\w+", text))
    assert "task_send" in query_types(worker, topics=topics)


@BOTH_LANGUAGES
@pytest.mark.parametrize(
    ("topic", "expected"),
    [("files", "readFile("), ("shell", " sh("), ("steps", "agentTask"), ("stdlib", "fetchJson"), ("sql", "dialect")],
)
def test_a_topic_has_only_its_own_members_of_ctx(worker, language, topic, expected):
    text = query_types(worker, topics=[topic], language=language)

    members = ["readFile(", " sh(", "agentTask", "fetchJson", "ScriptDb", "task_send", "apiKey"]
    assert expected in text
    assert len([member for member in members if member in text]) == 1


def test_types_without_arguments_are_complete_as_plain_text_and_as_structured_content(worker):
    result = worker.call_tool_raw("script-query-types")
    types = worker.request_json("GET", "/api/scripts/type-defs")

    assert result["structuredContent"]["data"] == types
    assert result["content"][0]["text"] == f"{types['sdkTypes']}\n{types['stdlibTypes']}" == query_types(worker)


def test_a_list_omits_empty_fields_and_states_common_fields_once(worker):
    for priority in (1, 2):
        worker.call_tool("send-task", task="work", taskType=worker.id, priority=priority)
    result = worker.call_tool_raw("get-tasks", taskType=worker.id)
    fields, complete_rows = parse_text_fields(result), result["structuredContent"]["tasks"]

    assert complete_rows == worker.request_json("GET", "/api/tasks", params={"taskType": worker.id})["tasks"]
    assert {"task", "status", "taskType"} <= fields["commonFields"]["tasks"].keys() - fields["tasks"][0].keys()
    assert [fields["commonFields"]["tasks"] | row for row in fields["tasks"]] == [
        {name: value for name, value in row.items() if value not in (None, [])} for row in complete_rows
    ]
    assert call_core_tool(worker, "get-tasks", taskType=worker.id)["structuredContent"]["tasks"] == fields["tasks"]


def test_compaction_keeps_the_empty_and_repeated_values_of_users(worker):
    values = [None, "", [], {}, [{"a": None}, {"a": None}]]
    for index, value in enumerate(values):
        worker.call_tool("kv-set", key=str(index), value=value)
    entries = parse_text_fields(call_core_tool(worker, "kv-list"))["entries"]
    run = call_core_tool(worker, "script-run", source="export default (args) => args", args={"rows": values[-1]})

    assert [entry["value"] for entry in entries] == values
    assert run["structuredContent"]["data"]["result"] == {"rows": values[-1]}


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("get-task-details", {"taskId": "missing-task"}, "missing-task"),
        ("script-run", {"source": "export default () => { throw new Error('the' + 'cause') }"}, "thecause"),
        ("script-upsert", {"name": "a", "source": "export default (): number => 'a'"}, "is not assignable"),
    ],
)
def test_an_error_states_its_cause_once_and_has_no_empty_field(worker, tool, arguments, cause):
    result = call_core_tool(worker, tool, **arguments)
    fields = parse_text_fields(result)

    assert result["isError"]
    assert result["content"][0]["text"].count(cause) == json.dumps(result["structuredContent"]).count(cause) == 1
    assert all(fields.get("data", fields).get(name, True) for name in ("stdout", "stderr", "effects"))
    assert json.dumps(worker.call_tool_expecting_error(tool, **arguments)).count(cause) > 1
