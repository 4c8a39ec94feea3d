"""Data that a release wrote opens whole, and its unfinished work continues without repeating a write."""

import json
import re

import pytest
from sqlalchemy import MetaData, func, select

from swarmlet.storage.engine import migrate_database, open_transaction, parse_url
from tests.harness import wait_until
from tests.upgrade.write_release_data import SECRET

pytestmark = pytest.mark.slow

# Derived from other tables, so a migration may empty or drop them.
INDEX_TABLES = {"task_trigrams"}


def count_rows_by_table(url):
    with open_transaction(url) as connection:
        metadata = MetaData()
        metadata.reflect(connection)
        return {
            name: connection.scalar(select(func.count()).select_from(table)) for name, table in metadata.tables.items()
        }


def select_recorded_fields(actual, recorded):
    """Return `actual` without the object keys that `recorded` lacks. A later release may add fields."""
    if isinstance(actual, dict) and isinstance(recorded, dict):
        return {key: select_recorded_fields(actual[key], recorded[key]) for key in recorded if key in actual}
    if isinstance(actual, list) and isinstance(recorded, list) and len(actual) == len(recorded):
        return list(map(select_recorded_fields, actual, recorded, strict=True))
    return actual


def assert_responses_match_recording(server):
    recorded_url = server.manifest["endpoint"]["url"].partition("/api/")[0]
    for path, recorded in server.manifest["responses"].items():
        actual = json.loads(server.operator.request("GET", path).text.replace(server.url, recorded_url))
        if path == "/api/credential-bindings":
            # GITHUB_TOKEN is not set in this data, so its built-in binding is listed as inactive.
            unset = {"active": False, "tokenStatus": "missing"}
            recorded = {"bindings": [binding | unset for binding in recorded["bindings"]]}
        assert select_recorded_fields(actual, recorded) == recorded, path


def list_tasks(server, prefix):
    tasks = server.operator.request_json("GET", "/api/tasks", params={"limit": 100, "fields": "full"})["tasks"]
    return [task for task in tasks if task["task"].startswith(prefix)]


def list_task_texts(server, prefix):
    return sorted(task["task"] for task in list_tasks(server, prefix))


def complete_task(server, text, output):
    (task,) = wait_until(lambda: list_tasks(server, text))
    agent = server.add_agent()
    agent.call_tool("task-action", action="claim", taskId=task["id"])
    agent.call_tool("store-progress", taskId=task["id"], status="completed", output=output)


def wait_for_result(server, name):
    def get_finished_run():
        run = server.operator.request_json("GET", f"/api/script-runs/{server.manifest['runIds'][name]}")["run"]
        return run["status"] != "running" and run

    run = wait_until(get_finished_run)
    assert run["status"] == "completed", run
    return run["output"]


def test_released_data_covers_every_table_and_migrations_lose_no_row(released_data):
    url = parse_url(released_data.database_url)
    released_counts = count_rows_by_table(url)
    assert [name for name, row_count in released_counts.items() if row_count == 0] == []
    migrate_database(url)
    counts = count_rows_by_table(url)
    assert {name for name, row_count in released_counts.items() if counts.get(name, 0) < row_count} <= INDEX_TABLES


def test_a_released_backup_restores(restored_server):
    assert_responses_match_recording(restored_server)


def test_stored_resources_read_as_the_release_returned_them(server):
    assert_responses_match_recording(server)


def test_a_secret_decrypts_and_is_still_redacted(server, lead):
    assert SECRET in server.operator.request("GET", "/api/config", params={"includeSecrets": True}).text
    assert lead.evaluate_script("return args", SECRET) == "[REDACTED:config:SERVICE_TOKEN]"


def test_saved_scripts_and_their_endpoint_run(server, worker):
    assert worker.call_tool("script-run", name="add")["data"]["result"] == 2
    endpoint = server.manifest["endpoint"]
    headers = {"Authorization": f"Bearer {endpoint['token']}"}
    assert worker.request_json("POST", f"/api/x/script/{endpoint['id']}", {"n": 5}, headers=headers)["result"] == 15


