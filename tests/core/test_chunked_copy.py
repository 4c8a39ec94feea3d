"""A copy in chunks equals the direct copy, and allocates only its result."""

import os
import tracemalloc

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.core import json_codec
from swarmlet.core.chunked_copy import replace_spans
from swarmlet.core.encryption import Cipher
from swarmlet.core.json_long_strings import encode_large_value
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.redaction import Redactor
from swarmlet.core.secret_patterns import SecretMatcher

LONG_TEXT = 'a"\\\n😀é' * (LARGE_PAYLOAD_BYTES // 4)
SECRET = "correct-horse-battery"
CIPHER, REDACTOR = Cipher(os.urandom(32)), Redactor(SecretMatcher({SECRET: "KEY"}))

values = st.recursive(
    st.sampled_from([None, 1.5, "", "é", LONG_TEXT, [{"b": 1, "a": 2}] * 5000]),
    lambda members: st.lists(members, max_size=20) | st.dictionaries(st.text('ab"é😀\uffff'), members, max_size=20),
    max_leaves=20,
)


@settings(max_examples=50)
@given(values, st.sampled_from([0, orjson.OPT_SORT_KEYS]))
def test_encode_large_value_equals_orjson(value, option):
    assert encode_large_value(value, option) == orjson.dumps(value, option=option)


@pytest.mark.parametrize("padding", ["", "a", "aa"])
def test_large_ciphertext_decrypts_to_its_text(padding):
    text = padding + LONG_TEXT
    assert CIPHER.decrypt(CIPHER.encrypt_utf8(text.encode())) == text
    assert CIPHER.decrypt(CIPHER.encrypt([text])) == [text]


@pytest.mark.parametrize("padding_length", range(LARGE_PAYLOAD_BYTES - 6, LARGE_PAYLOAD_BYTES))
def test_secret_is_redacted_after_escapes_at_a_chunk_boundary(padding_length):
    padding = "x" * padding_length + '\\"\\'
    assert REDACTOR.redact_value([padding, SECRET]) == [padding, "[REDACTED:KEY]"]


@pytest.mark.parametrize(
    ("copy", "max_ratio"),
    [
        (lambda encoded: replace_spans(encoded, [(1, 2, b"")]), 1.3),
        (json_codec.parse_json, 1.3),
        (REDACTOR.redact_json, 1.3),
        (CIPHER.encrypt_bytes, 1.6),
        (CIPHER.encrypt_utf8, 1.6),
    ],
)
def test_peak_memory_of_a_large_copy_is_near_the_size_of_its_result(copy, max_ratio):
    encoded = orjson.dumps(f"{SECRET} " + "x" * 20_000_000)
    tracemalloc.start()
    try:
        copy(encoded)
        assert tracemalloc.get_traced_memory()[1] < max_ratio * len(encoded)
    finally:
        tracemalloc.stop()
