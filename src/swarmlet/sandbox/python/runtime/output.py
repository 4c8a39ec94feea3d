"""`sys.stdout` and `sys.stderr` of a run."""

import io
import sys
from collections.abc import Buffer

from swarmlet.sandbox.protocol import MAX_LOG_BYTES, FromGuest
from swarmlet.sandbox.python.runtime import pipe

_streams: list[io.TextIOWrapper] = []


class _LogWriter(io.BufferedIOBase):
    """Sends each write at once, so that it survives a kill. One byte past the limit marks the log as truncated."""

    def __init__(self, name: str, frame_kind: bytes) -> None:
        self.name, self._frame_kind = name, frame_kind
        self._remaining_bytes = MAX_LOG_BYTES + 1

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer, /) -> int:
        view = memoryview(data).cast("B")
        if chunk := bytes(view[: self._remaining_bytes]):
            self._remaining_bytes -= len(chunk)
            pipe.send(self._frame_kind, chunk)
            pipe.flush()
        return len(view)


def install_output() -> None:
    for name, frame_kind in (("stdout", FromGuest.STDOUT), ("stderr", FromGuest.STDERR)):
        writer = _LogWriter(f"<{name}>", frame_kind)
        _streams.append(stream := io.TextIOWrapper(writer, "utf-8", "replace", line_buffering=True))
        vars(sys).update({name: stream, f"__{name}__": stream})


def flush_output() -> None:
    """Send any incomplete line."""
    for stream in _streams:
        try:
            stream.flush()
        except ValueError:  # The script closed or detached it.
            continue
