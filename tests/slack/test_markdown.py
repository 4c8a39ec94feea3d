import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.slack.markdown import convert_markdown
from swarmlet.slack.markup import MAX_MESSAGE_LENGTH, escape_mentions, split_into_messages
from tests.slack.support import finish_task


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("**Done**: 3 files, ~~4~~ (**all `ok`**).", "*Done*: 3 files, ~4~ (*all `ok`*)."),
        ("## The **new** plan ##\ntext", "*The new plan*\ntext"),
        ("- one\n  * **two**\n\n3. three", "• one\n  • *two*\n\n3. three"),
        ("[the **PR**](https://a.example/p?a=1&b=2)", "<https://a.example/p?a=1&amp;b=2|the PR>"),
        ("**[a](https://a.example/x_(y))**", "*<https://a.example/x_(y)|a>*"),
        ("```python\n# a **b** < c\n- d\n```\n**e**", "```\n# a **b** &lt; c\n- d\n```\n*e*"),
        ("~~~\n**a**\n~~~", "```\n**a**\n```"),
        ("| Name | n |\n|---|--:|\n| a<b | 10 | extra |", "```\nName | n\na&lt;b  | 10 | extra\n```"),
        ("| [a](https://a.example) | b |\n|-|-|\n| **cd** | e |", "```\n<https://a.example|a>  | b\ncd | e\n```"),
        ("***both***", "*_both_*"),
        ("> **quoted**\r\nnext", "&gt; *quoted*\nnext"),
        ("[<!here>](https://a.example) [x](!channel)", "<https://a.example|&lt;!here&gt;> [x](!channel)"),
    ],
)
def test_markdown_is_converted_to_mrkdwn(markdown, expected):
    assert split_into_messages(markdown) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "__init__.py, snake_case_name, 2**3**4 and 2*3*4",
        "rm src/**/a.py lib/**/b.py *.js src/*.ts",
        r"C:\dir\.git and \d+\.\d and `**code**`",
        '{\n    "a": [1, 2],\n  "b": "#1"\n}\n\n    # indented **code**',
        "*bold* _italic_ ~strike~ <https://a.example|label> &amp; [file](src/a.py)",
        "```first line\nsecond```",
        "```ok\n```",
        "the text `` `a` `` is code",
        "title\n---\n* * *\n#123",
    ],
)
def test_plain_text_and_mrkdwn_are_unchanged(text):
    assert convert_markdown(text) == text


FRAGMENTS = [*"*_`[]()<>|#-\n !a7", "**", "~~", "```", "](https://a.example)", "<!here>", "<@U1>", "|-|\n", "&lt;"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_conversion_keeps_every_digit_and_creates_no_mention(text):
    for converted in ("".join(split_into_messages(text)), escape_mentions(convert_markdown(text))):
        assert not re.search("<[!@]", converted)
        assert converted.count("7") == text.count("7")


def test_a_link_is_not_split_between_messages():
    messages = split_into_messages("[a label with spaces](https://a.example) " * 400)
    assert all(len(message) <= MAX_MESSAGE_LENGTH for message in messages)
    assert sum(message.count("<https://a.example|a label with spaces>") for message in messages) == 400


def test_a_reply_and_an_output_are_both_converted(conversation, worker):
    first, second = conversation.create_task_for(worker), conversation.create_task_for(worker)
    text = "**See** [the PR](https://a.example), <!here>"
    worker.call_tool("slack-reply", taskId=first["id"], message=text)
    finish_task(worker, second, text)
    prefix = "*See* <https://a.example|the PR>, "
    assert conversation.wait_for_posts(2) == [f"{prefix}&lt;!here>", f"{prefix}&lt;!here&gt;"]
