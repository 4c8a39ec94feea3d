"""The request loop of a Python subprocess in a `SubprocessPool`."""

import struct
import sys
from collections.abc import Callable

FRAME_LENGTH = struct.Struct(">I")
"""The length prefix of a frame. It is defined here so that subprocesses need not import asyncio."""


def serve_requests(handle_request: Callable[[bytes], bytes]) -> None:
    """Respond to each request frame on stdin, until stdin closes."""
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    while header := requests.read(FRAME_LENGTH.size):
        frame = handle_request(requests.read(*FRAME_LENGTH.unpack(header)))
        responses.write(FRAME_LENGTH.pack(len(frame)) + frame)
        responses.flush()
