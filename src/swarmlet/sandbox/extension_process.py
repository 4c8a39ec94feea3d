"""The long-lived process of one extension. `guest/extension` and `python/extension` are the guest's side.

The two sides take turns as for a script, but handler invocations overlap. So each server frame is wrapped in SCOPE, and
guest frames belong to that scope until the guest names another. A hang is attributed to the scope that owns the turn.
Queued events are batched in one frame, and still take one turn each.
"""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

from swarmlet.core.subprocess_pool import FramedSubprocess, FrameTooLargeError, SubprocessExitedError
from swarmlet.sandbox import deno, protocol
from swarmlet.sandbox.error_report import parse_failure
from swarmlet.sandbox.execution import (
    BUSY_THRESHOLD_SECONDS,
    EXTERNAL_KILL_STATUSES,
    OUT_OF_MEMORY_MARKERS,
)
from swarmlet.sandbox.models import CallReply, Language, SandboxHost, ScriptFailure
from swarmlet.sandbox.process import V8_FLAGS, SandboxProcess
from swarmlet.sandbox.protocol import SEPARATOR, FromGuest, ProtocolError, ToGuest
from swarmlet.sandbox.python.fork_server import ForkServer, PythonProcess

logger = logging.getLogger(__name__)

MAX_LOG_LINES = 100
MAX_LINE_LENGTH = 2000
MAX_BACKGROUND_SCOPES = 1000
"""The limit on scopes whose handlers have returned but still have a timer or a call."""
_WATCHDOG_INTERVAL_SECONDS = 0.1
_GRACE_SECONDS = 0.25
"""If a cancelled handler holds the turn for this long, the process is killed."""
_MAX_TIMEOUT_FACTOR = 4
"""Time during which other handlers block the process extends a timeout, up to this multiple of it."""
_MAX_EVENTS_PER_FRAME = 32
_CANCELLED = CallReply(error_message="The handler was cancelled at its time limit.")


class HandlerError(Exception):
    def __init__(self, message: str, *, timed_out: bool = False, thrown: ScriptFailure | None = None) -> None:
        super().__init__(message)
        self.timed_out, self.thrown = timed_out, thrown


class ProcessLostError(Exception):
    """The process exited for a reason that is not attributed to this handler."""


class _DenoExtensionProcess(SandboxProcess):
    @staticmethod
    async def _spawn() -> FramedSubprocess:
        return await deno.start_process("extension", V8_FLAGS)


@dataclass(eq=False, slots=True)
class _Scope:
    id: bytes
    host: SandboxHost
    log: Callable[[str, str], None]
    timeout_seconds: float
    result: asyncio.Future[bytes]
    requested_at: float
    deadline: float = float("inf")
    """Set at the scope's first turn."""
    is_sent: bool = False
    is_aborted: bool = False
    log_line_count: int = 0
    calls: dict[bytes, asyncio.Task[None]] = field(default_factory=dict)


