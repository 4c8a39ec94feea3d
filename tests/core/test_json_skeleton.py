"""Validation and parsing in chunks agree with parsing the whole text, wherever the chunk boundaries fall."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.core import json_codec
from swarmlet.core.errors import InvalidError
from swarmlet.core.json_segments import parse_in_segments

pytestmark = pytest.mark.slow

strings = st.lists(st.sampled_from([*'\\"[]{},:aé😀\n', "\ud83d", "\ude00", "\\ud83d", "1" * 17])).map("".join)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | strings,
    lambda members: st.lists(members) | st.dictionaries(strings, members),
)
documents = st.builds(
    lambda value, is_ascii, indent: json.dumps(value, ensure_ascii=is_ascii, indent=indent).encode(errors="replace"),
    values,
    st.booleans(),
    st.sampled_from([None, 3]),
)
chunk_sizes = st.integers(16, 48)


def decode_or_none(decode):
    try:
        return [decode()]
    except InvalidError:
        return None


def assert_chunked_equals_whole(raw, chunk_size):
    expected = decode_or_none(lambda: json_codec.parse_json(raw))
    result = decode_or_none(
        lambda: json_codec.validate_in_chunks(raw, json_codec.MAX_NESTING, None, chunk_size=chunk_size)
    )
    assert (result and [orjson.loads(result[0])]) == expected
    assert (result and [json_codec.parse_validated(result[0], False, chunk_size)]) == expected


def count_members(value):
    if isinstance(value, dict):
        return sum(2 + count_members(member) for member in value.values())
    return sum(1 + count_members(member) for member in value) if isinstance(value, list) else 0


def join_members(members, brackets):
    return brackets[0] + " ,".join(members) + brackets[1]


documents_with_duplicate_keys = st.recursive(
    st.sampled_from(["0", '","', '"]\\\\"', '"\\",{"']),
    lambda members: (
        st.builds(join_members, st.lists(members), st.just("[]"))
        | st.builds(
            join_members, st.lists(st.builds('"{}":{}'.format, st.sampled_from(["", "a", ","]), members)), st.just("{}")
        )
    ),
).map(str.encode)


@settings(max_examples=300)
@given(documents_with_duplicate_keys, st.integers(1, 30))
def test_segments_give_the_same_values_in_the_same_order(raw, segment_size):
    assert orjson.dumps(parse_in_segments(raw, orjson.loads, segment_size)) == orjson.dumps(orjson.loads(raw))


def test_no_parser_call_reads_much_more_than_one_segment():
    value, lengths = {"a": [{"b": [[], "c,d"]}] * 1000}, []

    def parse_and_record(segment):
        lengths.append(len(segment))
        return orjson.loads(segment)

    assert parse_in_segments(orjson.dumps(value), parse_and_record, 500) == value
    assert max(lengths) < 750


@settings(max_examples=300)
@given(documents, chunk_sizes)
def test_valid_document_gives_the_same_value_in_chunks(raw, chunk_size):
    assert_chunked_equals_whole(raw, chunk_size)


@settings(max_examples=300)
@given(strings, st.integers(1, 30), st.booleans(), chunk_sizes)
def test_long_strings_and_duplicate_keys_give_the_same_value_in_chunks(text, repeat_count, is_ascii, chunk_size):
    literal = json.dumps(text * repeat_count, ensure_ascii=is_ascii).encode(errors="replace")
    for template in (b"$", b'[$,{"a":[$]},$]', b"{$:1,$ :2,$:[$]}", b'{"a":$,"a":0,"b":$}'):
        assert_chunked_equals_whole(template.replace(b"$", literal), chunk_size)


def test_long_string_is_restored_next_to_a_long_integer():
    text = "é\n1" * json_codec.LARGE_PAYLOAD_BYTES
    assert json_codec.parse_json(orjson.dumps([text, 2**60]), long_integers_as_text=True) == [text, str(2**60)]


@settings(max_examples=600)
@given(documents, st.integers(0, 10_000), st.integers(0, 2), st.sampled_from(b'[]{},:"\\ 0u\x01\xc3'), chunk_sizes)
def test_corrupted_document_gives_the_same_outcome_in_chunks(raw, index, deleted_count, inserted_byte, chunk_size):
    index %= len(raw)
    assert_chunked_equals_whole(raw[:index] + bytes([inserted_byte]) + raw[index + deleted_count :], chunk_size)


@pytest.mark.parametrize(
    "text", [b"[,1]", b"[1,]", b"1,2", b'1,"exitCode":0', b'{,"a":1}', b"[1],[2]", b'"a', b"[1}", b" "]
)
@pytest.mark.parametrize("padding", range(10, 18))
def test_malformed_text_is_rejected_at_every_chunk_boundary(text, padding):
    with pytest.raises(InvalidError) as error:
        json_codec.validate_in_chunks(b" " * padding + text + b" " * 20, json_codec.MAX_NESTING, None, chunk_size=16)
    assert error.value.code == "invalid_json"


@given(st.recursive(st.just("[,:"), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)), chunk_sizes)
def test_value_count_limit_is_exact(value, chunk_size):
    raw, member_count = json.dumps([0, 0, value], indent=1).encode(), 3 + count_members(value)
    assert json_codec.validate_in_chunks(raw, json_codec.MAX_NESTING, member_count, chunk_size=chunk_size) == raw
    with pytest.raises(InvalidError) as error:
        json_codec.validate_in_chunks(raw, json_codec.MAX_NESTING, member_count - 1, chunk_size=chunk_size)
    assert error.value.code == "too_many_values"


@pytest.mark.parametrize("padding", [0, 300_000])
@pytest.mark.parametrize(
    ("start", "end", "code"),
    [
        (b"\x1b[0m log line, " * 200, b"", "invalid_json"),
        (b"\x1b[0m log line " * 200, b"", "invalid_json"),
        (b"order 12345678901234567890, shipped", b"", "invalid_json"),
        (b"[12345678901234567890,", b"0]", "inexact_integer"),
        (b"[" * 129 + b"0,", b"0" + b"]" * 129, "too_deep"),
        (b"[" * 2000 + b"0,", b"0" + b"]" * 2000, "too_deep"),
    ],
    ids=["log", "log without commas", "text with a long number", "long integer", "deep", "very deep"],
)
def test_error_code_does_not_depend_on_size(start, end, code, padding):
    with pytest.raises(InvalidError) as error:
        json_codec.parse_json(start + b" " * padding + end)
    assert error.value.code == code


def test_depth_limit_is_exact_across_chunks():
    def validate_nested(depth):
        raw = b'{"":0,"a":' * depth + b"0" + b"}" * depth
        return json_codec.validate_in_chunks(raw, json_codec.MAX_NESTING, None, chunk_size=16) == raw

    assert validate_nested(json_codec.MAX_NESTING)
    with pytest.raises(InvalidError) as error:
        validate_nested(json_codec.MAX_NESTING + 1)
    assert error.value.code == "too_deep"