def test_search_finds_released_tasks_and_memories(server, worker):
    assert [task["task"] for task in server.operator.request_json("GET", "/api/tasks?search=Привет")["tasks"]] == [
        "Привет Über"
    ]
    assert [memory["name"] for memory in worker.call_tool("memory-search", query="approvals")["results"]] == ["deploys"]


def test_an_enabled_extension_blocks_with_its_stored_config(worker):
    assert worker.call_tool_expecting_error("send-task", task="This has the forbidden-word")["code"] == "blocked"


def test_a_used_idempotency_key_returns_the_first_task(server, worker):
    recorded = server.manifest["idempotent"]
    assert worker.request_json("POST", "/api/tasks", recorded["request"])["id"] == recorded["taskId"]
    assert len(list_tasks(server, "Sent with a key")) == 1


def test_pending_outbox_rows_take_effect_once(server):
    pending_kinds = re.compile(r'kind="(extension.event|task.follow-up|slack.\w+)"')
    wait_until(lambda: not pending_kinds.search(server.operator.request("GET", "/metrics").text))
    wait_until(lambda: list_tasks(server, "Scheduled once"))
    assert len(list_tasks(server, "Hook saw: Finished last")) == 1
    assert len(list_tasks(server, "Scheduled once")) == 1
    follow_ups = [task for task in list_tasks(server, "") if task.get("taskType") == "follow-up"]
    assert sum("Last output" in task["task"] for task in follow_ups) == 1
    assert ["Answer for Slack" in post["text"] for post in server.slack.list_posts("C0RELEASE")] == [True]


def test_failed_and_interrupted_runs_resume_without_repeating_a_write(server, worker):
    def list_failed_runs():
        runs = worker.request_json("GET", "/api/script-runs", params={"status": "failed"})["runs"]
        return len(runs) == 2 and runs

    worker.call_tool("kv-set", key="fixed", value=True)
    for run in wait_until(list_failed_runs):
        assert worker.request_json("POST", "/api/scripts/run", {"resumeFrom": run["id"]})["result"] == "resumed"
    assert len(list_tasks(server, "Sent before the failure")) == len(list_tasks(server, "Sent before the crash")) == 1


@pytest.mark.parametrize(("name", "prefix"), [("typescript", "TypeScript"), ("random", "Random")])
def test_a_suspended_run_replays_its_clock_and_random_values(server, name, prefix):
    complete_task(server, f"{prefix} step", "Approved")
    output, token, *scratch_copies = wait_for_result(server, name)
    assert (output, set(scratch_copies) - {token}) == ("Approved", set())
    assert list_task_texts(server, prefix) == [
        f"{prefix} after: {token}",
        f"{prefix} before: {token}",
        f"{prefix} step",
    ]


def test_a_suspended_python_run_continues_with_the_answer(server):
    (request,) = server.operator.request_json("GET", "/api/approval-requests?status=pending")["approvalRequests"]
    assert (request["title"], request["workflowRunId"]) == ("Ship it?", server.manifest["runIds"]["python"])
    server.operator.request_json(
        "POST", f"/api/script-runs/{server.manifest['runIds']['python']}/answer", {"answer": "Yes"}
    )
    assert wait_for_result(server, "python") == ["Yes", 1]
    assert list_task_texts(server, "Python") == ["Python after", "Python before 0", "Python before 1"]


def test_a_suspended_workflow_run_continues(server):
    complete_task(server, "Workflow before", "First")
    complete_task(server, "Workflow after", "Second")
    path = f"/api/workflow-runs/{server.manifest['runIds']['workflow']}"
    wait_until(lambda: server.operator.request_json("GET", path)["run"]["status"] == "completed")
    assert list_task_texts(server, "Workflow") == ["Workflow after", "Workflow before"]
