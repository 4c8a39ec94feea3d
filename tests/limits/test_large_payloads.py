"""Requests and results above the size at which the server stops parsing on its event loop."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.json_codec import MAX_VALUE_COUNT
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.redaction import Redactor
from swarmlet.core.response_size import MAX_RESPONSE_BYTES
from swarmlet.core.secret_patterns import SecretMatcher
from swarmlet.surfaces.dashboard.formatters import format_value
from tests.harness import connect_mcp_client, create_unique_name, wait_until

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "a1B2" * 9
ROWS_SCRIPT = f"""export default async function () {{
  const rows = Array.from({{ length: 110_000 }}, (_, id) => ({{ id, text: 'é"\\\\\\n' }}));
  return {{ rows, token: [..."{TOKEN[::-1]}"].reverse().join(""), half: "😀".slice(0, 1) }};
}}"""
ROWS_RESULT = {
    "rows": [{"id": index, "text": 'é"\\\n'} for index in range(110_000)],
    "token": "[REDACTED:github_token]",
    "half": "\ufffd",
}
"""More values than a request may hold."""


def test_large_result_over_rest_is_complete_and_masked_and_repeats_for_its_idempotency_key(worker):
    arguments = {"source": ROWS_SCRIPT, "idempotencyKey": create_unique_name("key")}
    envelope = worker.request_json("POST", "/api/scripts/run", arguments)
    assert envelope["result"] == ROWS_RESULT
    assert worker.request_json("POST", "/api/scripts/run", arguments) == envelope


def test_large_result_over_plain_mcp_is_in_both_text_and_structure(worker):
    result = worker.call_tool_raw("script-run", source=ROWS_SCRIPT)
    assert result["structuredContent"]["data"]["result"] == ROWS_RESULT
    assert json.loads(result["content"][0]["text"].partition("\n\n")[2])["data"]["result"] == ROWS_RESULT


@pytest.mark.anyio
async def test_large_arguments_and_result_pass_through_the_mcp_package(worker):
    rows = [[index, '"é"'] for index in range(30_000)]
    async with connect_mcp_client(worker) as client:
        result = await client.call_tool("script-run", {"source": "export default (rows) => rows", "args": rows})
    assert result.structured_content["data"]["result"] == rows
    assert json.loads(result.content[0].text.partition("\n\n")[2])["data"]["result"] == rows


def test_large_result_of_a_nested_script_reaches_its_parent(worker):
    body = "const { rows, token } = (await ctx.swarm.script_run({ source: args })).data.result;"
    assert worker.evaluate_script(f"{body} return [rows.length, token]", ROWS_SCRIPT) == [110_000, ROWS_RESULT["token"]]


def test_large_result_of_a_durable_run_is_stored_complete_and_masked(worker):
    path = f"/api/script-runs/{worker.request_json('POST', '/api/script-runs', {'source': ROWS_SCRIPT})['id']}"
    assert wait_until(lambda: worker.request_json("GET", path)["run"].get("output")) == ROWS_RESULT


@pytest.mark.parametrize(
    ("expression", "limit"),
    [("2 ** 60", "9007199254740991"), ("Array(129).fill(0).reduce((inner) => [inner], 0)", "128")],
)
def test_large_result_obeys_the_integer_and_nesting_limits(worker, expression, limit):
    envelope = worker.run_script(f"return ['x'.repeat(300_000), {expression}]")
    assert envelope["error"] == "eval_error"
    assert limit in envelope["runtimeError"]["message"]


def test_request_at_the_value_limit_is_stored_and_one_more_value_is_rejected(worker):
    values = [0] * (MAX_VALUE_COUNT - 2)
    assert worker.request_json("PUT", "/api/kv/large", {"value": values})["value"] == values
    response = worker.request("PUT", "/api/kv/large", {"value": [*values, 0]})
    assert (response.status_code, response.json()["code"]) == (400, "too_many_values")
    assert worker.request_json("GET", "/api/kv/large")["value"] == values
    assert worker.call_tool("kv-list")["entries"][0]["value"] == values


def test_sdk_call_past_the_value_limit_is_rejected(worker):
    call = f"ctx.swarm.kv_set({{ key: 'large', value: Array({MAX_VALUE_COUNT}).fill(0) }})"
    assert worker.evaluate_script(f"return (await {call}).data.code") == "too_many_values"


def test_bulk_write_with_too_many_rows_is_rejected_for_rows(worker):
    response = worker.request("POST", "/api/apps/a/models/m/rows/bulk", {"rows": [{"values": {}}] * 100_000})
    assert response.json()["code"] == "invalid_arguments"
    assert "`rows`" in response.json()["error"]


def test_transcript_read_counts_encoded_bytes_against_its_limit(worker):
    task_id = worker.request_json("POST", "/api/tasks", {"task": "Print", "agentId": worker.id})["id"]
    lines = ["\x01" * 100_000] * 22
    for _ in range(4):
        worker.request_json("POST", "/api/session-logs", {"sessionId": task_id, "taskId": task_id, "lines": lines})
    path = f"/api/tasks/{task_id}/session-logs"
    assert worker.request("GET", path).json()["code"] == "too_large"
    response = worker.request("GET", f"{path}?limit=83")
    assert len(response.content) <= MAX_RESPONSE_BYTES
    assert [line["content"] for line in response.json()["logs"]] == lines[:1] * 83


@given(
    st.lists(st.sampled_from(["nsecret-1234\\", "\nsecret-1234\\", "\\", '"', "é", "😀", "\x01", " "])), st.booleans()
)
def test_masking_a_long_string_leaves_valid_json_without_the_secret(parts, is_ascii):
    redactor, text = Redactor(SecretMatcher({"nsecret-1234\\": "KEY"})), "".join(parts)
    padding = " " * LARGE_PAYLOAD_BYTES
    redacted = orjson.loads(redactor.redact_json(json.dumps([text + padding, "end"], ensure_ascii=is_ascii).encode()))
    assert "nsecret-1234\\" not in redacted[0]
    assert redacted[1] == "end"
    if "\n" not in text:
        assert redacted[0] == redactor.redact_text(text) + padding


def test_arguments_with_very_many_type_errors_are_rejected_with_the_first_path(operator):
    files = dict.fromkeys(map(str, range(20_000)), 0)
    error = operator.request("POST", "/api/extensions/install", {"manifest": {}, "files": files}).json()
    assert error["code"] == "invalid_arguments"
    assert "`files.0`" in error["error"]


def test_workflow_renders_templates_from_a_large_output_and_stores_it_masked(lead):
    name = create_unique_name("rows")
    source = ROWS_SCRIPT.replace("110_000", "20_000")
    lead.request_json("POST", "/api/scripts/upsert", {"name": name, "source": source})
    condition = {"field": "rows.result.rows.19999.id", "op": "eq", "value": 19_999}
    nodes = [
        {"id": "rows", "type": "swarm-script", "config": {"scriptName": name}, "next": "check"},
        {"id": "check", "type": "property-match", "config": {"conditions": [condition]}},
    ]
    workflow = lead.request_json("POST", "/api/workflows", {"name": name, "definition": {"nodes": nodes}})
    path = f"/api/workflow-runs/{lead.request_json('POST', f'/api/workflows/{workflow["id"]}/trigger', {})['runId']}"
    run = wait_until(
        lambda: (current_run := lead.request_json("GET", path)["run"])["status"] != "running" and current_run
    )
    assert run["context"]["rows"]["result"] == ROWS_RESULT | {"rows": ROWS_RESULT["rows"][:20_000]}
    assert run["context"]["check"]["passed"] is True


def test_large_query_rows_reach_an_mcp_client(worker):
    assert worker.call_tool("db-query", sql="SELECT zeroblob(100000)")["rows"] == [[[0] * 100_000]]


def test_dashboard_formats_an_unparsed_value_like_a_parsed_one():
    for value in ("line\n" * 50_000, {"rows": [1, 2]}):
        assert format_value(orjson.Fragment(orjson.dumps(value))) == format_value(value)
