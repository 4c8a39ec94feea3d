from tests.slack.support import finish_task
from tests.swarm.budgets.support import poll_task, start_task


def list_messages(agent, task_id):
    messages = agent.request_json("GET", f"/api/tasks/{task_id}/steering-messages")["messages"]
    return [(message["body"], message["source"]) for message in messages]


def test_reply_steers_the_running_task_and_creates_a_task_once_that_has_finished(conversation, worker):
    worker.request_json("PUT", "/api/me/steer-modes", {"steerModes": ["queue"]})
    task = conversation.create_task_for(worker)
    assert poll_task(worker)["taskId"] == task["id"]
    assert conversation.request_tasks("Use a &lt; b", thread_ts=task["slackThreadTs"]) == []
    assert list_messages(worker, task["id"]) == [("Use a < b", "slack")]

    finish_task(worker, task, "Done")
    assert len(conversation.request_tasks("One more thing", thread_ts=task["slackThreadTs"])) == 1


def test_reply_steers_a_delegated_task_unless_it_addresses_another_agent(conversation, worker, other):
    task = conversation.create_task_for(other)
    finish_task(other, task, "Delegated")
    worker.request_json("PUT", "/api/me/steer-modes", {"steerModes": ["queue"]})
    child_id = start_task(worker, parentTaskId=task["id"])
    assert conversation.request_tasks("Skip the tests", thread_ts=task["slackThreadTs"]) == []
    assert len(conversation.request_tasks(f"swarm#{other.id} Thanks", thread_ts=task["slackThreadTs"])) == 1
    assert list_messages(worker, child_id) == [("Skip the tests", "slack")]


def test_reply_does_not_steer_a_task_that_a_worker_put_in_the_thread(conversation, worker, other):
    task = conversation.create_task_for(other)
    worker.request_json("PUT", "/api/me/steer-modes", {"steerModes": ["queue"]})
    thread = {name: task[name] for name in ("slackChannelId", "slackThreadTs")}
    own_id = worker.request_json("POST", "/api/tasks", {"task": "Listen", "agentId": worker.id, **thread})["id"]
    assert poll_task(worker)["taskId"] == own_id
    assert len(conversation.request_tasks("Private", thread_ts=task["slackThreadTs"])) == 1
    assert list_messages(worker, own_id) == []
