import pytest

from tests.errors import assert_error
from tests.slack.mock import BOT, BOT_TOKEN

pytestmark = pytest.mark.slow


def test_lead_posts_once_from_a_script_and_retries_after_a_rate_limit(conversation, slack, lead, worker):
    blocks = [{"type": "section", "text": {"type": "mrkdwn", "text": f"<!here> {BOT_TOKEN}"}}]
    args = {"channelId": conversation.channel, "message": "<!everyone> <https://a.example|see>", "blocks": blocks}
    slack.post_failures[conversation.channel] = [429]
    script = "return (await ctx.swarm.slack_post({...args, idempotencyKey: args.channelId})).data.messageTs"
    first, second = lead.evaluate_script(script, args), lead.evaluate_script(script, args)
    (post,) = slack.list_posts(conversation.channel)
    assert first == second == post["ts"]
    assert post["text"] == "&lt;!everyone> <https://a.example|see>"
    assert post["blocks"][0]["text"] == {
        "type": "mrkdwn",
        "text": "&lt;!here> [REDACTED:slack_bot_token]",
        "verbatim": True,
    }
    assert worker.call_tool_expecting_error("slack-post", **args)["code"] == "forbidden"


def test_each_failure_has_its_own_error_code(conversation, slack, lead, worker, other, operator):
    task = conversation.create_task_for(worker)
    assert other.call_tool_expecting_error("slack-reply", taskId=task["id"], message="Hi")["code"] == "forbidden"
    plain = operator.request_json("POST", "/api/tasks", {"task": "No thread", "agentId": worker.id})
    assert (
        worker.call_tool_expecting_error("slack-reply", taskId=plain["id"], message="Hi")["code"] == "no_slack_thread"
    )
    assert worker.call_tool_expecting_error("slack-read", channelId=conversation.channel)["code"] == "forbidden"
    slack.post_failures[conversation.channel] = ["not_in_channel", 500]
    assert_error(
        lead.call_tool_expecting_error("slack-post", channelId=conversation.channel, message="Hi"),
        "slack_refused",
        "not_in_channel",
    )
    assert (
        lead.call_tool_expecting_error("slack-post", channelId=conversation.channel, message="Hi")["code"]
        == "slack_unavailable"
    )


def test_a_thread_is_read_by_its_task_in_pages_and_a_channel_by_a_lead(conversation, slack, worker, lead):
    alert = slack.store_message(conversation.channel, "", bot_id="B0ALERT", attachments=[{"text": "Disk &gt; 90%"}])
    slack.store_message(
        conversation.channel, "Log", thread_ts=alert["ts"], files=[{"id": "F1", "name": "a.log", "mode": "hosted"}]
    )
    (task,) = conversation.request_tasks(f"<@{BOT}> swarm#{worker.id} fix this", thread_ts=alert["ts"])
    assert "slack-read" in task["task"]
    page = worker.call_tool("slack-read", taskId=task["id"], limit=2)
    assert [(message["text"], message["isBot"]) for message in page["messages"]] == [
        ("Disk > 90%", True),
        ("Log", False),
    ]
    assert page["messages"][1]["files"] == [{"id": "F1", "name": "a.log"}]
    rest = worker.call_tool("slack-read", taskId=task["id"], cursor=page["nextCursor"])
    assert (page["hasMore"], rest["hasMore"], len(rest["messages"])) == (True, False, 1)
    slack.store_message(conversation.channel, "Later")
    assert [
        message["text"] for message in lead.call_tool("slack-read", channelId=conversation.channel)["messages"]
    ] == [
        "Disk > 90%",
        "Later",
    ]


def test_a_child_has_the_thread_only_if_the_parents_agent_sent_it(conversation, worker, other):
    (parent,) = conversation.request_tasks(f"<@{BOT}> swarm#{worker.id} fix this")
    child = {"task": "Help", "agentId": other.id, "parentTaskId": parent["id"]}
    unrelated_child, delegated_child = (
        sender.request_json("POST", "/api/tasks", child)["id"] for sender in (other, worker)
    )
    assert other.call_tool_expecting_error("slack-read", taskId=unrelated_child)["code"] == "forbidden"
    assert len(other.call_tool("slack-read", taskId=delegated_child)["messages"]) == 1


def test_post_without_a_bot_token_fails_with_slack_not_configured(each_server):
    assert (
        each_server.operator.call_tool_expecting_error("slack-post", channelId="C1", message="Hi")["code"]
        == "slack_not_configured"
    )


def test_dry_run_and_resume_do_not_post_a_message(conversation, slack, lead):
    script = 'throw new Error((await ctx.swarm.slack_post({channelId: args, message: "Hi"})).data.messageTs)'
    assert lead.run_script(script, conversation.channel, dryRun=True)["effects"][0]["status"] == "planned"
    assert slack.list_posts(conversation.channel) == []
    resumed = lead.run_script(script, resumeFrom=lead.run_script(script, conversation.channel)["runId"])
    (post,) = slack.list_posts(conversation.channel)
    assert resumed["runtimeError"]["message"] == post["ts"]
