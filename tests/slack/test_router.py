import signal

import pytest

from tests.errors import assert_names
from tests.harness import create_unique_name, wait_until
from tests.slack.mock import BOT, MockSlack, generate_slack_id
from tests.slack.support import Channel, SlackServer, finish_task

pytestmark = pytest.mark.slow

MENTION = f"<@{BOT}>"


def test_redelivered_mention_creates_one_task_for_the_lead(conversation, slack, lead):
    message = conversation.send_message(
        f"{MENTION} is a &lt; b in <http://setup.py|setup.py>?", files=[{"name": "log.txt"}]
    )
    slack.deliver_event({**message, "type": "app_mention"}, retry_attempt=1)
    conversation.request_tasks("And then?", thread_ts=message["ts"])
    first, second = conversation.list_tasks()
    assert first["task"] == "is a < b in setup.py?\n\n(Attached in Slack, and not passed on: log.txt.)"
    assert (first["agentId"], first["slackThreadTs"], first["slackUserId"]) == (lead.id, message["ts"], message["user"])
    assert (second["task"], second["parentTaskId"]) == ("And then?", first["id"])


def test_messages_that_are_not_requests_create_no_task(conversation, worker):
    thread = conversation.create_task_for(worker)["slackThreadTs"]
    conversation.send_message("Just chatting")
    conversation.send_message("<@U0OTHER> what do you think?", thread_ts=thread)
    conversation.send_message("  ", thread_ts=thread)
    for fields in (
        {"bot_id": "B0OTHER"},
        {"user": BOT},
        {"edited": {"ts": "1.1"}},
        {"subtype": "message_changed"},
        {"user_team": "T0THEIRS"},
    ):
        conversation.send_message(f"{MENTION} do it", thread_ts=thread, **fields)
    conversation.request_tasks("Go on", thread_ts=thread)
    assert [(task["task"], task["agentId"]) for task in conversation.list_tasks()] == [
        ("Look into it", worker.id),
        ("Go on", worker.id),
    ]


def test_message_is_routed_by_agent_id_or_to_all_workers_and_to_the_lead_if_the_agent_is_offline(
    conversation, worker, other, lead
):
    tasks = conversation.request_tasks(f"swarm#{worker.id} swarm#{other.id.upper()} swarm#{worker.id} compare")
    assert sorted((task["agentId"], task["task"]) for task in tasks) == sorted(
        [(worker.id, "compare"), (other.id, "compare")]
    )
    thread = conversation.create_task_for(other)["slackThreadTs"]
    other.request_json("POST", "/close")
    assert [task["agentId"] for task in conversation.request_tasks("Still there?", thread_ts=thread)] == [lead.id]
    assert conversation.create_task_for(other)["agentId"] == lead.id
    agent_ids = {task["agentId"] for task in conversation.request_tasks("swarm#all report")}
    assert agent_ids & {worker.id, other.id, lead.id} == {worker.id}


def test_address_accepts_any_agent_id_and_unknown_addresses_stay_in_the_text(conversation, server):
    coder = server.add_agent(id=create_unique_name("Coder"))
    (task,) = conversation.request_tasks(f"See agent-swarm#12, swarm#{coder.id}.")
    assert (task["agentId"], task["task"]) == (coder.id, "See agent-swarm#12, .")


def test_direct_message_needs_no_mention_and_an_empty_mention_gets_a_prompt(server, lead):
    conversation = Channel(server, generate_slack_id("D"))
    conversation.send_message(MENTION)
    assert conversation.wait_for_posts(1)[0].startswith("What shall I do?")
    assert [task["agentId"] for task in conversation.request_tasks("Hello")] == [lead.id]


def test_eleventh_request_in_a_minute_is_rejected_with_a_reply(conversation):
    user = generate_slack_id("U")
    for number in range(11):
        conversation.send_message(f"{MENTION} job {number}", user=user, ts=f"1700000000.{number:06}")
    assert_names(conversation.wait_for_posts(1)[0], 10)
    assert len(conversation.list_tasks()) == 10
    assert conversation.request_tasks(f"{MENTION} someone else's", ts="1700000001.000000")
    assert conversation.request_tasks(f"{MENTION} a minute later", user=user, ts="1700000060.500000")


def test_client_reconnects_when_slack_requests_a_refresh(conversation, slack):
    old_sockets = wait_until(lambda: slack.sockets[:])
    slack.send_frame({"type": "disconnect", "reason": "refresh_requested"})
    wait_until(lambda: slack.sockets and slack.sockets != old_sockets)
    assert conversation.request_tasks(f"{MENTION} after the refresh")


@pytest.mark.fault_injection
def test_crash_neither_loses_nor_duplicates_messages_and_settings_restrict_senders(tmp_path):
    settings = {"slack_allowed_users": "U0ONE, U0TWO", "slack_thread_needs_mention": True}
    with MockSlack() as slack, SlackServer(tmp_path, slack, **settings) as server:
        conversation, worker = Channel(server, "C0CRASH"), server.add_agent()
        (task,) = conversation.request_tasks(f"swarm#{worker.id} first", user="U0ONE")
        thread = {"thread_ts": task["slackThreadTs"], "user": "U0TWO"}
        slack.post_failures[conversation.channel] = [429]
        finish_task(worker, task, "Kept through the crash")
        wait_until(lambda: slack.attempts[conversation.channel])
        acknowledged = conversation.send_message(f"{MENTION} second", **thread)
        slack.deliver_event(slack.store_message(conversation.channel, f"{MENTION} never sent again", **thread))
        server.stop(signal.SIGKILL)
        wait_until(lambda: not slack.sockets)
        missed = slack.store_message(conversation.channel, f"{MENTION} third", **thread)
        server.start()
        for message in (acknowledged, missed, {**missed, "type": "app_mention"}):
            slack.deliver_event(message, retry_attempt=2)
        conversation.send_message("no mention", **thread)
        conversation.send_message(f"{MENTION} not allowed", **thread | {"user": "U0THREE"})
        conversation.request_tasks(f"{MENTION} last", **thread)
        assert [task["task"] for task in conversation.list_tasks()] == [
            "first",
            "second",
            "never sent again",
            "third",
            "last",
        ]
        assert conversation.wait_for_posts(1) == ["Kept through the crash"]


def test_app_token_without_a_bot_token_fails_start_up(tmp_path):
    with MockSlack() as slack:
        process = SlackServer(tmp_path, slack, slack_bot_token=None).run_command("serve")
    assert process.returncode == 1
    assert_names(process.stderr, "SWARMLET_SLACK_APP_TOKEN", "SWARMLET_SLACK_BOT_TOKEN")
