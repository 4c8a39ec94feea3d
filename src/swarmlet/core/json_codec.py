"""Parses untrusted JSON. All input goes through this module, so the same limits apply to every surface."""

import codecs
import json
import re
from functools import partial
from typing import Any

import orjson

from swarmlet.core import json_skeleton
from swarmlet.core.chunked_copy import replace_spans
from swarmlet.core.errors import InvalidError
from swarmlet.core.json_long_strings import LongStrings, encode_large_value
from swarmlet.core.json_segments import parse_in_segments
from swarmlet.core.large_requests import (
    LARGE_PAYLOAD_BYTES,
    is_large_request,
    mark_request_size,
    request_bytes,
    run_in_thread,
)

MAX_NESTING = 128
MAX_VALUE_COUNT = 500_000
"""For a document that is parsed: its array elements, object keys and object values together."""
MAX_EXACT_INTEGER = 2**53 - 1
"""The largest integer that JavaScript represents exactly."""
_CHUNK_BYTES = 32 << 10
"""Parsing this much of the densest JSON holds the GIL for about 1 ms."""

# Escaped backslashes and complete pairs are matched too, so that neither is mistaken for a lone surrogate.
_SURROGATE_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_DIGIT_RUN = b"0" * len(str(MAX_EXACT_INTEGER))
_LONG_INTEGER = re.compile(rb"(?<![\d.eE+-])-?\d{%d,}+(?![.eE])" % len(_LONG_DIGIT_RUN))
_WHITESPACE = re.compile(rb"[ \t\r\n]+")


def parse_json(raw: bytes, *, framing: int = 0, long_integers_as_text: bool = False) -> Any:
    """Parse untrusted JSON. A lone surrogate becomes U+FFFD.

    `framing` is the number of levels that a protocol wraps around the caller's own value.
    They do not count toward the nesting limit.
    An integer beyond `MAX_EXACT_INTEGER` is rejected, or with `long_integers_as_text` becomes a string.
    """
    raw = raw.removeprefix(codecs.BOM_UTF8)
    max_depth = MAX_NESTING + framing
    if len(raw) > LARGE_PAYLOAD_BYTES:
        raw = validate_in_chunks(raw, max_depth, MAX_VALUE_COUNT, long_integers_as_text)
        return parse_validated(raw, long_integers_as_text)
    value = _load_json(raw := _replace_lone_surrogates(raw))
    if raw.count(b"[") + raw.count(b"{") > max_depth or _has_long_digit_run(raw):
        _check_skeleton(json_skeleton.StringExtractor().split_chunk(raw)[0], max_depth, long_integers_as_text)
    if long_integers_as_text and _has_long_digit_run(raw):
        return json.loads(raw, parse_int=_parse_integer_or_text)
    return value


async def parse_request(raw: bytes, *, framing: int = 0, long_integers_as_text: bool = False) -> Any:
    """Like `parse_json`.

    A large request is parsed in a thread, and marked so that its validation and writes are too.
    """
    if mark_request_size(len(raw)):
        return await run_in_thread(
            partial(parse_json, raw, framing=framing, long_integers_as_text=long_integers_as_text)
        )
    return parse_json(raw, framing=framing, long_integers_as_text=long_integers_as_text)


async def parse_request_patch(raw: bytes) -> Any:
    """Like `parse_request`, for JSON that may replace part of the current request. The larger size stays recorded."""
    mark_request_size(max(len(raw), request_bytes.get()))
    return await run_in_thread(lambda: parse_json(raw)) if len(raw) > LARGE_PAYLOAD_BYTES else parse_json(raw)


async def parse_passthrough(raw: bytes) -> Any:
    """For a value that is only sent on or stored. A large one is validated and returned as an `orjson.Fragment`.

    It is never parsed, so `MAX_VALUE_COUNT` does not apply.
    """
    if mark_request_size(len(raw)):
        return orjson.Fragment(await run_in_thread(lambda: validate_in_chunks(raw, MAX_NESTING, None)))
    return parse_json(raw)


async def encode_request_value(value: Any) -> bytes:
    """Like `orjson.dumps`, for a part of the current request. That of a large request is encoded in a thread."""
    return await run_in_thread(lambda: encode_large_value(value)) if is_large_request() else orjson.dumps(value)


