"""Byte operations on JSON text that build no Python values.

A skeleton is JSON text in which every string is empty, so each bracket, comma, colon and digit in it is syntax.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

_NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_CLOSING_BRACKETS = bytes.maketrans(b"[{", b"]}")
_INCOMPLETE_CHARACTER = re.compile(rb"(\\u[dD][89abAB]\w\w)?(\\(u\w{0,3})?)?\Z|[\xc0-\xff][\x80-\xbf]{0,3}\Z")
_MAX_CHARACTER_BYTES = len(rb"\ud83d\ude00")


def split_chunks(text: bytes, chunk_size: int) -> Iterator[bytes]:
    """Yield chunks of at most `chunk_size` bytes. None ends within an escape, a surrogate pair or a UTF-8 sequence."""
    start = 0
    while chunk := text[start : start + chunk_size]:
        if start + chunk_size < len(text):
            tail = _INCOMPLETE_CHARACTER.search(chunk.replace(b"\\\\", b"__"), chunk_size - _MAX_CHARACTER_BYTES)
            chunk = chunk[: tail.start()] if tail else chunk
        yield chunk
        start += len(chunk)


def mask_escapes(chunk: bytes) -> bytes:
    """Replace escaped backslashes and quotes with underscores, so that each remaining quote delimits a string."""
    return chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")


class StringExtractor:
    """Separates consecutive chunks of one JSON text into skeleton and string contents."""

    is_in_string = False

    def split_chunk(self, chunk: bytes) -> tuple[bytes, bytes]:
        """Return the skeleton of `chunk`, and one JSON string that is valid if all strings in `chunk` are."""
        parts = mask_escapes(chunk).split(b'"')
        syntax, strings = parts[self.is_in_string :: 2], parts[not self.is_in_string :: 2]
        self.is_in_string ^= len(parts) % 2 == 0
        if self.is_in_string and syntax:
            syntax.append(b"")
        return b'""'.join(syntax), b'"%b"' % b" ".join(strings)


def measure_depth(skeleton: bytes) -> int:
    return max(accumulate(memoryview(skeleton.translate(_DEPTH_CHANGES, _NON_BRACKETS)).cast("b")), default=0)


def count_members(skeleton: bytes) -> int:
    """Return the number of array elements, object keys and object values."""
    compact = skeleton.translate(None, b" \t\r\n")
    return sum(map(compact.count, b",:[{")) - compact.count(b"[]") - compact.count(b"{}")


def find_open_brackets(skeleton: bytes) -> bytes:
    """Return the opening bracket of each container that is not closed, outermost first."""
    brackets = skeleton.translate(None, _NON_BRACKETS)
    while (unmatched := brackets.replace(b"[]", b"").replace(b"{}", b"")) != brackets:
        brackets = unmatched
    return brackets


def close_containers(skeleton: bytes) -> tuple[bytes, bytes]:
    """For a skeleton that was cut before a comma, return a suffix that completes it and a prefix that resumes it."""
    brackets = find_open_brackets(skeleton)
    # The extra member keeps `[,1]` from passing as `[]`.
    extra_member = b',"":0' if brackets.endswith(b"{") else b",0"
    return extra_member + brackets[::-1].translate(_CLOSING_BRACKETS), brackets.replace(b"{", b'{"":') + b"0"
