import signal

import pytest

from swarmlet.swarm.steering.models import MAX_MESSAGE_LENGTH
from swarmlet.swarm.steering.service import MAX_MESSAGES_PER_TASK
from tests.errors import assert_error
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import Server, create_unique_name, wait_until
from tests.swarm.budgets.support import finish_task, get_task, poll_task, send_task, start_task, supersede_task


def start_steerable_task(agent, modes=("queue", "steer"), **fields):
    agent.request_json("PUT", "/api/me/steer-modes", {"steerModes": modes})
    return start_task(agent, **fields)


def steer_task(agent, task_id, message="Use the other file", **fields):
    """Send a message as the operator, and return the response's body."""
    return agent.server.operator.request("POST", f"/api/tasks/{task_id}/steer", {"message": message, **fields}).json()


def list_messages(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}/steering-messages")["messages"]


def report_message(agent, message_id, action, **body):
    return agent.request_json("POST", f"/api/steering-messages/{message_id}/{action}", body)


def wait_for_follow_up(agent, task_id):
    return get_task(agent, wait_until(lambda: list_messages(agent, task_id)[-1].get("promotedTaskId")))


def test_message_is_polled_delivered_and_accepted(worker, lead, other):
    task_id = start_steerable_task(worker)
    assert get_task(worker, task_id)["supportedSteerModes"] == ["queue", "steer"]
    assert_error(other.call_tool_expecting_error("steer-task", taskId=task_id, message="Stop"), "forbidden")
    response = lead.call_tool("steer-task", taskId=task_id, message="Stop", mode="steer")
    message_id = response["steeringMessageId"]
    assert (response["outcome"], response["effectiveMode"]) == ("steered", "steer")

    (message,) = worker.request_json("GET", f"/api/steering-messages?taskId={task_id}")["messages"]
    assert (message["body"], message["source"], message["createdByAgentId"]) == ("Stop", "mcp", lead.id)
    assert worker.request_json("GET", f"/api/steering-messages?taskId={task_id}&after={message_id}")["messages"] == []
    assert report_message(worker, message_id, "delivered", mode="steer")["message"]["status"] == "delivered"
    assert_error(other.call_tool_expecting_error("accept-steer", steeringMessageId=message_id), "forbidden")
    worker.call_tool("accept-steer", steeringMessageId=message_id, note="Stopping")
    message = report_message(worker, message_id, "delivered", mode="steer")["message"]
    assert (message["status"], message["handledNote"]) == ("handled", "Stopping")


def test_unsupported_mode_is_degraded_or_rejected(worker):
    task_id = start_steerable_task(worker, ["queue"])
    assert_error(steer_task(worker, task_id, mode="steer", onUnsupported="fail"), "unsupported_steer_mode", "steer")
    assert list_messages(worker, task_id) == []
    response = steer_task(worker, task_id, mode="steer")
    assert (response["outcome"], response["effectiveMode"], response["degradedFrom"]) == ("queued", "queue", "steer")


@pytest.mark.parametrize("is_finished", [False, True])
def test_message_that_no_harness_can_read_is_promoted_at_once(worker, is_finished):
    task_id = start_steerable_task(worker, ["queue"] if is_finished else [], dir="app", maxCostUsd=2)
    if is_finished:
        finish_task(worker, task_id)
    assert_error(steer_task(worker, task_id, onUnsupported="fail"), "unsupported_steer_mode", "queue")
    response = steer_task(worker, task_id)
    follow_up = get_task(worker, response["promotedTaskId"])
    assert (response["outcome"], follow_up["task"].startswith("Use the other file")) == ("promoted", True)
    assert [follow_up[name] for name in ("agentId", "parentTaskId", "dir", "maxCostUsd")] == [
        worker.id,
        task_id,
        "app",
        2,
    ]


