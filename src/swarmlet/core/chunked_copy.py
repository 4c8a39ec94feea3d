"""Copies large strings in chunks, so that a thread releases the GIL between them.

A single copy holds the GIL for about 1 ms per MB, most of it in page faults.
"""

import io
from collections.abc import Iterable, Iterator

from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES


def iter_slices[T: (bytes, str)](text: T, start: int = 0, end: int | None = None) -> Iterator[T]:
    """Yield `text[start:end]` in slices of `LARGE_PAYLOAD_BYTES` items."""
    end = len(text) if end is None else end
    for offset in range(start, end, LARGE_PAYLOAD_BYTES):
        yield text[offset : min(offset + LARGE_PAYLOAD_BYTES, end)]


def join_bytes(chunks: Iterable[bytes]) -> bytes:
    """Like `bytes.join`, but only one of `chunks` is in memory at a time."""
    buffer = io.BytesIO()
    for chunk in chunks:
        buffer.write(chunk)
    return buffer.getvalue()


def join_text(chunks: Iterable[str]) -> str:
    """Like `join_bytes`. CPython extends a string in place if a local variable is its only reference."""
    text = ""
    for chunk in chunks:
        text += chunk
    return text


def replace_spans(text: bytes, changes: Iterable[tuple[int, int, bytes]]) -> bytes:
    """`changes` has the start, end and replacement of each span, in order."""

    def iter_parts() -> Iterator[bytes]:
        offset = 0
        for start, end, replacement in changes:
            yield from iter_slices(text, offset, start)
            yield replacement
            offset = end
        yield from iter_slices(text, offset)

    return join_bytes(iter_parts())
