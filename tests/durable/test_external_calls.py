"""Steps and calls to external services, tested against loopback servers."""

import json
from collections import Counter

import pytest

from tests.durable.graphs import build_match_node, create_workflow, trigger_workflow
from tests.durable.support import DurableRun, serve_mock_api
from tests.errors import assert_names
from tests.harness import Server
from tests.swarm.budgets.support import get_budget, set_budget
from tests.worker.mock_model import build_anthropic_events

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
KEYS = {"ANTHROPIC_API_KEY": "made-up-anthropic-key", "OPENROUTER_API_KEY": "made-up-router-key"}
MODELS = ["claude-test", "maker/test"]

requests = []


def respond(path, headers, raw):
    """Echo the prompt, unless the prompt selects an error response."""
    requests.append((path, headers, raw))
    if path.startswith("/hook"):
        return 200, {"calls": len(requests), "session": "issued-by-the-remote"}
    body = json.loads(raw)
    prompt = body["messages"][-1]["content"]
    if prompt == "denied":
        return 401, {"type": "error", "error": {"type": "authentication_error", "message": "bad key"}}
    if prompt.startswith("```") and ("output_config" in body or "response_format" in body):
        return 400, {"type": "error", "error": {"type": "invalid_request_error", "message": "open object"}}
    if path == "/v1/messages":
        events = build_anthropic_events(body, prompt)
        if prompt == "long":
            events[-2]["delta"]["stop_reason"] = "max_tokens"
        return 200, iter(events)
    assert path == "/router/chat/completions"
    message, reason = {"role": "assistant", "content": prompt}, "length" if prompt == "long" else "stop"
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.003} if body["model"] == "maker/billed" else None
    return 200, {"id": "c", "choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


class IsolatedEnvironmentServer(Server):
    def build_environment(self):
        """Omit the API keys and proxy settings of the test environment."""
        return {name: value for name, value in super().build_environment().items() if name.startswith("SWARMLET_")}


@pytest.fixture(scope="module")
def service():
    with serve_mock_api(respond) as url:
        yield url


@pytest.fixture(scope="module")
def server(service, tmp_path_factory):
    addresses = {"anthropic_url": service, "openrouter_url": f"{service}/router", "egress_allow": "127.0.0.1"}
    with IsolatedEnvironmentServer(tmp_path_factory.mktemp("data"), openai_url=None, **addresses) as running:
        for key, value in KEYS.items():
            running.operator.request_json("PUT", "/api/config", {"scope": "global", "key": key, "value": value})
        yield running


@pytest.fixture(autouse=True)
def _clear_requests():
    requests.clear()


def launch_llm_run(worker, **config):
    return DurableRun(worker, 'return await ctx.step.rawLlm("ask", args);', config)


@pytest.mark.parametrize("model", MODELS)
def test_model_is_requested_once_with_the_configured_key(worker, model):
    body = 'const reply = await ctx.step.rawLlm("ask", args); await ctx.step.agentTask("suspend"); return reply;'
    run = DurableRun(worker, body, {"prompt": "hello", "model": model})
    run.finish_task("suspend")
    assert run.wait_for_output() == {"result": "hello", "model": model}
    ((_, headers, _),) = requests
    key = KEYS["OPENROUTER_API_KEY" if "/" in model else "ANTHROPIC_API_KEY"]
    assert headers["authorization"] == f"Bearer {key}"


@pytest.mark.parametrize("model", MODELS)
def test_model_reply_is_validated_against_the_schema(worker, model):
    assert launch_llm_run(worker, model=model, schema=SCHEMA, prompt='{"n": 1}').wait_for_output()["result"] == {"n": 1}
    sent = json.loads(requests[0][2])
    assert (sent["output_config"]["format"] if "output_config" in sent else sent["response_format"]["json_schema"])[
        "schema"
    ] == SCHEMA
    assert launch_llm_run(worker, model=model, schema=SCHEMA, prompt='```json\n{"n": 2}\n```').wait_for_output()[
        "result"
    ] == {"n": 2}
    assert_names(
        launch_llm_run(worker, model=model, schema=SCHEMA, prompt='{"n": "one"}').wait_for_error(),
        "$.n",
        "'one' is not of type",
    )
    assert_names(launch_llm_run(worker, model=model, schema=SCHEMA, prompt="Sure!").wait_for_error(), "JSON", "Sure!")


@pytest.mark.parametrize("model", MODELS)
def test_truncated_reply_or_api_error_fails_the_step(worker, model):
    assert "maxTokens" in launch_llm_run(worker, model=model, prompt="long").wait_for_error()
    assert_names(launch_llm_run(worker, model=model, prompt="denied").wait_for_error(), 401)


def test_error_names_the_missing_api_key(worker):
    assert_names(
        launch_llm_run(worker, model="gpt-test", prompt="hello").wait_for_error(), "gpt-test", "OPENAI_API_KEY"
    )


def test_fetch_is_not_repeated_and_its_response_is_encrypted(server, service, worker, operator):
    def set_token(value):
        operator.request_json("PUT", "/api/config", {"scope": "global", "key": "HOOK_TOKEN", "value": value})

    set_token("the-first-hook-token")
    run = DurableRun(
        worker,
        """
        const form = new FormData();
        form.set("id", crypto.randomUUID());
        const { config } = ctx.swarm;
        const [token, own] = [config.get("HOOK_TOKEN"), config.apiKey].map(ctx.stdlib.Redacted.value);
        await fetch(`${args}/form`, { method: "POST", body: form });
        const got = await ctx.stdlib.fetchJson(`${args}/json`, { method: "POST", headers: { token, own } });
        await ctx.step.agentTask("suspend");
        return [got.calls, got.session.length];
        """,
        f"{service}/hook",
    )
    run.wait_for_step("suspend")
    set_token("the-second-hook-token")
    run.finish_task("suspend")
    assert run.wait_for_output() == [2, 20]
    assert Counter(path for path, _, _ in requests) == {"/hook/form": 1, "/hook/json": 1}
    (_, form_headers, form), (_, headers, _) = requests
    assert form.startswith(b"--" + form_headers["content-type"].partition("boundary=")[2].encode())
    stored = b"".join(path.read_bytes() for path in server.data.glob("swarmlet.db*"))
    assert not any(secret.encode() in stored for secret in (headers["token"], headers["own"]))
    assert [call.get("result") for call in run.get_details(includeCalls=True)["journal"]] == [None] * 3


def test_workflow_condition_reads_a_model_reply(worker):
    config = {"prompt": '{"n": {{trigger.n}}}', "model": "maker/test", "schema": SCHEMA}
    ask_node = {"id": "ask", "type": "raw-llm", "config": config, "next": "big"}
    output = trigger_workflow(
        worker, create_workflow(worker, ask_node, build_match_node("big", "ask.result.n", "gt", 2)), n=3
    ).wait_for_output()
    assert (output["ask"], output["big"]["passed"]) == ({"result": {"n": 3}, "model": "maker/test"}, True)


@pytest.mark.parametrize(("model", "expected_usd"), [("claude-sonnet-4-5", 0.0045), ("maker/billed", 0.003)])
def test_model_request_counts_toward_the_budget_even_if_its_reply_is_truncated(worker, model, expected_usd):
    set_budget(worker, 0.005)
    launch_llm_run(worker, model=model, prompt="hello").wait_for_output()
    launch_llm_run(worker, model=model, prompt="long").wait_for_error()
    assert get_budget(worker)["spendUsd"] == pytest.approx(2 * expected_usd)
    assert_names(launch_llm_run(worker, model=model, prompt="hello").wait_for_error(), "dailyBudgetUsd")
    assert len(requests) == 2


def test_model_without_a_price_has_an_unknown_cost_and_is_refused_under_a_budget(worker):
    launch_llm_run(worker, model="claude-test", prompt="hello").wait_for_output()
    assert set_budget(worker, 5)["unpricedCount"] == 1
    assert_names(launch_llm_run(worker, model="claude-test", prompt="hello").wait_for_error(), "claude-test")
    assert len(requests) == 1