def validate_in_chunks(
    raw: bytes,
    max_depth: int,
    max_value_count: int | None,
    allows_long_integers: bool = False,
    chunk_size: int = _CHUNK_BYTES,
) -> bytes:
    """Return `raw` with lone surrogates replaced, or raise InvalidError as `parse_json` does.

    Each chunk is completed to a small document and parsed alone, which bounds both memory and GIL hold time.
    """
    extractor, repaired_chunks = json_skeleton.StringExtractor(), []
    prefix, pending, value_count, offset = b"", b"", 0, 0
    for chunk in json_skeleton.split_chunks(raw, chunk_size):
        if (repaired := _replace_lone_surrogates(chunk)) != chunk:
            repaired_chunks.append((offset, offset + len(chunk), repaired))
        offset += len(chunk)
        skeleton, strings = extractor.split_chunk(repaired)
        _load_json(strings, before_offset=offset)
        pending += skeleton
        is_last = offset == len(raw)
        split_index = len(pending) if is_last else pending.rfind(b",")
        if split_index <= 0 and not is_last:
            if len(pending := _WHITESPACE.sub(b" ", pending)) > 2 * LARGE_PAYLOAD_BYTES:
                _check_document_start(prefix + pending, max_depth, allows_long_integers)
                raise _build_syntax_error(f"a value does not end before byte {offset:,}")
            continue
        segment, pending = pending[:split_index], pending[split_index:]
        if max_value_count and (value_count := value_count + json_skeleton.count_members(segment)) > max_value_count:
            raise InvalidError(
                f"The JSON has more than the limit of {max_value_count:,} values and keys. "
                "Split it over several calls, or write it to a file.",
                code="too_many_values",
            )
        _check_document_start(document := prefix + segment, max_depth, allows_long_integers)
        suffix, prefix = (b"", b"") if is_last else json_skeleton.close_containers(document)
        _load_json(document + suffix, before_offset=offset)
    if extractor.is_in_string:
        raise _build_syntax_error("the last string has no closing quote")
    return replace_spans(raw, repaired_chunks) if repaired_chunks else raw


def parse_validated(raw: bytes, long_integers_as_text: bool, chunk_size: int = _CHUNK_BYTES) -> Any:
    """Parse the result of `validate_in_chunks`. No parser call reads more than a few chunks of `chunk_size` bytes."""

    def parse_segment(segment: bytes) -> Any:
        if long_integers_as_text and _has_long_digit_run(segment):
            return json.loads(segment, parse_int=_parse_integer_or_text)
        return _load_json(segment)

    long_strings = LongStrings(raw, chunk_size)
    return long_strings.restore_strings(parse_in_segments(long_strings.document, parse_segment, 4 * chunk_size))


def require_exact_integer(literal: str | int) -> int:
    """Return `literal` as an integer, or raise `inexact_integer` if it exceeds `MAX_EXACT_INTEGER`."""
    text = str(literal)
    if len(text) > 20 or abs(int(text)) > MAX_EXACT_INTEGER:
        raise InvalidError(
            f"The integer {text[:40]} cannot be carried exactly: the limit is ±{MAX_EXACT_INTEGER}. "
            "Send it as a string.",
            code="inexact_integer",
        )
    return int(text)


def _parse_integer_or_text(literal: str) -> int | str:
    return literal if abs(int(literal)) > MAX_EXACT_INTEGER else int(literal)


def _load_json(raw: bytes, before_offset: int | None = None) -> Any:
    """`before_offset` locates an error when `raw` is derived from one chunk of the caller's text."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("depth limit"):
            raise _build_depth_error() from None
        reason = f"{error.msg}, before byte {before_offset:,}" if before_offset else str(error)
        raise _build_syntax_error(reason) from None


def _replace_lone_surrogates(raw: bytes) -> bytes:
    """The result has the length of `raw`."""
    if b"\\ud" in raw or b"\\uD" in raw:
        return _SURROGATE_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], raw)
    return raw


def _has_long_digit_run(raw: bytes) -> bool:
    return _LONG_DIGIT_RUN in raw.translate(_DIGITS_TO_ZERO)


def _check_skeleton(skeleton: bytes, max_depth: int, allows_long_integers: bool) -> None:
    if json_skeleton.measure_depth(skeleton) > max_depth:
        raise _build_depth_error()
    # orjson converts a very long integer to a float, so the literal has to be checked.
    if not allows_long_integers and _has_long_digit_run(skeleton):
        for literal in _LONG_INTEGER.findall(skeleton):
            require_exact_integer(literal.decode())


def _check_document_start(skeleton: bytes, max_depth: int, allows_long_integers: bool) -> None:
    """Like `_check_skeleton` for the start of a document. As in a small one, a syntax error takes precedence."""
    try:
        _check_skeleton(skeleton, max_depth, allows_long_integers)
    except InvalidError:
        try:
            orjson.loads(skeleton)
        except orjson.JSONDecodeError as error:
            if not error.msg.startswith(("unexpected end of data", "depth limit")):
                raise _build_syntax_error(error.msg) from None
        raise


def _build_syntax_error(reason: str) -> InvalidError:
    return InvalidError(f"Malformed JSON: {reason}.", code="invalid_json")


def _build_depth_error() -> InvalidError:
    return InvalidError(f"JSON is nested deeper than the limit of {MAX_NESTING} levels.", code="too_deep")
