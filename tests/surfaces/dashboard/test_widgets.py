"""Forms, graphs, diffs and transcripts built from values that agents wrote."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.surfaces.dashboard.forms import build_form_fields, parse_form_value
from swarmlet.surfaces.dashboard.transcripts import parse_transcript
from swarmlet.surfaces.dashboard.widgets import build_graph_layout, compute_diff

limited_examples = settings(max_examples=100)
values = st.recursive(
    st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | st.text('a"\r\n é', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=2),
    max_leaves=4,
)
keys = st.sampled_from(["a", "b:c", "", "items"])
schemas = st.sampled_from(
    [{"type": "string"}, {"type": "number"}, {"type": "boolean"}, {"enum": ["x", 1, None]}, {"type": ["a"]}, True]
) | st.sampled_from(
    [{"type": ["number", "null"]}, *({"anyOf": [{"type": name}, {"type": "null"}]} for name in ("string", "boolean"))]
)


@limited_examples
@given(st.none() | st.dictionaries(keys, schemas), st.dictionaries(keys, values))
def test_unedited_form_round_trips_its_value(properties, value):
    fields = build_form_fields({"type": "object", "properties": properties}, "Config", value)
    form = {field.name: field.value for field in fields if field.value}
    assert parse_form_value(form | {field.null_name: "true" for field in fields if field.is_null}, {}) == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [(".5", 0.5), ("-.5", -0.5), ("007", 7), ("0", 0), ("100", 100), ("0.05", 0.05), ("1e3", 1000)],
)
def test_number_field_accepts_every_html_spelling(text, expected):
    assert parse_form_value({"field:number:whole:": text}) == expected


@limited_examples
@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde")), max_size=10))
def test_graph_layout_has_no_overlapping_nodes(links):
    edges = [{"source": source, "target": target, "sourcePort": "default"} for source, target in links]
    layout = build_graph_layout([{"id": name} for name in "abcde"], edges)
    positions = {(x, y) for _, x, y in layout.nodes}
    assert (len(positions), len(layout.edges)) == (5, len(links))
    assert all(x + layout.node_size[0] < layout.width and y + layout.node_size[1] < layout.height for x, y in positions)


def test_diff_has_old_and_new_line_numbers():
    assert compute_diff("a\nb\nc", "a\nx\ny\nc") == [
        ("unchanged", 1, 1, "a"),
        ("removed", 2, None, "b"),
        ("added", None, 2, "x"),
        ("added", None, 3, "y"),
        ("unchanged", 3, 4, "c"),
    ]


def test_transcript_parses_each_harness_format_and_keeps_unknown_lines():
    def build_chunk(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        return {"method": "session/update", "params": {"update": update}}

    events = [
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Bash", "input": {}}, 7]}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "From Codex"}},
        build_chunk("From "),
        build_chunk("ACP"),
    ]
    lines = [*map(json.dumps, events), "{ not JSON", "[" * 900 + "]" * 900]
    turns = parse_transcript({"id": str(index), "content": line} for index, line in enumerate(lines))
    assert [(turn.kind, turn.content) for _, turn in turns] == [
        ("tool-call", {}),
        ("event", 7),
        ("message", "From Codex"),
        ("message", "From ACP"),
        ("output", lines[-2]),
        ("output", lines[-1]),
    ]
