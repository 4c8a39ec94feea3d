import pytest

from tests.harness import wait_until
from tests.slack.mock import BOT, ENTERPRISE, TEAM, generate_slack_id

pytestmark = pytest.mark.slow

FILE_SHARE = {"subtype": "file_share", "files": [{"name": "log.txt"}]}
SIBLING_WORKSPACE_USER = {"team_id": "T0SIBLING", "enterprise_user": {"enterprise_id": ENTERPRISE}}
EXTERNAL_GRID_USER = {"team_id": "T0THEIRS", "enterprise_user": {"enterprise_id": "E0THEIRS"}}


@pytest.mark.parametrize(
    ("event_fields", "users_info", "is_accepted"),
    [
        (FILE_SHARE, {"team_id": "T0THEIRS"}, False),
        (FILE_SHARE, EXTERNAL_GRID_USER, False),
        (FILE_SHARE, "missing_scope", False),
        ({"team": TEAM}, {"team_id": "T0THEIRS"}, False),
        ({"user_team": "E0THEIRS"}, EXTERNAL_GRID_USER, False),
        (FILE_SHARE, {"team_id": TEAM}, True),
        (FILE_SHARE, [503, 429, {"team_id": TEAM}], True),
        ({"user_team": ENTERPRISE}, "missing_scope", True),
        ({"user_team": "T0SIBLING"}, SIBLING_WORKSPACE_USER, True),
    ],
)
def test_only_a_member_creates_a_task_in_a_shared_channel(conversation, slack, event_fields, users_info, is_accepted):
    user_id = generate_slack_id("U")
    slack.users[user_id] = users_info[:] if isinstance(users_info, list) else users_info
    first = slack.store_message(conversation.channel, f"<@{BOT}> first", user=user_id)
    del first["team"]
    second = slack.store_message(conversation.channel, f"<@{BOT}> second", thread_ts=first["ts"], user_team=TEAM)

    for event in (first | event_fields, second):
        slack.deliver_event(event, is_ext_shared_channel=True)

    wait_until(lambda: (conversation.channel, second["ts"]) in slack.reactions)
    expected_user_ids = [user_id, second["user"]] if is_accepted else [second["user"]]
    assert [task["slackUserId"] for task in conversation.list_tasks()] == expected_user_ids


@pytest.mark.parametrize("event_fields", [{"user_team": ENTERPRISE}, {**FILE_SHARE, "team": None}])
def test_a_member_creates_a_task_in_an_internal_channel_without_a_lookup(conversation, event_fields):
    assert len(conversation.request_tasks(f"<@{BOT}> go", **event_fields)) == 1
