import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import ArgumentsError
from swarmlet.slack.markup import (
    MAX_MESSAGE_LENGTH,
    decode_markup,
    escape_block_mentions,
    escape_mentions,
    split_into_messages,
)

PIECES = ["<", ">", "&", "&amp;", "|", "!here", "@U1", "#C1", "https://a.example", " ", "\n", "é"]
markup = st.lists(st.sampled_from(PIECES)).map("".join)


@given(st.lists(st.tuples(markup, st.integers(1, 700)), max_size=4))
def test_split_messages_are_escaped_within_the_length_limit_and_lossless(runs):
    text = "".join(piece * count for piece, count in runs)
    messages = split_into_messages(text)
    assert all(message.strip() and len(message) <= MAX_MESSAGE_LENGTH and "<" not in message for message in messages)
    assert re.sub(r"\s", "", "".join(map(decode_markup, messages))) == re.sub(r"\s", "", text)


@pytest.mark.parametrize("prefix_length", range(3988, 3995))
def test_code_block_is_reopened_in_each_split_message(prefix_length):
    messages = split_into_messages("x" * prefix_length + "```" + "y" * 9000 + "```")
    assert all(len(message) <= MAX_MESSAGE_LENGTH for message in messages)
    assert "".join(code for message in messages for code in message.split("```")[1::2]).count("y") == 9000


@given(markup)
def test_escape_mentions_escapes_every_mention_and_preserves_the_text(text):
    assert not re.search("<[!@]", escape_mentions(text))
    assert html.unescape(escape_mentions(text)) == html.unescape(text)


def test_mentions_are_escaped_in_every_block_type():
    mentions = [{"type": "broadcast", "range": "here"}, {"type": "user", "user_id": "U1"}]
    blocks = [
        {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": mentions}]},
        {"type": "markdown", "text": "@channel <@U1> a@b.example"},
        {"type": "header", "text": {"type": "plain_text", "text": "a < b"}},
    ]
    rich, markdown, header = escape_block_mentions(blocks)
    assert rich["elements"][0]["elements"] == [{"type": "text", "text": "@here"}, {"type": "text", "text": "@U1"}]
    assert markdown["text"] == "@\u2060channel &lt;@\u2060U1> a@b.example"
    assert header == blocks[2]


def test_blocks_above_the_depth_limit_are_rejected():
    blocks = []
    blocks.append(blocks)
    with pytest.raises(ArgumentsError):
        escape_block_mentions(blocks)
