"""The server's side of one script execution. Every frame from the guest is untrusted."""

import asyncio
import logging
import re
import signal
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from swarmlet.core import json_codec
from swarmlet.core.chunked_copy import iter_slices, join_bytes
from swarmlet.core.errors import InvalidError
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES, run_in_thread
from swarmlet.core.subprocess_pool import FrameTooLargeError, SubprocessExitedError
from swarmlet.sandbox import deno, protocol
from swarmlet.sandbox.error_report import add_report, parse_failure
from swarmlet.sandbox.models import (
    CallReply,
    ExecutionResult,
    ReplayEventSource,
    SandboxHost,
    SandboxJob,
    ScriptFailure,
)
from swarmlet.sandbox.process import SandboxProcess
from swarmlet.sandbox.protocol import MAX_LOG_BYTES, FromGuest, ProtocolError, ToGuest
from swarmlet.storage.database import expects_concurrent_writes

logger = logging.getLogger(__name__)

TRUNCATION_MARKER = f"\n[cut at the limit of {MAX_LOG_BYTES >> 20} MiB]\n"


class LogBuffer:
    __slots__ = ("_buffer", "truncated")

    def __init__(self) -> None:
        self._buffer = bytearray()
        self.truncated = False

    def append_chunk(self, chunk: bytes) -> None:
        if self.truncated or not chunk:
            raise ProtocolError("a log frame that is empty or follows truncation")
        self._buffer += chunk[: MAX_LOG_BYTES + 1]
        self.truncated = len(self._buffer) > MAX_LOG_BYTES

    def get_text(self) -> str:
        """Return at most `MAX_LOG_BYTES` of text, including `TRUNCATION_MARKER`."""
        if self.truncated:
            return self._buffer[: MAX_LOG_BYTES - len(TRUNCATION_MARKER)].decode(errors="ignore") + TRUNCATION_MARKER
        return self._buffer.decode(errors="replace")


_OUT_OF_MEMORY = ScriptFailure(
    "oom", "MemoryError", f"The script exceeded its memory limit of {protocol.MEMORY_LIMIT_BYTES >> 20} MB."
)
_MAX_WARNINGS, _MAX_WARNING_BYTES = 10, 1000
_CALL_KINDS = FromGuest.CALL, FromGuest.BLOCKING_CALL
_CALL_HEADER = re.compile(rb".[^\0]{0,16}\0[^\0]{1,200}\0")
OUT_OF_MEMORY_MARKERS = ("out of memory", "memory allocation of", "invalid size error", "allocation failed")
EXTERNAL_KILL_STATUSES = (-signal.SIGKILL, -signal.SIGTERM)
_READINGS = re.compile(rb"(?:\d{1,16},\d{1,16},){1,10000}")
BUSY_THRESHOLD_SECONDS = 0.05
"""A guest that has held the turn for this long is considered CPU-bound."""


class ProcessTaintedError(Exception):
    """An earlier run changed the process's built-ins, so it did not start this run and cannot be reused."""


