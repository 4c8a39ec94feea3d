"""Decodes and encodes the long strings of a JSON document in chunks, so that no single call holds the GIL for long."""

import io
import re
import secrets
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import Any

import orjson

from swarmlet.core import json_skeleton
from swarmlet.core.chunked_copy import iter_slices, join_text
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES

_KEY_END = re.compile(rb'(?:[^"\\]++|\\.)*+"\s*+:')
_MAX_SEARCHED_MEMBERS = 16
"""A container with more members is not searched for long strings."""
_MEMBERS_PER_BATCH = 1024


class LongStrings:
    """Removes from valid JSON the chunks that lie entirely within a string value.

    In `document`, each sequence of such chunks is replaced with its index between two random delimiters.
    """

    def __init__(self, raw: bytes, chunk_size: int) -> None:
        # Only letters, so that the delimiter cannot be mistaken for a long integer.
        self._delimiter = "_" + secrets.token_hex(16).translate(str.maketrans("0123456789", "ghijklmnop"))
        self._removed_chunks: list[list[memoryview]] = []
        parts: list[bytes | memoryview] = []
        pending: list[memoryview] = []
        view, is_in_string, offset, sequence_start, part_start = memoryview(raw), False, 0, 0, 0
        for chunk in json_skeleton.split_chunks(raw, chunk_size):
            quote_count = json_skeleton.mask_escapes(chunk).count(b'"')
            if is_in_string and not quote_count:
                pending.append(view[offset : offset + len(chunk)])
            else:
                # A key stays in the document, where the parser resolves duplicates.
                if pending and not _KEY_END.match(raw, offset):
                    placeholder = f"{self._delimiter}{len(self._removed_chunks)}{self._delimiter}"
                    parts += [view[part_start:sequence_start], placeholder.encode()]
                    self._removed_chunks.append(pending)
                    part_start = offset
                pending, sequence_start = [], offset + len(chunk)
                is_in_string ^= quote_count % 2 == 1
            offset += len(chunk)
        self.document = b"".join([*parts, view[part_start:]]) if parts else raw

    def restore_strings(self, value: Any) -> Any:
        """Replace the placeholders in `value`, which is the parsed `document`. Containers are modified in place."""
        if isinstance(value, str) and self._delimiter in value:
            prefix, index, suffix = value.split(self._delimiter)
            decoded_chunks = (orjson.loads(b'"%b"' % bytes(chunk)) for chunk in self._removed_chunks[int(index)])
            return join_text(chain([prefix], decoded_chunks, [suffix]))
        if self._removed_chunks and isinstance(value, dict | list):
            for key, member in value.items() if isinstance(value, dict) else enumerate(value):
                value[key] = self.restore_strings(member)
        return value


def encode_string(chunks: Iterable[str]) -> Iterator[bytes]:
    """Yield the parts of the JSON string whose text is the concatenation of `chunks`."""
    yield b'"'
    for chunk in chunks:
        yield orjson.dumps(chunk)[1:-1]
    yield b'"'


def has_long_list(value: Any) -> bool:
    """Return whether `value` is an object with an array that `encode_large_value` would encode in several batches."""
    return type(value) is dict and any(type(item) is list and len(item) > _MEMBERS_PER_BATCH for item in value.values())


def encode_large_value(value: Any, option: int = 0) -> bytes:
    """Return `orjson.dumps(value, option=option)`. The only supported option is `OPT_SORT_KEYS`."""
    buffer = io.BytesIO()
    _write_value(buffer, value, option)
    return buffer.getvalue()


def _write_value(buffer: io.BytesIO, value: Any, option: int) -> None:
    if type(value) is str and len(value) > LARGE_PAYLOAD_BYTES:
        buffer.writelines(encode_string(iter_slices(value)))
    elif type(value) is dict and 0 < len(value) <= _MAX_SEARCHED_MEMBERS:
        for index, key in enumerate(sorted(value) if option else value):
            buffer.write(b"%b%b:" % (b"," if index else b"{", orjson.dumps(key)))
            _write_value(buffer, value[key], option)
        buffer.write(b"}")
    elif type(value) is list and 0 < len(value) <= _MAX_SEARCHED_MEMBERS:
        for index, member in enumerate(value):
            buffer.write(b"," if index else b"[")
            _write_value(buffer, member, option)
        buffer.write(b"]")
    elif type(value) is list and value:
        for index, batch in enumerate(batched(value, _MEMBERS_PER_BATCH, strict=False)):
            buffer.writelines((b"," if index else b"[", orjson.dumps(batch, option=option)[1:-1]))
        buffer.write(b"]")
    else:
        buffer.write(orjson.dumps(value, option=option))
