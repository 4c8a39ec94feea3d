from swarmlet.slack.markup import read_attachments
from tests.slack.mock import BOT, generate_slack_id
from tests.slack.support import Channel


def test_a_forwarded_message_is_quoted_in_the_task_and_does_not_route_it(conversation, lead, worker):
    forwarded = {
        "is_share": True,
        "author_name": "alerts",
        "text": f"disk &gt; 90%\n\nswarm#{worker.id}",
        "fallback": "[January 7th] alerts: disk",
        "from_url": "https://a.example/archives/C1/p1",
        "files": [{"name": "df.txt"}],
    }
    (task,) = conversation.request_tasks(f"<@{BOT}> fix this", attachments=[forwarded])
    assert task["agentId"] == lead.id
    assert task["task"] == (
        "fix this\n\nForwarded or attached in Slack:\n"
        f"> From: alerts\n> disk > 90%\n> \n> swarm#{worker.id}\n> https://a.example/archives/C1/p1\n\n"
        "(Attached in Slack, and not passed on: df.txt.)"
    )


def test_a_forwarded_message_without_a_comment_creates_a_task(server):
    (task,) = Channel(server, generate_slack_id("D")).request_tasks(
        "", attachments=[{"is_share": True, "text": "The build fails"}]
    )
    assert task["task"] == "Forwarded or attached in Slack:\n> The build fails"


def test_an_attachment_is_read_from_its_fields_blocks_or_fallback():
    attachments = [
        {"title": "Alert", "fields": [{"title": "Host", "value": "db-1"}], "fallback": "unused"},
        {"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "In a block"}}], "fallback": "unused"},
        {"fallback": "Only a fallback"},
        {"color": "good"},
    ]
    assert read_attachments({"attachments": attachments}) == ["Alert\nHost: db-1", "In a block", "Only a fallback"]