@pytest.mark.parametrize(
    ("status", "expected_bodies"), [("completed", ["pending"]), ("failed", ["delivered", "pending"])]
)
def test_messages_that_a_finished_task_did_not_act_on_become_one_follow_up(worker, status, expected_bodies):
    task_id = start_steerable_task(worker)
    report_message(worker, steer_task(worker, task_id, "handled")["steeringMessageId"], "handled")
    report_message(worker, steer_task(worker, task_id, "delivered")["steeringMessageId"], "delivered", mode="queue")
    steer_task(worker, task_id, "pending")
    finish_task(worker, task_id, status)
    follow_up = wait_for_follow_up(worker, task_id)
    assert (follow_up["agentId"], follow_up["task"].split("\n\n")[:-1]) == (worker.id, expected_bodies)


def test_undeliverable_message_is_promoted_once(worker):
    message_id = steer_task(worker, start_steerable_task(worker))["steeringMessageId"]
    first, second = (report_message(worker, message_id, "undeliverable", reason="No stdin") for _ in range(2))
    assert (first["message"]["status"], first["promotedTaskId"]) == ("promoted", second["promotedTaskId"])


def test_messages_move_to_the_task_that_resumes_theirs(worker):
    task_id = start_steerable_task(worker)
    report_message(worker, steer_task(worker, task_id, "first")["steeringMessageId"], "delivered", mode="queue")
    resume_id = supersede_task(worker, task_id)
    assert steer_task(worker, task_id, "second")["outcome"] == "queued"
    assert poll_task(worker)["taskId"] == resume_id
    messages = worker.request_json("GET", f"/api/steering-messages?taskId={resume_id}")["messages"]
    assert [message["body"] for message in messages] == ["first", "second"]


def test_message_limits_are_enforced_and_cancellation_cancels_the_messages(operator, worker):
    task_id = send_task(worker)
    for message in (" ", "x" * (MAX_MESSAGE_LENGTH + 1)):
        assert_error(steer_task(worker, task_id, message), "invalid_arguments", "message")
    for _ in range(MAX_MESSAGES_PER_TASK):
        steer_task(worker, task_id)
    assert_error(steer_task(worker, task_id), "too_many_messages", MAX_MESSAGES_PER_TASK)
    operator.request_json("POST", f"/api/tasks/{task_id}/cancel")
    assert {message["status"] for message in list_messages(worker, task_id)} == {"cancelled"}


def test_dry_run_stores_no_message_and_a_secret_is_redacted(operator, worker, lead):
    secret, task_id = create_unique_name("secret-value"), start_steerable_task(worker)
    key = create_unique_name("KEY").replace("-", "_")
    operator.request_json("PUT", "/api/config", {"scope": "global", "key": key, "value": secret, "isSecret": True})
    script = "return (await ctx.swarm.task_steer({ taskId: args, message: 'Stop' })).data.outcome;"
    assert lead.evaluate_script(script, task_id, dryRun=True) == "queued"
    steer_task(worker, task_id, f"Use {secret}")
    assert [message["body"] for message in list_messages(worker, task_id)] == [f"Use [REDACTED:config:{key}]"]


def test_steer_hook_blocks_or_rewrites_a_message(operator, worker):
    body = """api.on("pre.task.steer", ({ message, source, sender }) =>
        message === "Delete it" ? block("No.") : modify({ message: `${sender.userId} by ${source}: ${message}` }));"""
    task_id = start_steerable_task(worker)
    extension = InstalledExtension(operator, build_bundle(body)).enable()
    responses = [steer_task(worker, task_id, message) for message in ("Delete it", "Keep it")]
    extension.post("disable")
    assert_error(responses[0], "blocked", "No.")
    assert [message["body"] for message in list_messages(worker, task_id)] == ["operator by api: Keep it"]


@pytest.mark.fault_injection
def test_message_is_promoted_after_a_crash_of_the_server(tmp_path):
    with Server(tmp_path) as server:
        task_id = start_steerable_task(agent := server.add_agent())
        steer_task(agent, task_id)
        finish_task(agent, task_id)
        server.stop(signal.SIGKILL)
        server.start()
        assert wait_for_follow_up(agent, task_id)["task"].startswith("Use the other file")
