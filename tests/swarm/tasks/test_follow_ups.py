"""Follow-ups that join an unclaimed follow-up."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarmlet.swarm.tasks.follow_ups import MAX_DIGEST_LENGTH
from tests.conftest import BOTH_DATABASES, create_database
from tests.extensions.support import InstalledExtension, build_python_bundle, build_python_source
from tests.github.support import BOT, SECRET, Item
from tests.harness import Server, wait_until
from tests.swarm.changes.support import Remote


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def server(request, tmp_path_factory):
    """A dedicated server, because all follow-ups go to the oldest lead."""
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory), github_webhook_secret=SECRET) as server:
        server.lead = server.add_agent(isLead=True, maxTasks=20)
        yield server


@pytest.fixture
def lead(server):
    yield server.lead
    for task in list_open_follow_ups(server.lead):
        server.operator.request_json("POST", f"/api/tasks/{task['id']}/cancel")


def finish_task(worker, text="Work", output="Done", **fields):
    operator = worker.server.operator
    task_id = operator.request_json("POST", "/api/tasks", {"task": text, "agentId": worker.id, **fields})["id"]
    worker.call_tool("store-progress", taskId=task_id, status="completed", output=output)
    return task_id


def list_open_follow_ups(lead):
    query = {"agentId": lead.id, "status": "pending,in_progress", "fields": "full", "orderBy": "createdAt"}
    return lead.request_json("GET", "/api/tasks", params=query)["tasks"][::-1]


def list_entry_ids(follow_up):
    return re.findall(r"taskId (\S+) returns", follow_up["task"])


def wait_for_follow_ups(lead, entry_count):
    def find_follow_ups():
        follow_ups = list_open_follow_ups(lead)
        return sum(len(list_entry_ids(task)) for task in follow_ups) >= entry_count and follow_ups

    return wait_until(find_follow_ups)


def test_300_tasks_with_the_longest_entries_give_a_busy_lead_fewer_than_10_follow_ups(lead, worker):
    config = {"onCompleted": "i" * 4000}
    with ThreadPoolExecutor(8) as pool:
        task_ids = list(
            pool.map(lambda _: finish_task(worker, "t" * 300, "o" * 600, followUpConfig=config), range(300))
        )

    follow_ups = wait_for_follow_ups(lead, 300)

    assert len(follow_ups) < 10
    assert sorted(task_id for task in follow_ups for task_id in list_entry_ids(task)) == sorted(task_ids)
    for task in follow_ups:
        entry_count = len(list_entry_ids(task))
        assert len(task["task"]) <= MAX_DIGEST_LENGTH
        assert task["task"].count(config["onCompleted"]) == entry_count
        assert re.findall(r"Follow-ups for (\d+) tasks", task["task"]) == [str(entry_count)] * (entry_count > 1)


def test_a_lead_that_polls_concurrently_receives_each_entry_once(lead, worker):
    received_ids = []
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(finish_task, worker) for _ in range(40)]
        while len(received_ids) < len(futures):
            follow_up = lead.request_json("GET", "/api/poll?waitMs=20000")["trigger"]["task"]
            received_ids += list_entry_ids(follow_up)
            lead.call_tool("store-progress", taskId=follow_up["id"], status="completed", output="Reviewed")

    assert sorted(received_ids) == sorted(future.result() for future in futures)


def test_slack_threads_stay_separate_and_a_digest_drops_a_context_that_differs(lead, worker):
    thread = {"slackChannelId": "C1", "slackThreadTs": "1.1"}
    task_ids = []
    for fields in ({"contextKey": "a"}, thread, {"contextKey": "b"}, thread, thread | {"slackThreadTs": "2.2"}):
        task_ids.append(finish_task(worker, **fields))
        follow_ups = wait_for_follow_ups(lead, len(task_ids))

    assert [(task.get("slackThreadTs"), list_entry_ids(task)) for task in follow_ups] == [
        (None, [task_ids[0], task_ids[2]]),
        ("1.1", [task_ids[1], task_ids[3]]),
        ("2.2", [task_ids[4]]),
    ]
    digest = lead.request_json("GET", f"/api/tasks/{follow_ups[0]['id']}")
    assert "contextKey" not in digest
    assert [(log["eventType"], log["newValue"]) for log in digest["logs"]] == [("task_follow_up_joined", task_ids[2])]


def test_follow_ups_of_different_github_issues_stay_separate(server, lead, worker):
    for entry_count, number in enumerate((1, 2), start=1):
        issue_task_id = Item(server, number=number).send_event("assigned", assignee=BOT)["taskId"]
        lead.call_tool("store-progress", taskId=issue_task_id, status="completed", output="Delegated")
        finish_task(worker, parentTaskId=issue_task_id)
        follow_ups = wait_for_follow_ups(lead, entry_count)

    assert [task["vcsNumber"] for task in follow_ups] == [1, 2]


def test_child_of_a_digest_does_not_start_from_the_change_of_its_first_entry(server, lead, worker, tmp_path):
    with Remote(server, tmp_path) as remote:
        remote.make_change(worker, {"first.txt": "first\n"})
        (follow_up,) = wait_for_follow_ups(lead, 1)
        child = remote.start_task(server.add_agent(), parentTaskId=follow_up["id"])
        assert (child.path / "first.txt").exists()

        finish_task(worker)
        (digest,) = wait_for_follow_ups(lead, 2)
        assert remote.start_task(worker, parentTaskId=digest["id"]).head == remote.get_commit()


def test_the_hook_sees_each_follow_up_and_its_changes_apply_to_the_digest(operator, lead, worker):
    handler_body = """
        if event.get("output") == "Trivial":
            return block("No review")
        if event.get("output") == "Urgent":
            return modify({"priority": 90, "description": "Now! " + event["summary"]})
    """
    bundle = build_python_bundle(build_python_source(handler_body, event="pre.task.followUp"))
    extension = InstalledExtension(operator, bundle).enable()
    first_id = finish_task(worker)
    wait_for_follow_ups(lead, 1)
    finish_task(worker, output="Trivial")
    urgent_id = finish_task(worker, output="Urgent")

    wait_until(lambda: len(extension.list_runs()) == 3)
    (digest,) = wait_for_follow_ups(lead, 2)
    extension.post("disable")

    assert (list_entry_ids(digest), digest["priority"]) == ([first_id, urgent_id], 90)
    assert digest["task"].count("Now! ") == 1