class ExtensionProcess:
    def __init__(self, process: SandboxProcess) -> None:
        self._process, self._loop = process, asyncio.get_running_loop()
        self._ids = itertools.count()
        self._scopes: dict[bytes, _Scope] = {}
        self._running: set[_Scope] = set()
        """The scopes whose handlers have not finished."""
        self._queue: deque[tuple[_Scope, bytes]] = deque()
        self._next_owners: deque[_Scope] = deque()
        """The scopes whose events were sent, but whose turns have not begun."""
        self._turn_owner: _Scope | None = None
        """The scope that owns the turn, or None during the server's turn."""
        self._turn_started_at = self._measured_at = 0.0
        self._wake_timer: asyncio.TimerHandle | None = None
        self._is_wake_queued = False
        self.is_alive = True
        self._tasks = asyncio.create_task(self._read_frames()), asyncio.create_task(self._run_watchdog())
        for task in self._tasks:
            task.add_done_callback(self._handle_task_done)

    @classmethod
    async def start(
        cls, methods: Sequence[str], swarm_config: Mapping[str, str], language: Language, fork_server: ForkServer
    ) -> Self:
        limits = {"maxLogLines": MAX_LOG_LINES, "maxLineLength": MAX_LINE_LENGTH}
        setup = protocol.encode_setup_frame(methods, swarmConfig=swarm_config, **limits)
        if language == "python":
            return cls(await PythonProcess.fork(fork_server, setup, "extension"))
        return cls(await _DenoExtensionProcess.start(setup))

    async def send_request(
        self, frame: bytes, host: SandboxHost, log: Callable[[str, str], None], timeout_seconds: float
    ) -> bytes:
        """Send LOAD or HANDLE, and return the JSON result. `host` and `log` also serve background work."""
        if not self.is_alive:
            raise ProcessLostError
        scope = _Scope(b"%d" % next(self._ids), host, log, timeout_seconds, self._loop.create_future(), monotonic())
        self._scopes[scope.id] = scope
        self._running.add(scope)
        self._queue_frame(scope, frame)
        return await scope.result

    async def drain(self) -> None:
        """Wait for the running handlers and their pending calls."""
        futures: list[asyncio.Future[Any]] = [scope.result for scope in self._scopes.values()]
        futures += [call for scope in self._scopes.values() for call in scope.calls.values()]
        if futures and self.is_alive:
            await asyncio.wait(futures, timeout=max(scope.timeout_seconds for scope in self._scopes.values()))

    async def stop(self) -> None:
        self._shut_down()
        await self._process.stop()

    def _queue_frame(self, scope: _Scope, frame: bytes) -> None:
        self._queue.append((scope, frame))
        if self._turn_owner is None:
            self._give_turn()

    def _give_turn(self) -> None:
        if not self._next_owners and (turns := self._dequeue_turns()):
            self._process.child.send(ToGuest.SCOPE + b"\n".join(turns))
        if self._next_owners:
            self._turn_owner = self._sender = scope = self._next_owners.popleft()
            self._turn_started_at = monotonic()
            scope.deadline = min(scope.deadline, self._turn_started_at + scope.timeout_seconds)

    def _dequeue_turns(self) -> list[bytes]:
        """Dequeue consecutive events, or one other frame: an earlier turn in a batch could end that frame's scope."""
        turns: list[bytes] = []
        while self._queue and len(turns) < _MAX_EVENTS_PER_FRAME:
            scope, frame = self._queue[0]
            is_event = frame.startswith(ToGuest.HANDLE)
            if turns and not is_event:
                break
            self._queue.popleft()
            self._is_wake_queued &= frame != ToGuest.WAKE
            if scope.id in self._scopes:
                scope.is_sent = True
                self._next_owners.append(scope)
                turns.append(scope.id + SEPARATOR + frame)
                if not is_event:
                    break
        return turns

    async def _read_frames(self) -> None:
        child = self._process.child
        try:
            while True:
                frame = await child.receive(protocol.MAX_FRAME_BYTES)
                kind, body = frame[:1], frame[1:]
                if self._turn_owner is None:
                    raise ProtocolError("a frame out of turn")
                if kind == FromGuest.BLOCKING_CALL and not child.write_buffer_size:
                    child.send(protocol.encode_reply_frame(b"", await self._handle_blocking_call(body)))
                else:
                    self._handle_frame(self._sender, kind, body)
        except SubprocessExitedError:
            status, stderr_text = await self._process.stop()
            is_out_of_memory = self._process.is_over_limit or any(
                marker in stderr_text.lower() for marker in OUT_OF_MEMORY_MARKERS
            )
            if status in EXTERNAL_KILL_STATUSES and not is_out_of_memory:
                self._shut_down()
                return
            cause = (
                f"exceeded its memory limit of {protocol.MEMORY_LIMIT_BYTES >> 20} MB" if is_out_of_memory else "died"
            )
        except (ProtocolError, FrameTooLargeError) as error:
            cause = f"sent {str(error) or 'a frame above the size limit'}"
        self._fail_turn_owner(f"The extension's process {cause}.")

    async def _handle_blocking_call(self, body: bytes) -> CallReply:
        method, _, args = body.removeprefix(SEPARATOR).partition(SEPARATOR)
        if (name := method.decode(errors="replace")) not in protocol.BLOCKING_CALLS:
            raise ProtocolError("a malformed call")
        return await self._sender.host.handle_call(name, args)

    def _handle_frame(self, scope: _Scope, kind: bytes, body: bytes) -> None:
        match kind:
            case FromGuest.RESULT:
                self._set_result(scope, body)
            case FromGuest.WAIT if body.count(SEPARATOR):
                self._end_turn(*body.split(SEPARATOR))
            case FromGuest.CALL if body.count(SEPARATOR) >= 2:
                self._start_call(scope, *body.split(SEPARATOR, 2))
            case FromGuest.SCOPE if body in self._scopes:
                self._sender = self._scopes[body]
            case FromGuest.FAILURE:
                thrown = parse_failure(body)
                self._set_result(scope, HandlerError(f"{thrown.name}: {thrown.message}", thrown=thrown))
            case FromGuest.LOG:
                level, _, text = body.partition(SEPARATOR)
                _write_log_line(scope, level[:5].decode(errors="replace"), text)
            case FromGuest.STDOUT | FromGuest.STDERR:
                _write_log_line(scope, "info" if kind == FromGuest.STDOUT else "warn", body.removesuffix(b"\n"))
            case FromGuest.NEED_BUNDLE if body in protocol.LAZY_BUNDLES and not self._process.child.write_buffer_size:
                self._process.child.send(deno.read_lazy_bundle(body))
            case _:
                raise ProtocolError("an unexpected frame")

    def _end_turn(self, milliseconds: bytes, timer_scope_id: bytes, *finished_ids: bytes) -> None:
        if (turn_seconds := monotonic() - self._turn_started_at) > BUSY_THRESHOLD_SECONDS:
            for scope in self._running - {self._turn_owner}:
                scope.deadline += turn_seconds
        for scope_id in finished_ids:
            if (finished := self._scopes.get(scope_id)) is None or finished.calls or finished in self._running:
                raise ProtocolError("a malformed wait")
            del self._scopes[scope_id]
        if self._wake_timer:
            self._wake_timer.cancel()
        delay_ms = protocol.parse_wait_delay(milliseconds)
        self._wake_timer = (
            None if delay_ms is None else self._loop.call_later(delay_ms / 1000, self._wake_scope, timer_scope_id)
        )
        self._turn_owner = None
        self._give_turn()

    def _wake_scope(self, scope_id: bytes) -> None:
        if not self._is_wake_queued and (scope := self._scopes.get(scope_id)):
            self._is_wake_queued = True
            self._queue_frame(scope, ToGuest.WAKE)

    def _start_call(self, scope: _Scope, call_id: bytes, method: bytes, args: bytes) -> None:
        if call_id in scope.calls or len(call_id) > 16 or len(scope.calls) >= protocol.MAX_CALLS_IN_FLIGHT:
            raise ProtocolError("a malformed call")
        if scope is self._turn_owner and scope in self._running and monotonic() > scope.deadline:
            self._handle_timeout(scope)

        async def execute_call() -> None:
            try:
                reply = await scope.host.handle_call(method.decode(errors="replace"), args)
            except Exception:
                logger.exception("An extension's call failed")
                reply = CallReply(error_message="The call failed with an internal error. See the server log.")
            if scope.calls.pop(call_id, None):
                self._queue_frame(scope, protocol.encode_reply_frame(call_id, reply))

        if scope.is_aborted:
            self._queue_frame(scope, protocol.encode_reply_frame(call_id, _CANCELLED))
        else:
            scope.calls[call_id] = self._loop.create_task(execute_call())

    def _set_result(self, scope: _Scope, outcome: bytes | Exception) -> None:
        self._running.discard(scope)
        with suppress(asyncio.InvalidStateError):
            if isinstance(outcome, bytes):
                scope.result.set_result(outcome)
            else:
                scope.result.set_exception(outcome)

    async def _run_watchdog(self) -> None:
        while self.is_alive:
            await asyncio.sleep(_WATCHDOG_INTERVAL_SECONDS)
            now, owner = monotonic(), self._turn_owner
            turn_seconds = now - self._turn_started_at if owner else 0
            for scope in list(self._running):
                is_blocked = scope is not owner and turn_seconds > BUSY_THRESHOLD_SECONDS
                if (
                    now > scope.deadline and not is_blocked
                ) or now > scope.requested_at + _MAX_TIMEOUT_FACTOR * scope.timeout_seconds:
                    self._handle_timeout(scope)
            if len(self._scopes) - len(self._running) > MAX_BACKGROUND_SCOPES:
                background_scopes = [
                    scope for scope in self._scopes.values() if not (scope.is_aborted or scope in self._running)
                ]
                for scope in background_scopes[1:-MAX_BACKGROUND_SCOPES]:
                    message = f"Cancelled: more than {MAX_BACKGROUND_SCOPES:,} handlers have background work."
                    scope.log("error", message)
                    self._abort_scope(scope)
            if owner and turn_seconds > _GRACE_SECONDS + (0 if owner.is_aborted else owner.timeout_seconds):
                self._fail_turn_owner("The extension's process stopped responding, and was killed.")
            elif owner or self._turn_started_at > self._measured_at:
                self._measured_at = now
                self._process.measure_memory()

    def _handle_timeout(self, scope: _Scope) -> None:
        message = f"The handler was cancelled at its time limit of {scope.timeout_seconds:g} s."
        self._set_result(scope, HandlerError(message, timed_out=True))
        self._abort_scope(scope)

    def _abort_scope(self, scope: _Scope) -> None:
        scope.is_aborted = True
        if not scope.is_sent:
            del self._scopes[scope.id]
        self._queue_frame(scope, ToGuest.END)
        while scope.calls:
            call_id, task = scope.calls.popitem()
            task.cancel()
            self._queue_frame(scope, protocol.encode_reply_frame(call_id, _CANCELLED))

    def _fail_turn_owner(self, message: str) -> None:
        if self._turn_owner in self._running:
            self._set_result(self._turn_owner, HandlerError(message))
        elif self._turn_owner and not self._turn_owner.is_aborted:
            self._turn_owner.log("error", message)
        self._shut_down()

    def _handle_task_done(self, task: asyncio.Task[None]) -> None:
        """A crashed task is not restarted, because the turn state is unknown. The next event starts a new process."""
        if not task.cancelled() and (error := task.exception()):
            logger.error("A task that serves an extension's process failed, so the process is stopped", exc_info=error)
            self._fail_turn_owner("The extension's process was stopped after an internal server error.")

    def _shut_down(self) -> None:
        self.is_alive = False
        self._process.stop()
        for scope in self._scopes.values():
            self._set_result(scope, ProcessLostError())
        call_tasks = [task for scope in self._scopes.values() for task in scope.calls.values()]
        for handle in (*self._tasks, self._wake_timer, *call_tasks):
            if handle:
                handle.cancel()
        self._scopes.clear()


def _write_log_line(scope: _Scope, level: str, text: bytes) -> None:
    scope.log_line_count += 1
    if scope.log_line_count <= MAX_LOG_LINES:
        line = text[: 4 * MAX_LINE_LENGTH + 4].decode(errors="replace")
        scope.log(level, line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}…")
    elif scope.log_line_count == MAX_LOG_LINES + 1:
        scope.log("warn", f"Log lines after the first {MAX_LOG_LINES} were dropped.")
