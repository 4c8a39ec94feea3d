"""Mentions and trust, as pure functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.settings import Settings
from swarmlet.github.models import Delivery
from swarmlet.github.router import has_mention, is_trusted
from tests.github.support import MEMBER, OUTSIDER, Item, build_content

SETTINGS = Settings(github_bot_name="bot[bot]", github_bot_aliases=" @Swarm ,", github_allowed_senders="friend")
APP = {"login": "labeler[bot]", "type": "Bot"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, True) for text in ("@bot", "Hi (@BOT), go", "@swarm.", "@bot[bot] go", "```\na\n```\r\n@bot")),
        *((text, False) for text in ("@bots", "@bot-2", "a@bot.example", "@bot/team", "https://a.example/@bot", "@")),
        *((text, False) for text in ("`@bot`", "> @bot go\n\nThanks", "```py\r\n@bot\r\n```", "```\n@bot")),
    ],
)
def test_mention_counts_only_as_a_whole_name_outside_code_and_quotations(text, expected):
    assert has_mention(text, SETTINGS) == expected


@given(st.text("ab@`> \n-"))
def test_mention_on_the_first_line_counts_whatever_follows(text):
    assert has_mention(f"@bot\n{text}", SETTINGS)


@pytest.mark.parametrize(
    ("action", "author", "sender", "commenter", "expected"),
    [
        ("opened", MEMBER, MEMBER, None, True),
        ("opened", OUTSIDER, OUTSIDER, None, False),
        ("created", MEMBER, OUTSIDER, OUTSIDER, False),
        ("created", OUTSIDER, MEMBER, MEMBER, True),
        ("created", OUTSIDER, {"login": "Friend"}, {"login": "Friend"}, True),
        ("assigned", OUTSIDER, MEMBER, None, True),
        ("assigned", OUTSIDER, OUTSIDER, None, False),
        ("review_requested", OUTSIDER, OUTSIDER, None, False),
        ("labeled", OUTSIDER, APP, None, False),
        ("labeled", MEMBER, APP, None, True),
    ],
)
def test_outsider_cannot_cause_a_trusted_delivery(action, author, sender, commenter, expected):
    payload = Item(None, user=author).build_payload(action, sender, comment=commenter and build_content("", commenter))
    assert is_trusted(Delivery(id="1", event_type="issues", payload=payload), SETTINGS) == expected
