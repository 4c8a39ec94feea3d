import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import InvalidError
from swarmlet.swarm.skills.models import parse_skill_document
from tests.errors import expect_error

NORMALIZED = "---\nname: release\ndescription: Cut a release\n---\n\n# Steps\n\n---\nname: not this\n"


@pytest.mark.parametrize("prefix", ["", "\ufeff", "\ufeff\n  \n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_bom_and_line_endings_do_not_affect_parsing(prefix, newline):
    assert parse_skill_document((prefix + NORMALIZED).replace("\n", newline)) == (
        "release",
        "Cut a release",
        NORMALIZED,
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Use when: issue #4 --- or C#", "Use when: issue #4 --- or C#"),
        ('"Say \\"when\\"" # a comment', 'Say "when"'),
        ("'It''s time'", "It's time"),
        (">-\n  Two\n\n  lines", "Two lines"),
        ("|\n  Two\n  name: lines", "Two name: lines"),
        ("Two\n  lines", "Two lines"),
        ('\n  "Below"', "Below"),
        ("no", "no"),
    ],
)
def test_description_is_parsed_from_plain_quoted_and_block_values(source, expected):
    document = parse_skill_document(
        f"--- \nmetadata:\n  name: inner\ndescription: {source}\nname: 2024\ntools: [a\n---"
    )
    assert document[:2] == ("2024", expected)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("# Steps", ["`---`"]),
        ("---\nname: a\ndescription: b\n", ["`---`"]),
        ("---\nname: a\ndescription:\n---", ["`description:`"]),
        ("---\ndescription: b\n---", ["`name:`"]),
        ("---\nname: ../a\ndescription: b\n---", ["`../a`", 64]),
        ("---\nname: a\nname: c\ndescription: b\n---", ["`name`"]),
        ('---\nname: a\ndescription: "open\n---', ["`description`", "YAML"]),
        (f"---\nname: a\ndescription: {'b' * 4001}\n---", ["`description`", "4,000"]),
    ],
)
def test_invalid_document_error_names_the_cause(content, names):
    with expect_error(InvalidError, "invalid_skill", *names) as raised:
        parse_skill_document(content)
    # The error for missing delimiters names both fields too.
    assert ("`---`" in raised.value.message) == ("`---`" in names)


@given(st.text().filter(str.strip))
def test_any_quoted_description_round_trips(text):
    assert parse_skill_document(f"---\nname: a\ndescription: {json.dumps(text)}\n---").description == " ".join(
        text.split()
    )


@given(st.text("a \t\n\"'|>:-#\\[{&*!U9"))
def test_any_front_matter_is_parsed_idempotently_or_rejected(text):
    with suppress(InvalidError):
        document = parse_skill_document(f"---\nname: a\ndescription: {text}\n---")
        assert parse_skill_document(document.content) == document
