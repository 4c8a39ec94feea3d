from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.errors import assert_names
from tests.harness import create_unique_name
from tests.scripts.builtin.support import create_task, run_builtin_script, run_expecting_error, supersede_task

pytestmark = pytest.mark.slow


def test_delegate_sends_by_name_and_reports_errors(server, lead):
    name = create_unique_name("Ada")
    ada, parent = server.add_agent(name=name), create_task(server, agentId=lead.id)
    sent = run_builtin_script(
        lead, "delegate", agentName=name.upper(), task="Fix it", parentTaskId=parent, priority=0, tags=["x"]
    )
    assert sent == {"ok": True, "taskId": sent["taskId"], "agentId": ada.id, "agentName": name}
    task = ada.call_tool("store-progress", taskId=sent["taskId"], progress="Begun")["task"]
    assert (task["task"], task["parentTaskId"], task["priority"], task["tags"]) == ("Fix it", parent, 0, ["x"])
    assert_names(run_expecting_error(lead, "delegate", agentName=name, task="More"), name, "offerMode")
    assert name in run_expecting_error(lead, "delegate", agentName="nobody", task="More")
    assert "agentname" in run_expecting_error(lead, "delegate", agentname=name, task="More")


def test_progress_and_the_result_are_stored_or_the_run_fails(server, worker, other):
    def get_task_fields(task_id, *keys):
        return [worker.request_json("GET", f"/api/tasks/{task_id}").get(key) for key in ("status", *keys)]

    good, bad = create_task(server, agentId=worker.id), create_task(server, agentId=worker.id)
    assert run_builtin_script(worker, "report-progress", taskId=good, note="Half") == {"ok": True}
    assert get_task_fields(good, "progress") == ["in_progress", "Half"]
    assert "Forbidden" in run_expecting_error(other, "report-progress", taskId=good, note="Mine")
    assert run_builtin_script(worker, "complete-task", taskId=good, output="42") == {
        "ok": True,
        "taskId": good,
        "status": "completed",
    }
    assert get_task_fields(good, "output", "failureReason") == ["completed", "42", None]
    assert "`force`" in run_expecting_error(worker, "complete-task", taskId=good, output="43")
    run_builtin_script(worker, "complete-task", taskId=bad, output="No disk", status="failed")
    assert get_task_fields(bad, "failureReason") == ["failed", "No disk"]


def test_wait_for_task_follows_a_superseded_task(server, worker):
    first = create_task(server, agentId=worker.id)
    pending = {"done": False, "taskId": first, "status": "pending", "output": None}
    assert run_builtin_script(worker, "wait-for-task", taskId=first, budgetSec=0.0155) == pending
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(run_builtin_script, worker, "wait-for-task", taskId=first, budgetSec=3600)
        second = supersede_task(worker, first)
        run_builtin_script(worker, "complete-task", taskId=second, output="42")
    assert waited.result() == {"done": True, "taskId": second, "status": "completed", "output": "42"}


def test_child_outputs_span_resumes_and_exclude_follow_ups(server, lead, worker, other):
    parent = create_task(server, agentId=worker.id)
    create_task(server, agentId=lead.id, parentTaskId=parent, source="slack")
    assert run_builtin_script(worker, "get-child-outputs", parentTaskId=parent) == {
        "children": [],
        "total": 0,
        "allDone": False,
    }
    early = create_task(server, agentId=other.id, parentTaskId=parent)
    resumed = supersede_task(worker, parent)
    late = supersede_task(other, create_task(server, agentId=other.id, parentTaskId=resumed))
    run_builtin_script(other, "complete-task", taskId=early, output="One")
    done = {"id": early, "status": "completed", "agentId": other.id, "output": "One"}
    first_page = run_builtin_script(worker, "get-child-outputs", parentTaskId=parent, scanLimit=1)
    assert first_page == {"children": [done], "total": 2, "allDone": False}

    run_builtin_script(other, "complete-task", taskId=late, output="No", status="failed")
    run_builtin_script(worker, "complete-task", taskId=resumed, output="Both")
    failed = {"id": late, "status": "failed", "agentId": other.id, "output": "No", "failureReason": "No"}
    for attempt in (parent, resumed):
        all_children = run_builtin_script(worker, "get-child-outputs", parentTaskId=attempt)
        assert all_children == {"children": [done, failed], "total": 2, "allDone": True}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("wait-for-task", {"taskId": "no-such-task"}),
        ("get-child-outputs", {"parentTaskId": "no-such-task"}),
        ("task-context-gathering", {"taskId": "no-such-task", "queries": ["anything"]}),
    ],
)
def test_unknown_task_fails_the_script(worker, name, args):
    assert "no-such-task" in run_expecting_error(worker, name, **args)


def store_memories(agent):
    agent.call_tool("memory-store", name="Backup", content="Migrations fail during the nightly backup.")
    agent.call_tool("memory-store", name="Vacuum", content="The nightly vacuum is slow.")
    agent.call_tool("memory-store", name="Lunch", content="Soup on Fridays.")


def test_recall_merges_searches_and_context_includes_the_task(server, worker):
    store_memories(worker)
    queries = ["nightly", "migration backup", "nightly"]
    recalled = run_builtin_script(worker, "smart-recall", queries=queries, scope="agent")
    assert (recalled["queriesRun"], recalled["totalCandidates"], recalled["uniqueMemories"]) == (2, 3, 2)
    assert [(memory["name"], memory["hits"], memory["querySource"]) for memory in recalled["memories"]] == [
        ("Backup", 2, "migration backup"),
        ("Vacuum", 1, "nightly"),
    ]
    assert recalled["memories"][0]["compositeScore"] == pytest.approx(recalled["memories"][0]["similarity"] + 0.1)

    task_id = create_task(server, agentId=worker.id, task="Run the migration")
    context = run_builtin_script(worker, "task-context-gathering", taskId=task_id, queries=queries, scope="agent")
    assert (context["task"]["description"], context["task"]["status"]) == ("Run the migration", "pending")
    assert [memory["name"] for memory in context["memories"]] == ["Backup", "Vacuum"]
    assert "query" in run_expecting_error(worker, "task-context-gathering", taskId=task_id, queries=["x" * 100_001])


def test_only_a_near_copy_is_a_duplicate(worker):
    store_memories(worker)
    same = run_builtin_script(worker, "memory-dedup-check", text="migrations fail during the nightly backup")
    assert (same["isDuplicate"], [memory["name"] for memory in same["duplicates"]]) == (True, ["Backup"])
    related = run_builtin_script(worker, "memory-dedup-check", text="The nightly build uploads artefacts")
    assert (related["isDuplicate"], related["duplicates"]) == (False, [])
    assert 0 < related["topSimilarity"] < 0.85
