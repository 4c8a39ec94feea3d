"""Frames to and from the server, read and written synchronously. `protocol.py` describes them."""

import gc
import os
from collections import deque
from posix import read, write
from threading import RLock
from typing import NoReturn

from swarmlet.core.subprocess_main import FRAME_LENGTH
from swarmlet.sandbox.protocol import SEPARATOR

DESCRIPTOR = 3
_READ_BYTES = 1 << 16

_outgoing: deque[bytes] = deque()
_incoming = bytearray()
_lock = RLock()
_is_busy = False
"""True during a write or an exchange. A finalizer or signal handler that interrupts one may only queue frames."""


def send(kind: bytes, *fields: bytes) -> None:
    """Queue a frame for the next `flush` or `exchange`."""
    _outgoing.append(_encode_frame(kind + SEPARATOR.join(fields)))


def flush() -> None:
    """Write the queued frames, unless the pipe is in use. They are then written when that use ends."""
    global _is_busy
    if _is_busy or not _lock.acquire(blocking=False):
        return
    _is_busy = True
    try:
        _write_queued_frames()
    finally:
        _is_busy = False
        _lock.release()


def exchange(kind: bytes, *fields: bytes) -> bytes:
    """Write the queued frames and one that ends the turn, and return the server's next frame."""
    global _is_busy
    with _lock:
        _is_busy, was_collecting = True, gc.isenabled()
        gc.disable()  # A finalizer that closes a file would start a second exchange.
        try:
            _write_queued_frames(_encode_frame(kind + SEPARATOR.join(fields)))
            frame = receive()
            _write_queued_frames()
            return frame
        finally:
            _is_busy = False
            if was_collecting:
                gc.enable()


def send_final_frame(kind: bytes, body: bytes) -> NoReturn:
    """Send the frame that ends a run. No script code runs afterwards, not even a `finally` block."""
    exchange(kind, body)
    os._exit(0)


def receive() -> bytes:
    """Block until the server's next frame. Exits the process when the server closes the pipe."""
    _fill_buffer(FRAME_LENGTH.size)
    end = FRAME_LENGTH.size + FRAME_LENGTH.unpack_from(_incoming)[0]
    _fill_buffer(end)
    frame = bytes(memoryview(_incoming)[FRAME_LENGTH.size : end])
    del _incoming[:end]
    return frame


def _encode_frame(frame: bytes) -> bytes:
    return FRAME_LENGTH.pack(len(frame)) + frame


def _fill_buffer(byte_count: int) -> None:
    while len(_incoming) < byte_count:
        _incoming.extend(read(DESCRIPTOR, _READ_BYTES) or os._exit(0))


def _write_queued_frames(last_frame: bytes = b"") -> None:
    frames = [_outgoing.popleft() for _ in range(len(_outgoing))]
    unwritten = memoryview(b"".join([*frames, last_frame]))
    while unwritten:
        unwritten = unwritten[write(DESCRIPTOR, unwritten) :]
