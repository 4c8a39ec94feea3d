"""How `rawLlm` handles the differences between model APIs, against loopback servers."""

import asyncio
import json

import pytest

from swarmlet.durable.llm import anthropic_api, openai_api
from swarmlet.durable.llm.providers import CompletionRequest, CompletionUsage, ModelError, Provider
from tests.durable.support import serve_mock_api
from tests.worker.mock_model import build_anthropic_events

OVERLOADED_EVENT = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
REPLY_EVENTS = build_anthropic_events({"model": "claude-test"}, "Hello")


@pytest.fixture(autouse=True)
def _bypass_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def request_model(api, respond, max_tokens=None):
    """Return the reply or the `ModelError`, and the body of each request."""
    requests = []

    def record_and_respond(path, headers, body):
        requests.append(json.loads(body))
        return respond(requests[-1])

    with serve_mock_api(record_and_respond) as url:
        provider = Provider("openai" if api is openai_api else "anthropic", url, "made-up-key")
        try:
            return asyncio.run(
                api.request_completion(
                    provider, CompletionRequest("test", "Hi", None, max_tokens, None), CompletionUsage()
                )
            ), requests
        except ModelError as error:
            return error, requests


def build_completion(finish_reason):
    return 200, {"choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("finish_reason", ["stop", "eos", "eos_token", "end_turn", "STOP"])
def test_complete_reply_is_returned(finish_reason):
    assert request_model(openai_api, lambda _: build_completion(finish_reason))[0] == "Hello"


@pytest.mark.parametrize("finish_reason", ["length", "content_filter", "error", "insufficient_system_resource", None])
def test_incomplete_reply_is_an_error_that_names_the_finish_reason(finish_reason):
    error, _ = request_model(openai_api, lambda _: build_completion(finish_reason))
    assert (error.code, str(finish_reason) in error.message) == ("model_failed", True)


def test_compatible_server_gets_max_tokens():
    _, (request,) = request_model(openai_api, lambda _: build_completion("stop"), max_tokens=7)
    assert (request["max_tokens"], "max_completion_tokens" in request) == (7, False)


def test_server_that_rejects_max_tokens_gets_max_completion_tokens():
    error = {"message": "Use 'max_completion_tokens' instead.", "param": "max_tokens", "code": "unsupported_parameter"}

    def respond(request):
        return (400, {"error": error}) if "max_tokens" in request else build_completion("stop")

    reply, requests = request_model(openai_api, respond, max_tokens=7)
    assert (reply, [request.get("max_completion_tokens") for request in requests]) == ("Hello", [None, 7])


def test_long_anthropic_reply_is_streamed_in_one_request():
    events = [*REPLY_EVENTS[:2], *[REPLY_EVENTS[2]] * 1000, *REPLY_EVENTS[3:]]
    reply, (request,) = request_model(anthropic_api, lambda _: (200, iter(events)), max_tokens=128_000)
    assert (reply, request["stream"], request["max_tokens"]) == ("Hello" * 1000, True, 128_000)


@pytest.mark.parametrize("events", [[], REPLY_EVENTS[:3], [*REPLY_EVENTS[:3], OVERLOADED_EVENT]])
def test_interrupted_anthropic_stream_is_an_error_and_is_not_requested_again(events):
    error, requests = request_model(anthropic_api, lambda _: (200, iter(events)))
    assert (error.code, len(requests)) == ("model_failed", 1)


def test_anthropic_stream_that_begins_with_an_overload_is_retried():
    streams = [[REPLY_EVENTS[0], OVERLOADED_EVENT], REPLY_EVENTS]
    assert request_model(anthropic_api, lambda _: (200, iter(streams.pop(0))))[0] == "Hello"
