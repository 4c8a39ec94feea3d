import json
import re

import pytest
from jsonschema import Draft202012Validator

from swarmlet.core.identity import Role
from swarmlet.server import registry
from tests.errors import assert_error

HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
# The request body of the same call on each endpoint.
BODY_TEMPLATES = {
    "/api/scripts/run": "%s",
    "/api/mcp-bridge": '{"tool": "script-run", "args": %s}',
    "/mcp": '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "script-run", "arguments": %s}}',
}


def post_echo_script(client, path, args):
    arguments = f'{{"source": "export default (args) => args", "args": {args}}}'
    return client.request("POST", path, content=BODY_TEMPLATES[path] % arguments, headers=HEADERS)


def test_every_route_needs_a_credential(server):
    for operation in registry.operations:
        for route in operation.routes if operation.role is not Role.ANYONE else ():
            method, path = re.sub(r"\{.*?\}", "x", route).split(" ")
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert server.http.request(method, server.url + path, headers=headers).status_code == 401, route
    assert server.http.get(f"{server.url}/health").json()["status"] == "ok"


@pytest.mark.parametrize("path", BODY_TEMPLATES)
def test_input_limits_are_the_same_on_every_endpoint(worker, path):
    def build_nested_json(depth):
        return "[" * depth + "]" * depth

    # The object of the arguments is the first level.
    assert build_nested_json(127) in post_echo_script(worker, path, build_nested_json(127)).text
    assert '"result":"a\ufffd"' in post_echo_script(worker, path, r'"a\ud83d"').text
    for args, cause in [
        (build_nested_json(128), "128"),
        (build_nested_json(100_000), "128"),
        ("{", "Malformed"),
        (2**53 + 1, "exactly"),
    ]:
        response = post_echo_script(worker, path, args)
        assert (response.status_code, cause in response.text) == (400, True)


@pytest.mark.parametrize("path", BODY_TEMPLATES)
def test_oversized_body_returns_413_with_or_without_content_length(worker, path):
    megabyte = b" " * 2**20
    for content in (megabyte * 100, (megabyte for _ in range(100))):
        assert worker.request("POST", path, content=content, headers=HEADERS).status_code == 413


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "names"),
    [
        ("POST", "/api/tasks", [], 400, "invalid_arguments", ["JSON", "object"]),
        ("POST", "/api/tasks", {"task": " "}, 400, "invalid_arguments", ["`task`"]),
        ("POST", "/api/tasks", {"task": "a", "priority": 101}, 400, "invalid_arguments", ["`priority`"]),
        ("GET", "/api/tasks?status=faild", None, 400, "invalid_arguments", ["'failed'"]),
        ("GET", "/api/tasks?stauts=failed", None, 400, "invalid_arguments", ["`stauts`", "`status`"]),
        (
            "GET",
            "/api/tasks?createdAfter=0001-01-01T00:00:00%2B05:00",
            None,
            400,
            "invalid_arguments",
            ["`createdAfter`"],
        ),
        ("GET", "/api/tasks?offset=99999999999999999999", None, 400, "invalid_arguments", ["`offset`"]),
        ("GET", "/api/tasks?search=%ff", None, 400, "invalid_request", ["UTF-8"]),
        ("GET", "/api/kv/%ff", None, 400, "invalid_request", ["UTF-8"]),
        ("PUT", "/api/kv/a", {"key": "b", "value": 1}, 400, "invalid_arguments", ["`key`"]),
        (
            "PUT",
            "/api/kv/a",
            {"value": 1, "ttlSeconds": 1, "expiresInSec": 2},
            400,
            "invalid_arguments",
            ["`expiresInSec`"],
        ),
        ("GET", "/api/tasks/%00", None, 404, "unknown_task", []),
        ("GET", "/api/nothing", None, 404, "not_found", ["GET", "/api/nothing"]),
        ("PATCH", "/api/tasks", None, 405, "method_not_allowed", ["GET", "POST"]),
    ],
)
def test_invalid_request_returns_its_code_and_names_the_cause(worker, method, path, body, status, code, names):
    response = worker.request(method, path, body)
    assert response.status_code == status
    assert_error(response.json(), code, *names)


def test_responses_match_the_openapi_document(server, worker):
    document = server.http.get(f"{server.url}/openapi.json").json()
    task = worker.request_json("POST", "/api/tasks", {"task": "work", "followUpConfig": {"disabled": True}})
    bodies = {
        ("post", "/api/tasks"): task,
        ("get", "/api/tasks/{taskId}"): worker.request_json("GET", f"/api/tasks/{task['id']}"),
        ("get", "/api/agents"): worker.request_json("GET", "/api/agents"),
        ("get", "/api/workflows"): worker.request_json("GET", "/api/workflows"),
        ("put", "/api/kv/{key}"): worker.request_json("PUT", "/api/kv/k", {"value": None}),
        ("post", "/api/scripts/run"): worker.run_script("throw new Error('no');"),
    }
    for (method, path), body in bodies.items():
        schema = document["paths"][path][method]["responses"]["2XX"]["content"]["application/json"]["schema"]
        Draft202012Validator({**schema, "components": document["components"]}).validate(body)
    for name in re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document)):
        assert name in document["components"]["schemas"]


def test_errors_match_the_openapi_document(server):
    document = server.http.get(f"{server.url}/openapi.json").json()
    for path in ("/api/tasks", "/api/x/script/unknown"):
        Draft202012Validator(document["components"]["schemas"]["Refusal"]).validate(
            server.http.post(server.url + path).json()
        )
    assert server.http.get(f"{server.url}/api/oauth/callback").headers["content-type"].startswith("text/html")
    assert "text/*" in document["paths"]["/api/oauth/callback"]["get"]["responses"]["default"]["content"]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/api/slack/messages", {"channelId": "C1", "message": "Hi"}, 409),
        ("/api/script-connections", {"kind": "mcp", "slug": "notes", "mcpServerId": "1"}, 400),
        (
            "/api/script-connections",
            {"kind": "mcp", "slug": "notes", "url": "http://localhost", "auth": {"type": "bearer", "secret": "\0"}},
            400,
        ),
    ],
)
def test_unsupported_request_returns_a_client_error(operator, path, body, status):
    assert operator.request("POST", path, body).status_code == status