class Execution:
    def __init__(
        self, process: SandboxProcess, job: SandboxJob, host: SandboxHost | None, methods: Mapping[str, str]
    ) -> None:
        """If `host` is None, the entry is not called. `methods` maps each method to its name in a script."""
        self._process, self._job, self._host, self._methods = process, job, host, methods
        self._kind = ToGuest.RUN if host else ToGuest.CHECK if job.validates_args else ToGuest.DESCRIBE
        self._loop = asyncio.get_running_loop()
        self._stdout, self._stderr = LogBuffer(), LogBuffer()
        self._warnings: list[str] = []
        self._calls: dict[bytes, tuple[str, int, asyncio.Task[None]]] = {}
        """The method, argument size and task of each call whose reply has not been sent."""
        self._replies: deque[tuple[bytes, bytes]] = deque()
        self._is_server_turn = False
        self._wake_timer: asyncio.Handle | None = None
        self._max_batch_bytes = LARGE_PAYLOAD_BYTES if job.language == "typescript" else 0
        self._woken_at: float | None = None
        self._last_replied_method: str | None = None
        """The method whose reply last woke the guest. None if that was a timer."""
        self._kill_reason: ScriptFailure | None = None
        """Set if the server killed the process."""

    @property
    def has_waited(self) -> bool:
        """Whether the guest has waited for a call or a timer."""
        return self._woken_at is not None

    async def run(self) -> ExecutionResult:
        """Run the job. The process is stopped unless the guest ends the run with RESULT or FAILURE."""
        may_be_tainted, result, encoded_result = self._process.has_run, None, None
        # Sending the job first overlaps the guest's wake-up with the remaining setup.
        self._process.send_job(self._kind, self._job)
        self._start_timeout()
        try:
            encoded_result, failure = await self._read_frames(may_be_tainted)
        except SubprocessExitedError:
            self._timeout_timer.cancel()
            self._abort_run()
            failure = self._kill_reason or await self._diagnose_exit()
        except (ProtocolError, FrameTooLargeError) as error:
            detail = str(error) or "a frame above the size limit"
            failure = ScriptFailure("executor_error", "SandboxError", f"The sandbox sent {detail}.")
            self._abort_run()
        except BaseException:
            self._abort_run()
            raise
        finally:
            self._timeout_timer.cancel()
        if self._kill_reason:
            self._abort_run()
            failure = self._kill_reason
        elif encoded_result is not None:
            result, failure = await self._decode_result(encoded_result)
        stdout, stderr = self._stdout.get_text(), self._stderr.get_text()
        failure = add_report(failure, self._job, self._methods, stdout, stderr) if failure else None
        return ExecutionResult(
            result, failure, stdout, stderr, self._stdout.truncated, self._stderr.truncated, self._warnings
        )

    async def _read_frames(self, may_be_tainted: bool) -> tuple[bytes | None, ScriptFailure | None]:
        child = self._process.child
        while True:
            frame = await child.receive(protocol.MAX_FRAME_BYTES)
            start = _find_call_arguments(frame) if frame.startswith(_CALL_KINDS) else 1
            kind, call_header = frame[:1], frame[1:start]
            body = (
                await run_in_thread(partial(join_bytes, iter_slices(frame, start)))
                if len(frame) > LARGE_PAYLOAD_BYTES
                else frame[start:]
            )
            del frame
            if self._is_server_turn:
                raise ProtocolError("a frame out of turn")
            match kind:
                case FromGuest.RESULT if not self._calls:
                    return body, None
                case FromGuest.CALL:
                    await self._start_call(call_header, body)
                case FromGuest.WAIT if not child.write_buffer_size:
                    self._handle_wait(body)
                case FromGuest.READINGS:
                    self._record_readings(body)
                case FromGuest.WARNING:
                    self._add_warning(body)
                case FromGuest.STDOUT:
                    self._stdout.append_chunk(body)
                case FromGuest.STDERR:
                    self._stderr.append_chunk(body)
                case FromGuest.FAILURE if not self._calls:
                    return None, self._read_failure(body)
                case FromGuest.NEED_BUNDLE if body in protocol.LAZY_BUNDLES and not child.write_buffer_size:
                    child.send(deno.read_lazy_bundle(body))
                case FromGuest.BLOCKING_CALL if not child.write_buffer_size:
                    child.send(protocol.encode_reply_frame(b"", await self._handle_blocking_call(call_header, body)))
                case FromGuest.TAINTED if may_be_tainted:
                    raise ProcessTaintedError
                case _:
                    raise ProtocolError("an unexpected frame")
            may_be_tainted = False

    async def _decode_result(self, encoded: bytes) -> tuple[Any, ScriptFailure | None]:
        """Parse a schema fully. A script's result is only forwarded, so a large one stays encoded."""
        try:
            return await (json_codec.parse_passthrough if self._host else json_codec.parse_request)(encoded), None
        except InvalidError as error:
            return None, ScriptFailure("eval_error", "RangeError", f"The result cannot be returned. {error.message}")

    def _add_warning(self, text: bytes) -> None:
        """Also write the warning to stderr: the history and durable runs do not store `warnings`."""
        if len(self._warnings) < _MAX_WARNINGS and len(text) <= _MAX_WARNING_BYTES:
            self._warnings.append(text.decode(errors="replace"))
            self._stderr.append_chunk(b"Warning: %b\n" % text)

    def _record_readings(self, readings: bytes) -> None:
        if not _READINGS.fullmatch(readings):
            raise ProtocolError("malformed clock readings")
        if (inputs := self._job.inputs) and len(inputs.readings) < protocol.MAX_READINGS_BYTES:
            inputs.readings += readings.decode()

    def _start_timeout(self) -> None:
        self._timeout_timer = self._loop.call_later(self._job.timeout_seconds, self._handle_timeout)

    async def _handle_blocking_call(self, header: bytes, args: bytes) -> CallReply:
        """Call the host directly, so that config values never enter a journal."""
        _, method = self._parse_call_header(header)
        if method not in protocol.BLOCKING_CALLS:
            raise ProtocolError("a malformed call")
        if self._host is None:
            return CallReply(error_message=f"{method} is not available while a script is saved.")
        return await self._host.handle_call(method, args)

    def _parse_call_header(self, header: bytes) -> tuple[bytes, str]:
        """Return the call's id and method."""
        call_id, encoded_method, _ = header.split(protocol.SEPARATOR)
        if (method := encoded_method.decode(errors="replace")) not in self._methods:
            raise ProtocolError("a malformed call")
        return call_id, method

    async def _start_call(self, header: bytes, args: bytes) -> None:
        call_id, method = self._parse_call_header(header)
        if self._host is None or call_id in self._calls:
            raise ProtocolError("a malformed call")
        bytes_in_flight = len(args) + sum(size for _, size, _ in self._calls.values())
        if len(self._calls) >= protocol.MAX_CALLS_IN_FLIGHT or bytes_in_flight > protocol.MAX_PAYLOAD_BYTES:
            raise ProtocolError("too many concurrent calls")
        if self._kill_reason is None:
            task = self._loop.create_task(self._execute_call(self._host, call_id, method, args))
            self._calls[call_id] = method, len(args), task

    async def _execute_call(self, host: SandboxHost, call_id: bytes, method: str, args: bytes) -> None:
        expects_concurrent_writes.set(len(self._calls) > 1)
        try:
            reply = await host.handle_call(method, args)
        except Exception:
            logger.exception("%s failed", self._methods[method])
            message = f"{self._methods[method]} failed with an internal error. See the server log."
            self._kill_process(ScriptFailure("executor_error", "SandboxError", message))
            return
        self._replies.append((call_id, await _encode_reply(call_id, reply)))
        if not self._is_server_turn:
            return
        if len(self._replies) == len(self._calls):
            self._wake_guest()
        elif len(self._replies) == 1:
            # The other calls that finish in this iteration of the event loop join the batch.
            self._cancel_wake_timer()
            self._wake_timer = self._loop.call_soon(self._wake_guest)

    def _handle_wait(self, milliseconds: bytes) -> None:
        delay_ms = protocol.parse_wait_delay(milliseconds)
        self._is_server_turn = True
        if self._replies:
            self._wake_guest()
        elif delay_ms is not None:
            self._wake_timer = self._loop.call_later(
                min(delay_ms / 1000, self._job.timeout_seconds + 1), self._wake_guest
            )

    def _wake_guest(self) -> None:
        """Give the guest its turn, with the oldest reply and the following ones that fit in `_max_batch_bytes`."""
        frames: list[bytes] = []
        self._last_replied_method, batch_bytes = None, 0
        while self._replies:
            call_id, frame = self._replies[0]
            if (batch_bytes := batch_bytes + len(frame)) > self._max_batch_bytes and frames:
                break
            self._replies.popleft()
            self._last_replied_method, _, _ = self._calls.pop(call_id)
            frames.append(frame)
        self._give_turn(protocol.encode_reply_batch(frames) if frames else ToGuest.WAKE)

    def _give_turn(self, frame: bytes) -> None:
        self._process.child.send(frame)
        self._cancel_wake_timer()
        self._is_server_turn, self._woken_at = False, self._loop.time()

    def _cancel_wake_timer(self) -> None:
        if self._wake_timer:
            self._wake_timer.cancel()
            self._wake_timer = None

    def _read_failure(self, body: bytes) -> ScriptFailure:
        failure = parse_failure(body)
        if failure.kind == "timeout":
            message = (
                "The script is awaiting a promise that never settles: no SDK call or timer is left to settle it. "
                f"It was ended without waiting for its time limit of {self._job.timeout_seconds:g} s."
            )
            return ScriptFailure("timeout", "TimeoutError", message)
        if failure.kind == "oom":
            self._process.is_over_limit = True
            return replace(_OUT_OF_MEMORY, stack=failure.stack)
        return failure

    def _handle_timeout(self) -> None:
        just_woken = self._woken_at is not None and self._loop.time() - self._woken_at < BUSY_THRESHOLD_SECONDS
        if not (self._is_server_turn or just_woken):
            activity = "running code that never waits, such as a busy loop"
        elif methods := dict.fromkeys(self._methods[method] for method in self._list_pending_methods()):
            activity = f"awaiting {', '.join(methods)}"
        elif self._last_replied_method and not self._is_server_turn:
            activity = f"awaiting {self._methods[self._last_replied_method]}"
        else:
            activity = "awaiting a timer"
        message = f"The script timed out at its limit of {self._job.timeout_seconds:g} s, while {activity}."
        self._kill_process(ScriptFailure("timeout", "TimeoutError", message))

    def _list_pending_methods(self) -> Iterable[str]:
        return (method for method, _, _ in self._calls.values())

    def _kill_process(self, failure: ScriptFailure) -> None:
        """Kill the process but keep the pipe open, so that buffered logs are still read."""
        self._kill_reason = self._kill_reason or failure
        self._process.child.kill()

    def _abort_run(self) -> None:
        self._process.stop()
        self._cancel_wake_timer()
        self._is_server_turn = False
        for _, _, task in self._calls.values():
            task.cancel()

    async def _diagnose_exit(self) -> ScriptFailure:
        status, stderr_text = await self._process.stop()
        if self._process.is_over_limit or any(marker in stderr_text.lower() for marker in OUT_OF_MEMORY_MARKERS):
            return _OUT_OF_MEMORY
        if "overflowed its stack" in stderr_text:
            return ScriptFailure("eval_error", "RangeError", "Maximum call stack size exceeded")
        if status in EXTERNAL_KILL_STATUSES:
            return ScriptFailure("killed", "KilledError", "The script's process was killed by an external signal.")
        logger.error("A sandbox process died with status %d: %s", status, stderr_text)
        return ScriptFailure("executor_error", "SandboxError", f"The script's process crashed with status {status}.")


