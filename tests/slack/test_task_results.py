import pytest

from tests.harness import wait_until
from tests.slack.mock import APP_TOKEN, BOT_TOKEN
from tests.slack.support import finish_task

pytestmark = pytest.mark.slow


def test_task_output_is_posted_to_the_thread_escaped_and_redacted(conversation, slack, worker):
    task = conversation.create_task_for(worker)
    finish_task(worker, task, f"<!channel> <@U1> & <https://a.example|b> {BOT_TOKEN} {APP_TOKEN}")
    assert conversation.wait_for_posts(1) == [
        "&lt;!channel&gt; &lt;@U1&gt; &amp; &lt;https://a.example|b&gt; "
        "[REDACTED:slack_bot_token] [REDACTED:slack_app_token]"
    ]
    assert slack.list_posts(conversation.channel)[0]["thread_ts"] == task["slackThreadTs"]


def test_output_after_a_reply_and_the_leads_review_are_not_posted_but_a_failure_is(conversation, worker, lead):
    done, failing = conversation.create_task_for(worker), conversation.create_task_for(worker)
    worker.call_tool("slack-reply", taskId=done["id"], message="Here it is")
    finish_task(worker, done, "Here it is again")
    (review,) = wait_until(lambda: conversation.list_tasks("system"))
    finish_task(lead, review, "Reviewed")
    worker.call_tool("slack-reply", taskId=failing["id"], message="Trying")
    finish_task(worker, failing, "No disk", "failed")
    assert conversation.wait_for_posts(3) == ["Here it is", "Trying", "The task failed: No disk"]


def test_results_of_delegated_resumed_and_cancelled_tasks_are_posted(conversation, worker, lead):
    parent = conversation.create_task_for(lead)
    routing = {"agentId": worker.id, "routingReason": "skill", "routingNote": "Knows the code"}
    child = lead.call_tool("send-task", task="A part", parentTaskId=parent["id"], **routing)["task"]
    worker.call_tool("store-progress", taskId=child["id"], progress="Started")
    resumed = worker.request_json("POST", f"/api/tasks/{child['id']}/supersede", {"reason": "context_limits"})[
        "resumeTaskId"
    ]
    finish_task(worker, {"id": resumed}, "From the successor")
    lead.call_tool("cancel-task", taskId=parent["id"], reason="Not needed")
    assert conversation.wait_for_posts(2) == ["From the successor", "The task was cancelled: Not needed"]


def test_nothing_is_posted_for_a_skipped_task(conversation, worker):
    skipped, completed = conversation.create_task_for(worker), conversation.create_task_for(worker)
    worker.call_tool("store-progress", taskId=skipped["id"], status="skipped", failureReason="Not for me")
    finish_task(worker, completed, "The answer")
    assert conversation.wait_for_posts(1) == ["The answer"]


def test_long_output_is_posted_in_order_despite_a_rate_limit_and_an_outage(conversation, slack, worker):
    output = "\n".join(f"line {number}" for number in range(1200))
    task = conversation.create_task_for(worker)
    slack.post_failures[conversation.channel] = [429, 503]
    finish_task(worker, task, output)
    assert "".join(conversation.wait_for_posts(3)) == output
    first, second, *_ = slack.attempts[conversation.channel]
    assert second - first > 0.99


def test_rejected_post_does_not_block_later_posts_and_oversized_output_is_truncated(conversation, slack, worker):
    rejected, huge = conversation.create_task_for(worker), conversation.create_task_for(worker)
    slack.post_failures[conversation.channel] = ["restricted_action"]
    finish_task(worker, rejected, "Refused")
    finish_task(worker, huge, "word " * 50_000)
    assert huge["id"] in conversation.wait_for_posts(21)[-1]
    assert len(slack.attempts[conversation.channel]) == 22


def test_worker_cannot_access_a_channel_by_setting_it_on_a_task(conversation, worker, other, operator):
    routing = {"agentId": other.id, "routingReason": "skill", "routingNote": "Knows the code"}
    named = worker.call_tool(
        "send-task", task="Mine", slackChannelId=conversation.channel, slackThreadTs="1.1", **routing
    )["task"]
    child = operator.request_json(
        "POST", "/api/tasks", {"task": "Child", "agentId": other.id, "parentTaskId": named["id"]}
    )
    for task in (named, child):
        assert other.call_tool_expecting_error("slack-reply", taskId=task["id"], message="Hi")["code"] == "forbidden"
        assert other.call_tool_expecting_error("slack-read", taskId=task["id"])["code"] == "forbidden"
        finish_task(other, task, "Not posted")
    report = operator.request_json(
        "POST", "/api/tasks", {"task": "Report", "agentId": other.id, "slackChannelId": conversation.channel}
    )
    finish_task(other, report, "Posted")
    assert conversation.wait_for_posts(1) == ["Posted"]
