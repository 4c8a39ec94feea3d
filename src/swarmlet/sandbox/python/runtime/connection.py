"""One run's side of the protocol: it sends the run's calls, and receives replies and timer events one at a time."""

import itertools
import math
import signal
import threading
from collections import deque
from typing import NoReturn

from swarmlet.sandbox import protocol
from swarmlet.sandbox.protocol import SEPARATOR, FromGuest, ToGuest
from swarmlet.sandbox.python.runtime import pipe
from swarmlet.sandbox.python.runtime.calls import Call, parse_reply
from swarmlet.sandbox.python.runtime.clock import clock, sleep_on_host
from swarmlet.sandbox.python.runtime.errors import SwarmError
from swarmlet.sandbox.python.runtime.failures import RunError, encode_failure
from swarmlet.sandbox.python.runtime.output import flush_output

STEP_PREFIX = "ctx.step."
_THREAD_POLL_MS = 2


class Connection:
    """The `Transport` and the `EventSource` of a run."""

    def __init__(self) -> None:
        self.accepts_calls = True
        """False while a script is only loaded, to be described or checked."""
        self.is_durable = False
        self.overlaps_calls = True
        """If False, an ordinary run sends each call after the previous one has finished, awaited or not."""
        self.can_catch_step_failure = True
        self.rejected_calls: list[Call] = []
        self._queued: deque[Call] = deque()
        self._in_flight: dict[bytes, Call] = {}
        self._bytes_in_flight = 0
        self._call_ids = itertools.count()
        self._fatal_step: Call | None = None
        self._lock = threading.RLock()
        self._is_sending = False

    @property
    def has_pending_calls(self) -> bool:
        return bool(self._in_flight or self._queued)

    def submit(self, call: Call) -> None:
        if not self.accepts_calls:
            raise SwarmError(f"unavailable: {call.method} cannot run while a script is checked. Call it from main.")
        self._queued.append(call)
        with self._lock:
            self._send_queued_calls()
        pipe.flush()

    def wait_for_call(self, call: Call) -> None:
        while not call.is_done:
            with self._lock:
                if not call.is_done:
                    self._receive_or_fail(None)

    def sleep(self, seconds: float) -> None:
        is_pinned = clock.pinned_ms is not None and threading.current_thread() is threading.main_thread()
        # A wait for the server can neither overlap with another thread's, nor be interrupted by `signal.alarm`.
        if not is_pinned and (threading.active_count() > 1 or signal.getitimer(signal.ITIMER_REAL)[0]):
            sleep_on_host(seconds)
            return
        due_ms = clock.compute_due_ms(seconds)
        with self._lock:
            while clock.read_timer_ms() < due_ms:
                self._receive_or_fail(due_ms)

    def wait_for_event(self, due_ms: float | None) -> None:
        has_threads = threading.active_count() > 1
        if due_ms is None and not self.has_pending_calls:
            if not has_threads:
                _fail_as_never_settled()
            sleep_on_host(_THREAD_POLL_MS / 1000)
            return
        if has_threads and clock.pinned_ms is None:
            due_ms = min(due_ms or math.inf, clock.read_timer_ms() + _THREAD_POLL_MS)
        with self._lock:
            self._receive_or_fail(due_ms)

    def drain(self, *, has_failed: bool) -> None:
        """Wait for the calls in flight. A durable run that has failed does not, because its steps may take days."""
        with self._lock:
            _send_readings()
            while self.has_pending_calls and not (has_failed and self.is_durable):
                if not self._receive_event(protocol.RETURNED if self.is_durable else b""):
                    break

    def _receive_or_fail(self, due_ms: float | None) -> None:
        if step := self._fatal_step:
            _fail_run(RunError("UnawaitedFailure", step.error_message or "", step.site))
        delay = b"" if due_ms is None else b"%d" % max(math.ceil(due_ms - clock.read_timer_ms()), 0)
        if not self._receive_event(delay):
            _fail_as_never_settled()

    def _receive_event(self, delay: bytes) -> bool:
        """End the turn, and process the server's next frame. Returns False if the server stops the run."""
        self._send_queued_calls()
        flush_output()
        frame = pipe.exchange(FromGuest.WAIT, delay)
        if frame.startswith(ToGuest.AT):
            timestamp, _, frame = frame[1:].partition(SEPARATOR)
            clock.pinned_ms = int(timestamp)
        if frame not in (ToGuest.WAKE, ToGuest.END):
            self._resolve_call(*parse_reply(frame))
        return frame != ToGuest.END

    def _resolve_call(self, call_id: bytes, reply: bytes, error_message: str | None) -> None:
        call = self._in_flight.pop(call_id)
        self._bytes_in_flight -= len(call.payload)
        if error_message is not None:
            self.rejected_calls.append(call)
            if call.method.startswith(STEP_PREFIX):
                error_message = f"step_failed: {error_message}"
                self._fatal_step = self._fatal_step or (None if self.can_catch_step_failure else call)
        call.resolve(reply, error_message)
        self._send_queued_calls()

    def _send_queued_calls(self) -> None:
        if self._is_sending:  # A file's finalizer has interrupted this method.
            return
        self._is_sending = True
        max_calls = protocol.MAX_CALLS_IN_FLIGHT if self.overlaps_calls else 1
        if self.is_durable:
            max_calls = protocol.MAX_DURABLE_CALLS
        try:
            while self._queued and len(self._in_flight) < max_calls:
                if self._bytes_in_flight + len(self._queued[0].payload) > protocol.MAX_PAYLOAD_BYTES:
                    break
                call = self._in_flight[call_id := b"%d" % next(self._call_ids)] = self._queued.popleft()
                self._bytes_in_flight += len(call.payload)
                _send_readings()
                pipe.send(FromGuest.CALL, call_id, call.method.encode(), call.payload)
        finally:
            self._is_sending = False


def _send_readings() -> None:
    if clock.readings:
        clock.readings.send_unsent()


def _fail_run(error: RunError) -> NoReturn:
    """End the run without unwinding it. A suspended run must not execute its `except` and `finally` blocks."""
    flush_output()
    pipe.send_final_frame(FromGuest.FAILURE, encode_failure(error))


def _fail_as_never_settled() -> NoReturn:
    _fail_run(RunError("TimeoutError", "never settles", kind="timeout"))