def _find_call_arguments(frame: bytes) -> int:
    """Return the offset of the JSON in a call's frame."""
    if header := _CALL_HEADER.match(frame):
        return header.end()
    raise ProtocolError("a malformed call")


async def _encode_reply(call_id: bytes, reply: CallReply, prefix: bytes = b"") -> bytes:
    """A large reply is encoded in a thread, where `bytes.join` releases the GIL."""
    if len(reply.value) > LARGE_PAYLOAD_BYTES:
        return await run_in_thread(lambda: protocol.encode_reply_frame(call_id, reply, prefix))
    return protocol.encode_reply_frame(call_id, reply, prefix)


class DeterministicExecution(Execution):
    """A replayable execution: `event_source` determines the order of events and the clock."""

    def __init__(
        self,
        process: SandboxProcess,
        job: SandboxJob,
        host: SandboxHost | None,
        methods: Mapping[str, str],
        event_source: ReplayEventSource,
    ) -> None:
        super().__init__(process, job, host, methods)
        self._event_source = event_source
        self._clock_ms = event_source.started_at
        self._max_calls = protocol.MAX_DURABLE_CALLS if job.durable else protocol.MAX_CALLS_IN_FLIGHT
        self._pending_calls: dict[object, tuple[str, int]] = {}
        """The method and argument size of each call whose reply has not been sent."""
        self._pending_bytes = 0
        self._event_task: asyncio.Task[None] | None = None

    async def _start_call(self, header: bytes, args: bytes) -> None:
        call_id, method = self._parse_call_header(header)
        self._pending_bytes += len(args)
        if call_id in self._pending_calls or len(self._pending_calls) >= self._max_calls:
            raise ProtocolError("too many concurrent calls")
        if self._pending_bytes > protocol.MAX_PAYLOAD_BYTES:
            raise ProtocolError("concurrent calls whose arguments exceed the size limit")
        if self._kill_reason is None:
            self._pending_calls[call_id] = method, len(args)
            await self._event_source.submit_call(call_id, method, args)

    def _handle_wait(self, milliseconds: bytes) -> None:
        returned = milliseconds == protocol.RETURNED
        delay_ms = None if returned else protocol.parse_wait_delay(milliseconds)
        self._is_server_turn = True
        if self._job.durable:
            self._timeout_timer.cancel()
        self._event_task = self._loop.create_task(
            self._deliver_next_event(None if delay_ms is None else self._clock_ms + delay_ms, returned)
        )

    async def _deliver_next_event(self, timer_due: int | None, returned: bool) -> None:
        event = await self._event_source.wait_for_event(timer_due, returned=returned)
        frame, self._last_replied_method = ToGuest.END, None
        if event:
            prefix = b"%b%d%b" % (ToGuest.AT, event.timestamp_ms, protocol.SEPARATOR)
            self._clock_ms, frame = event.timestamp_ms, prefix + ToGuest.WAKE
            if event.reply and isinstance(event.call_key, bytes):
                self._last_replied_method, size = self._pending_calls.pop(event.call_key)
                self._pending_bytes -= size
                frame = await _encode_reply(event.call_key, event.reply, prefix)
        if self._job.durable:
            self._start_timeout()
        self._give_turn(frame)

    def _list_pending_methods(self) -> Iterable[str]:
        return (method for method, _ in self._pending_calls.values())

    def _abort_run(self) -> None:
        super()._abort_run()
        if self._event_task:
            self._event_task.cancel()
