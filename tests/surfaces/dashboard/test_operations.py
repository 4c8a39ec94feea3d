"""The read operations that the dashboard needs."""

import pytest

from tests.harness import create_unique_name, wait_until
from tests.surfaces.dashboard.support import install_extension

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


@pytest.mark.parametrize(("by", "count"), [("hour", 24), ("day", 14)])
def test_activity_counts_failed_tasks_runs_and_cost(operator, worker, by, count):
    def get_totals():
        periods = operator.request_json("GET", f"/api/activity?by={by}")["periods"]
        assert len({period["start"] for period in periods}) == count
        return [
            sum(period["tasks"]["failed"] for period in periods),
            sum(period["runs"].get("failed", 0) for period in periods),
            sum(period["costUsd"] for period in periods),
        ]

    before = get_totals()
    task = operator.request_json("POST", "/api/tasks", {"task": "Fail", "agentId": worker.id})
    worker.request_json("POST", f"/api/tasks/{task['id']}/finish", {"status": "failed", "failureReason": "As asked"})
    worker.request_json("POST", "/api/session-costs", {"sessionId": "one", "totalCostUsd": 1.25})
    worker.run_script("throw new Error('no')")
    assert [new_total - old_total for new_total, old_total in zip(get_totals(), before, strict=True)] == pytest.approx(
        [1, 1, 1.25]
    )
    assert worker.request("GET", "/api/activity").status_code == 403


def test_memories_and_namespaces_are_listed_for_the_operator_and_not_a_worker(operator, worker):
    (memory_id,) = worker.request_json("POST", "/api/memory", {"content": "The build needs Python."})["memoryIds"]
    newest = operator.request_json("GET", "/api/memory?limit=1")["memories"][0]
    assert (newest["id"], newest["accessCount"]) == (memory_id, 0)
    namespace = create_unique_name("0")
    for key in "ab":
        worker.call_tool("kv-set", namespace=namespace, key=key, value=1)
    assert operator.request_json("GET", "/api/kv-namespaces")["namespaces"][namespace] == 2
    assert {worker.request("GET", path).status_code for path in ("/api/memory", "/api/kv-namespaces")} == {403}


def test_extension_config_schema_and_task_hooks_are_returned(operator):
    name = create_unique_name("tagger")
    install_extension(operator, name, word=name)
    schema = operator.request_json("GET", f"/api/extensions/{name}/config-schema")["configJsonSchema"]
    assert (schema["required"], schema["properties"]["priority"]["default"]) == (["word"], 90)

    extension = operator.request_json("POST", f"/api/extensions/{name}/enable")["extension"]
    task = operator.request_json("POST", "/api/tasks", {"task": f"See {name}"})
    operator.request_json("POST", f"/api/extensions/{name}/disable")
    runs = wait_until(lambda: operator.request_json("GET", f"/api/tasks/{task['id']}/hooks")["runs"])
    assert [run["changes"] for run in runs if run["extensionId"] == extension["id"]] == [{"priority": 90}]
