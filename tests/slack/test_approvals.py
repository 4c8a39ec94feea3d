"""Approval requests are shown in Slack, and allow-listed users answer them there."""

import pytest

from tests.errors import assert_names
from tests.harness import wait_until
from tests.slack.mock import MockSlack
from tests.slack.support import SlackServer, finish_task
from tests.swarm.approvals.support import (
    APPROVAL,
    APPROVED,
    BOOLEAN,
    MULTI_SELECT,
    SINGLE_SELECT,
    TEXT,
    build_config_question,
    claim_next_task,
    create_request,
    defer_until_answer,
    get_request,
    start_task,
)

ALLOWED_USER, OTHER_USER = "U0ALLOWED", "U0OTHER"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        MockSlack() as slack,
        SlackServer(tmp_path_factory.mktemp("data"), slack, slack_allowed_users=ALLOWED_USER) as server,
    ):
        yield server


def ask_in_thread(conversation, agent, *questions, **fields):
    """Return the asking task, the request's id and the message that shows it."""
    server, root = conversation.server, conversation.slack.store_message(conversation.channel, "Deploy")
    task = start_task(agent, slackChannelId=conversation.channel, slackThreadTs=root["ts"])
    request_id = create_request(agent, *questions, **fields)
    conversation.wait_for_posts(1)
    (post,) = server.slack.list_posts(conversation.channel)
    assert post["thread_ts"] == root["ts"]
    # Posts to a channel are ordered, so the first is recorded once a second has been sent.
    server.operator.request_json(
        "POST",
        "/api/approval-requests",
        {
            "title": "Next",
            "questions": [APPROVAL],
            "notifications": [{"channel": "slack", "target": conversation.channel}],
        },
    )
    conversation.wait_for_posts(2)
    return task, request_id, post


def has_buttons(post):
    return any(block["type"] == "actions" for block in post["blocks"])


def test_form_answers_the_request_and_the_thread_gets_the_final_result(server, slack, conversation, worker):
    questions = APPROVAL, TEXT, SINGLE_SELECT, MULTI_SELECT | {"allowOther": True}, BOOLEAN
    task, request_id, post = ask_in_thread(conversation, worker, *questions, title="<!channel> Deployment")
    assert "<!channel>" not in post["text"]
    defer_until_answer(worker, task, request_id)
    slack.click_button(post, "Approve", ALLOWED_USER)
    assert_names(wait_until(lambda: slack.ephemeral_posts[conversation.channel])[0]["text"], "notes")

    inputs = {"Which notes?": "None", "Which region first?": ["America"], "Announce it?": ["No"]}
    slack.click_button(post, "Approve", ALLOWED_USER, inputs | {"Which backups?": ["Europe"], "Other": "asia"})

    request = get_request(server, request_id)
    assert request["responses"] == APPROVED | {
        "notes": "None",
        "region": "us",
        "backups": ["eu", "asia"],
        "announce": False,
    }
    assert request["resolvedBy"] == f"slack:{ALLOWED_USER}"
    wait_until(lambda: not has_buttons(post))
    finish_task(worker, claim_next_task(worker), "Deployed")
    assert conversation.wait_for_posts(3)[2:] == ["Deployed"]


def test_only_an_allow_listed_user_answers_and_only_in_the_servers_message(server, slack, conversation, worker):
    task, request_id, post = ask_in_thread(conversation, worker)
    slack.click_button(post, "Approve", OTHER_USER)
    worker.call_tool("slack-reply", taskId=task["id"], message="Lunch?", blocks=post["blocks"][-2:])
    slack.click_button(slack.list_posts(conversation.channel)[-1], "Approve", ALLOWED_USER)
    wait_until(lambda: len(slack.ephemeral_posts[conversation.channel]) == 2)
    assert get_request(server, request_id)["status"] == "pending"
    slack.click_button(post, "Reject", ALLOWED_USER)
    assert get_request(server, request_id)["status"] == "rejected"


@pytest.mark.parametrize("question", [build_config_question("DEPLOY_TOKEN"), APPROVAL | {"description": "x" * 3001}])
def test_question_that_slack_must_not_or_cannot_show_gets_a_link(conversation, worker, question):
    _, request_id, post = ask_in_thread(conversation, worker, question)
    assert not has_buttons(post)
    assert f"/approval-requests/{request_id}|" in post["blocks"][-1]["elements"][0]["text"]


def test_without_an_allow_list_the_request_has_no_form(slack_server):
    channel_id, worker = "C0UNLISTED", slack_server.add_agent()
    start_task(worker, slackChannelId=channel_id)
    create_request(worker)
    (post,) = wait_until(lambda: slack_server.slack.list_posts(channel_id))
    assert not has_buttons(post)
