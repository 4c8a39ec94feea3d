"""Parses a JSON document in segments, because one parser call holds the GIL until it has built all of its values."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

from swarmlet.core import json_skeleton

# Random, so that no document contains them.
_START, _END = (secrets.token_urlsafe(16) for _ in range(2))
_OBJECT_START = b'{"%b":' % _START.encode()
_CONTAINER_ENDS = {ord("["): b',"%b"]' % _END.encode(), ord("{"): b',"%b":0}' % _END.encode()}


def parse_in_segments(document: bytes, parse: Callable[[bytes], Any], segment_size: int) -> Any:
    """Return `parse(document)`, for a valid `document`.

    Each segment is completed to a document. Its prefix reopens each open container with one extra member, and its
    suffix closes each with the member `_END`. The other members are then moved to the containers that they continue.
    """
    if len(document) <= segment_size:
        return parse(document)
    root: list[Any] = []
    open_containers: list[Any] = [root]
    brackets, prefix = b"[", b"[0,"
    for segment in _split_before_commas(document, segment_size):
        skeleton, _ = json_skeleton.StringExtractor().split_chunk(segment)
        brackets = json_skeleton.find_open_brackets(brackets + skeleton)
        continuation = parse(b"".join([prefix, segment, *(_CONTAINER_ENDS[bracket] for bracket in brackets[::-1])]))
        previous_containers, open_containers = open_containers, _remove_end_members(continuation, len(brackets))
        for depth, container in enumerate(previous_containers):
            if depth < len(open_containers) and open_containers[depth] is continuation:
                open_containers[depth] = container
            is_array = type(container) is list
            first_member = continuation.pop(0 if is_array else _START)
            (container.extend if is_array else container.update)(continuation)
            continuation = first_member
        prefix = brackets.replace(b"{", _OBJECT_START) + b"0"
    return root[0]


def _split_before_commas(document: bytes, segment_size: int) -> Iterator[bytes]:
    """Yield segments that end outside strings. One exceeds `segment_size` only if it has no such comma."""
    start, size = 0, segment_size
    while start + size < len(document):
        masked = json_skeleton.mask_escapes(document[start : start + size])
        index = masked.rfind(b",")
        while index > 0 and masked.count(b'"', 0, index) % 2:
            index = masked.rfind(b",", 0, masked.rfind(b'"', 0, index))
        if index > 0:
            yield document[start : start + index]
            start, size = start + index, segment_size
        else:
            size *= 2
    yield document[start:]


def _remove_end_members(container: Any, depth: int) -> list[Any]:
    """Return the `depth` nested containers that end with `_END`, outermost first, after removing it from each."""
    is_array = type(container) is list
    container.pop(-1 if is_array else _END)
    if depth == 1:
        return [container]
    # The value of a duplicate key is not the last one.
    child = next(filter(_has_end_member, reversed(container if is_array else container.values())))
    return [container, *_remove_end_members(child, depth - 1)]


def _has_end_member(value: Any) -> bool:
    return value[-1:] == [_END] if type(value) is list else type(value) is dict and _END in value
