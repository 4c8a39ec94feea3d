from swarmlet.notifications.slack_message import format_slack_message
from swarmlet.slack.markup import MAX_MESSAGE_LENGTH


def build_notification(event, subject_id):
    return {"event": event, "summary": "s" * 200, "detail": "d" * 500, "url": f"https://swarm.test/{subject_id}"}


def test_a_group_lists_a_rare_event_and_counts_the_omitted_notifications():
    failures = [build_notification("post.task.failed", index) for index in range(499)]

    text = format_slack_message(
        [*failures, build_notification("post.approval.requested", "question")], "https://d.test"
    )

    assert text.startswith("500 notifications: 499 task.failed, 1 approval.requested")
    assert "https://swarm.test/question" in text
    assert text.endswith(f"And {500 - text.count('https://swarm.test/')} more: https://d.test/")
    assert len(text) <= MAX_MESSAGE_LENGTH
