"""One call of a handler, with the tasks, timers and server calls that it starts."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from swarmlet.sandbox import protocol
from swarmlet.sandbox.protocol import FromGuest
from swarmlet.sandbox.python.runtime import pipe
from swarmlet.sandbox.python.runtime.calls import Call

_sequence = itertools.count()


class Scope:
    """The server attributes each frame to a scope, so every frame of a handler is sent through its scope."""

    selected: Scope | None = None
    """The scope to which the server attributes the next frame."""

    def __init__(self, scope_id: bytes, setup: Mapping[str, Any]) -> None:
        self.id, self._setup = scope_id, setup
        self.has_returned = self.is_aborted = False
        self.tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._queued_calls: deque[Call] = deque()
        self._calls_in_flight: dict[bytes, Call] = {}
        self._rejected_calls: list[Call] = []
        self._line_count = 0
        self._incomplete_lines: dict[str, str] = {}

    @property
    def is_done(self) -> bool:
        has_ended = self.has_returned or self.is_aborted
        return has_ended and not self._calls_in_flight and self.get_next_due_ms() == math.inf

    def send_frame(self, kind: bytes, *fields: bytes) -> None:
        if Scope.selected is not self:
            pipe.send(FromGuest.SCOPE, self.id)
            Scope.selected = self
        pipe.send(kind, *fields)

    def abort(self) -> None:
        """Cancel the scope's work at its time limit. The server rejects the calls that are in flight."""
        self.is_aborted = True
        self._timers.clear()
        self._queued_calls.clear()
        for task in list(self.tasks):
            task.cancel()

    def submit_call(self, call: Call) -> None:
        if self.is_aborted:
            raise asyncio.CancelledError("The handler was cancelled at its time limit.")
        self._queued_calls.append(call)
        self._send_queued_calls()

    def resolve_call(self, call_id: bytes, reply: bytes, error_message: str | None) -> None:
        call = self._calls_in_flight.pop(call_id)
        call.resolve(reply, error_message)
        if error_message is not None:
            self._rejected_calls.append(call)
        self._send_queued_calls()

    def _send_queued_calls(self) -> None:
        while self._queued_calls and len(self._calls_in_flight) < protocol.MAX_CALLS_IN_FLIGHT:
            call = self._calls_in_flight[call_id := b"%d" % next(_sequence)] = self._queued_calls.popleft()
            self.send_frame(FromGuest.CALL, call_id, call.method.encode(), call.payload)

    def add_timer(self, due_ms: float, timer: asyncio.TimerHandle) -> None:
        if not self.is_aborted:
            heapq.heappush(self._timers, (due_ms, next(_sequence), timer))

    def get_next_due_ms(self) -> float:
        """Return when the next timer expires, or infinity if there is none."""
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def pop_expired_timers(self, now_ms: float) -> list[asyncio.TimerHandle]:
        timers = []
        while self.get_next_due_ms() <= now_ms:
            timers.append(heapq.heappop(self._timers)[2])
        return timers

    def log_line(self, level: str, line: str) -> None:
        """Send `line` at once, so that it survives a kill. One line or character past a limit marks the truncation."""
        self._line_count += 1
        if not self.is_aborted and self._line_count <= self._setup["maxLogLines"] + 1:
            self.send_frame(
                FromGuest.LOG, level.encode(), protocol.encode_text(line[: self._setup["maxLineLength"] + 1])
            )
            pipe.flush()

    def write_output(self, level: str, text: str) -> None:
        *lines, incomplete_line = (self._incomplete_lines.pop(level, "") + text).split("\n")
        for line in lines:
            self.log_line(level, line)
        if incomplete_line:
            self._incomplete_lines[level] = incomplete_line[: self._setup["maxLineLength"] + 1]

    def flush_output(self) -> None:
        while self._incomplete_lines:
            self.log_line(*self._incomplete_lines.popitem())

    def log_unawaited_failures(self) -> None:
        for call in self._rejected_calls:
            if not call.is_awaited:
                self.log_line("error", f"{call.method} failed, and was not awaited: {call.error_message}")
