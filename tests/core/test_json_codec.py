import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import InvalidError
from swarmlet.core.json_codec import MAX_EXACT_INTEGER, MAX_NESTING, parse_json

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


def get_error_code(raw, **options):
    with pytest.raises(InvalidError) as caught:
        parse_json(raw, **options)
    return caught.value.code


@given(values, st.booleans())
def test_valid_json_is_parsed_unchanged(value, escaped):
    assert parse_json(json.dumps(value, ensure_ascii=escaped).encode()) == value


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "u", "d83d", "a", '"', "\0"])).map("".join))
def test_lone_surrogate_becomes_the_replacement_character(text):
    expected = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    assert parse_json(json.dumps({text: text}).encode()) == {expected: expected}


@given(st.binary() | st.text('[]{}",:\\ud80e1.-').map(str.encode))
def test_arbitrary_bytes_return_a_value_or_a_known_error(raw):
    try:
        value = parse_json(raw)
    except InvalidError as error:
        parse_error = error
    else:
        parse_error = None
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    assert parse_error is None or parse_error.code in ("invalid_json", "too_deep", "inexact_integer")


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_the_nesting_limit_is_exact(opening, closing):
    def build_nested_json(depth):
        return opening * depth + b"1" + closing * depth

    assert parse_json(build_nested_json(MAX_NESTING))
    assert parse_json(build_nested_json(MAX_NESTING + 2), framing=2)
    assert get_error_code(build_nested_json(MAX_NESTING + 1)) == "too_deep"
    assert get_error_code(build_nested_json(100_000)) == "too_deep"


def test_brackets_in_strings_and_wide_values_do_not_count_as_nesting():
    assert parse_json(json.dumps(["[" * 1000, *[[]] * 1000]).encode())[0] == "[" * 1000


@pytest.mark.parametrize("literal", [2**53, -(2**53), 2**64 + 1, 10**40])
def test_inexact_integer_is_rejected(literal):
    assert get_error_code(b'{"n": [%d]}' % literal) == "inexact_integer"
    assert parse_json(b'"%d"' % literal) == str(literal)


def test_a_byte_order_mark_is_ignored():
    assert parse_json(b'\xef\xbb\xbf{"a":\r\n1}') == {"a": 1}
