"""The `typescript` examples in the docs run. Unlike the `ts` examples, each needs its own set-up."""

import json
import re

import pytest

from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import Server, wait_until
from tests.test_docs import PAGES

pytestmark = pytest.mark.slow

EXAMPLES = {
    name: sources
    for name, path in PAGES.items()
    if (sources := re.findall(r"```typescript\n(.*?)```", path.read_text(), re.DOTALL))
}


@pytest.fixture(scope="module")
def remote():
    with MockHttpServer() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, remote):
    with Server(tmp_path_factory.mktemp("data"), egress_allow=remote.host) as running:
        yield running


def test_every_typescript_example_has_a_test_in_this_module():
    example_counts = {name: len(sources) for name, sources in EXAMPLES.items()}
    assert example_counts == {"connections.md": 1, "durable.md": 1, "extensions.md": 1, "scripts.md": 2}


def test_shared_module_example_is_imported_by_the_script_example(worker):
    module_source, script_source = EXAMPLES["scripts.md"]
    worker.call_tool("script-upsert", name="text-utils", source=module_source)
    worker.call_tool("script-upsert", name="example", source=script_source)
    assert worker.call_tool("script-run", name="example", args={"title": "A Title"})["data"]["result"] == "a-title"


def test_the_durable_example_collects_reviews_and_an_approval(operator, worker, other):
    worker.call_tool("script-upsert", name="example", source=EXAMPLES["durable.md"][0])
    run_id = worker.request_json("POST", "/api/script-runs", {"name": "example", "args": {"files": ["a.py", "b.py"]}})[
        "id"
    ]
    for _ in range(2):
        (task, *_) = wait_until(
            lambda: operator.request_json("GET", "/api/tasks?status=unassigned&fields=full")["tasks"]
        )
        other.call_tool("task-action", action="claim", taskId=task["id"])
        other.call_tool("store-progress", taskId=task["id"], status="completed", output=f"Done: {task['task']}")
    wait_until(lambda: operator.request_json("GET", "/api/approvals")["approvals"])
    operator.request_json("POST", f"/api/script-runs/{run_id}/answer", {"answer": True})
    output = wait_until(lambda: worker.request_json("GET", f"/api/script-runs/{run_id}")["run"].get("output"))
    assert output == {"reviews": ["Done: Review a.py.", "Done: Review b.py."], "ship": True}


def test_the_extension_example_blocks_a_short_task(operator):
    extension = InstalledExtension(
        operator, build_bundle("") | {"files": {"hooks.ts": EXAMPLES["extensions.md"][0]}}
    ).enable()
    short, long = (operator.request("POST", "/api/tasks", {"task": text}) for text in ("Short", "Long enough" * 2))
    operator.request_json("POST", f"/api/tasks/{long.json()['id']}/cancel", {})
    extension.post("disable")
    assert (short.status_code, short.json()["code"]) == (422, "blocked")


def test_the_connection_example_lists_issue_titles(lead, worker, remote):
    def declare_parameter(name, location, kind):
        return {"name": name, "in": location, "required": location == "path", "schema": {"type": kind}}

    issue = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    content = {"application/json": {"schema": {"type": "array", "items": issue}}}
    operation = {
        "operationId": "issues/list-for-repo",
        "parameters": [
            *(declare_parameter(name, "path", "string") for name in ("owner", "repo")),
            declare_parameter("per_page", "query", "integer"),
        ],
        "responses": {"200": {"description": "Issues", "content": content}},
    }
    paths = {"/repos/{owner}/{repo}/issues": {"get": operation}}
    spec = json.dumps({"openapi": "3.0.3", "info": {"title": "Issues", "version": "1"}, "paths": paths})
    lead.call_tool(
        "script-connections", action="upsert-openapi", slug="github", baseUrl=remote.url, openapiSpecJson=spec
    )
    remote.set_responses("/repos/a/b/issues", MockResponse([{"title": "Slow start"}]))
    worker.call_tool("script-upsert", name="example", source=EXAMPLES["connections.md"][0])
    assert worker.call_tool("script-run", name="example")["data"]["result"] == ["Slow start"]
    assert remote.requests[-1].query == {"per_page": "5"}
