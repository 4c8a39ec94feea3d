import signal

import pytest

from tests.harness import wait_until
from tests.slack.mock import MockSlack
from tests.slack.support import Channel, SlackServer, finish_task

pytestmark = pytest.mark.slow


def test_result_is_posted_once_if_slacks_response_is_lost(conversation, slack, worker):
    first, second = conversation.create_task_for(worker), conversation.create_task_for(worker)
    for index in range(250):  # The post is on the second page of the thread.
        slack.store_message(conversation.channel, f"reply {index}", thread_ts=first["slackThreadTs"])
    slack.after_post[conversation.channel] = [lambda: 504]
    finish_task(worker, first, "First")
    finish_task(worker, second, "Second")
    assert conversation.wait_for_posts(2) == ["First", "Second"]


def test_a_tool_call_that_is_retried_with_its_key_posts_once(conversation, slack, lead):
    arguments = {"channelId": conversation.channel, "message": "Hi", "idempotencyKey": conversation.channel}
    slack.after_post[conversation.channel] = [lambda: 504]
    assert lead.call_tool_expecting_error("slack-post", **arguments)["code"] == "slack_unavailable"
    message_ts = lead.call_tool("slack-post", **arguments)["messageTs"]
    assert [post["ts"] for post in slack.list_posts(conversation.channel)] == [message_ts]


def test_unconfirmed_post_in_an_unreadable_channel_is_not_repeated(conversation, slack, worker):
    first, second = conversation.create_task_for(worker), conversation.create_task_for(worker)
    slack.unreadable_channels.add(conversation.channel)
    slack.after_post[conversation.channel] = [lambda: 504]
    finish_task(worker, first, "First")
    finish_task(worker, second, "Second")
    first_post, fallback, second_post = conversation.wait_for_posts(3)
    assert (first_post, second_post) == ("First", "Second")
    assert first["id"] in fallback


def test_post_in_an_unreadable_channel_is_retried_after_a_token_error(conversation, slack, worker):
    task = conversation.create_task_for(worker)
    slack.unreadable_channels.add(conversation.channel)
    slack.post_failures[conversation.channel] = ["token_expired"]
    finish_task(worker, task, "First")
    assert conversation.wait_for_posts(1) == ["First"]


def test_a_retried_tool_call_in_an_unreadable_channel_fails_with_outcome_unknown(conversation, slack, lead):
    arguments = {"channelId": conversation.channel, "message": "Hi", "idempotencyKey": conversation.channel}
    slack.unreadable_channels.add(conversation.channel)
    slack.after_post[conversation.channel] = [lambda: 504]
    codes = [lead.call_tool_expecting_error("slack-post", **arguments)["code"] for _ in range(2)]
    assert codes == ["slack_unavailable", "outcome_unknown"]
    assert len(slack.list_posts(conversation.channel)) == 1


@pytest.mark.fault_injection
def test_crash_during_a_post_does_not_duplicate_it(tmp_path):
    with MockSlack() as slack, SlackServer(tmp_path, slack) as server:
        conversation, worker = Channel(server, "C0CRASH"), server.add_agent()
        first, second = conversation.create_task_for(worker), conversation.create_task_for(worker)
        slack.post_failures[conversation.channel] = [429]  # Delays the post until `finish_task` has returned.
        slack.after_post[conversation.channel] = [lambda: server.process.send_signal(signal.SIGKILL) or 504]
        finish_task(worker, first, "First")
        wait_until(lambda: slack.list_posts(conversation.channel))
        server.stop(signal.SIGKILL)
        server.start()
        finish_task(worker, second, "Second")
        assert conversation.wait_for_posts(2) == ["First", "Second"]
