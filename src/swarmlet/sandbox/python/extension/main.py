"""The entry point of an extension's process. Its module is executed once, and handlers overlap while they await."""

import asyncio
import io
import json
import math
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from typing import Any, NoReturn

from swarmlet.sandbox.protocol import SEPARATOR, FromGuest, ToGuest
from swarmlet.sandbox.python.extension.module import Extension
from swarmlet.sandbox.python.extension.scope import Scope
from swarmlet.sandbox.python.runtime import calls, pipe
from swarmlet.sandbox.python.runtime.calls import Call, parse_reply
from swarmlet.sandbox.python.runtime.clock import clock, sleep_on_host
from swarmlet.sandbox.python.runtime.event_loop import EventLoop
from swarmlet.sandbox.python.runtime.failures import encode_failure

_MAX_DELAY_MS = 2**31

_scope_variable = ContextVar[Scope]("scope")


def serve(setup: dict[str, Any]) -> NoReturn:
    """Report that the process is ready, and handle the server's frames until it closes the pipe."""
    dispatcher = calls.transport = _Dispatcher(setup)
    for name, level in (("stdout", "info"), ("stderr", "warn")):
        stream = _LogStream(dispatcher, level)
        vars(sys).update({name: stream, f"__{name}__": stream})
    dispatcher.begin_turn(pipe.exchange(FromGuest.READY))
    while True:  # A handler can stop the loop, and a task that raises SystemExit does too.
        try:
            dispatcher.loop.run_forever()
        except SystemExit, KeyboardInterrupt:
            continue


class _Dispatcher:
    """The `Transport` and the `EventSource` of an extension."""

    has_pending_calls = True
    """Makes the loop end its turn now and then, even while a task spins on `sleep(0)`."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._setup = setup
        self._scopes: dict[bytes, Scope] = {}
        self._turn_owner = Scope(b"", setup)
        self._batched_turns: deque[bytes] = deque()
        """Events that arrived in one frame with an earlier event."""
        self._handler_tasks: set[asyncio.Task[None]] = set()
        self._extension = Extension(setup, lambda level, line: self.get_current_scope().log_line(level, line))
        self.loop = _ScopedEventLoop(self)
        self.loop.set_exception_handler(self._log_uncaught_error)
        asyncio.set_event_loop(self.loop)

    def get_current_scope(self) -> Scope:
        """Return the running code's scope. Work that outlives its scope belongs to the scope that resumed it."""
        scope = _scope_variable.get(self._turn_owner)
        return scope if scope.is_aborted or scope.id in self._scopes else self._turn_owner

    def submit(self, call: Call) -> None:
        self.get_current_scope().submit_call(call)

    def wait_for_call(self, call: Call) -> None:
        scope = self.get_current_scope()
        while not call.is_done:
            if scope.is_aborted:
                raise asyncio.CancelledError
            self._switch_turn(done_scopes=[])

    def sleep(self, seconds: float) -> None:
        sleep_on_host(seconds)

    def wait_for_event(self, due_ms: float | None) -> None:
        # The loop passes `due_ms` only when callbacks are still ready. The turn's owner then stays open, to be woken.
        busy_scope = None if due_ms is None else self._turn_owner
        self._switch_turn(
            [scope for scope in self._scopes.values() if scope.is_done and scope is not busy_scope], busy_scope
        )

    def _switch_turn(self, done_scopes: list[Scope], busy_scope: Scope | None = None) -> None:
        """End this turn, and take the next. The server closes `done_scopes`, and wakes `busy_scope` at once."""
        for scope in done_scopes:
            scope.flush_output()
            scope.log_unawaited_failures()
            del self._scopes[scope.id]
        next_scope = busy_scope or min(self._scopes.values(), key=Scope.get_next_due_ms, default=self._turn_owner)
        delay_ms = 0 if busy_scope else next_scope.get_next_due_ms() - clock.read_timer_ms()
        delay = b"" if delay_ms == math.inf else b"%d" % min(max(math.ceil(delay_ms), 0), _MAX_DELAY_MS)
        fields = delay, next_scope.id, *(scope.id for scope in done_scopes)
        if self._batched_turns:
            pipe.send(FromGuest.WAIT, *fields)
            pipe.flush()  # Otherwise the server would blame the previous scope if the next one hangs.
            self._take_turn(self._batched_turns.popleft())
        else:
            self.begin_turn(pipe.exchange(FromGuest.WAIT, *fields))

    def begin_turn(self, scope_frame: bytes) -> None:
        turn = scope_frame.removeprefix(ToGuest.SCOPE)
        if turn.startswith(ToGuest.HANDLE, turn.index(SEPARATOR) + 1):
            turn, *later_turns = turn.split(b"\n")
            self._batched_turns.extend(later_turns)
        self._take_turn(turn)

    def _take_turn(self, turn: bytes) -> None:
        scope_id, _, frame = turn.partition(SEPARATOR)
        if scope_id not in self._scopes:
            self._scopes[scope_id] = Scope(scope_id, self._setup)
        scope = self._turn_owner = Scope.selected = self._scopes[scope_id]
        match frame[:1]:
            case ToGuest.LOAD:
                self._start_handler(scope, lambda: self._extension.load(**json.loads(frame[1:])))
            case ToGuest.HANDLE:
                self._start_handler(scope, lambda: self._extension.handle(*json.loads(frame[1:])))
            case ToGuest.WAKE:
                self.loop.schedule_timers(scope.pop_expired_timers(clock.read_timer_ms()))
            case ToGuest.END:
                scope.abort()
            case _:
                scope.resolve_call(*parse_reply(frame))

    def _start_handler(self, scope: Scope, handler: Callable[[], Awaitable[bytes]]) -> None:
        async def run_handler() -> None:
            try:
                outcome = FromGuest.RESULT, await handler()
            except GeneratorExit:
                raise
            except BaseException as error:
                outcome = FromGuest.FAILURE, encode_failure(error)
            scope.has_returned = True
            if not scope.is_aborted:
                scope.flush_output()
                scope.send_frame(*outcome)

        context = Context()
        context.run(_scope_variable.set, scope)
        self._handler_tasks.add(task := context.run(self.loop.create_task, run_handler()))
        task.add_done_callback(self._handler_tasks.discard)

    def _log_uncaught_error(self, loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        if error := details.get("exception"):
            self.get_current_scope().log_line("error", f"Uncaught {type(error).__name__}: {error}")


class _ScopedEventLoop(EventLoop):
    """Assigns each task and timer to a scope. A timer fires only in its scope's turn, so a hang has the right owner."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__(dispatcher)
        self._dispatcher = dispatcher
        self.set_task_factory(None)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        self._dispatcher.get_current_scope().tasks.add(task := super().create_task(coro, **options))
        return task

    def call_later[*Ts](
        self, delay: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        due_ms = clock.compute_due_ms(delay)
        timer = asyncio.TimerHandle(due_ms / 1000, callback, args, self, context)
        self._dispatcher.get_current_scope().add_timer(due_ms, timer)
        return timer

    def schedule_timers(self, timers: list[asyncio.TimerHandle]) -> None:
        self._ready.extend(timers)

    def run_in_executor[*Ts, T](self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """Call `func` on this thread: another thread could not wake a loop that waits for the server."""

        async def call_function() -> T:
            return func(*args)

        return self.create_task(call_function())


class _LogStream(io.TextIOBase):
    """`sys.stdout` or `sys.stderr`. Each line goes to the log of the handler that wrote it."""

    def __init__(self, dispatcher: _Dispatcher, level: str) -> None:
        self._dispatcher, self._level = dispatcher, level

    def writable(self) -> bool:
        return True

    def write(self, text: str, /) -> int:
        self._dispatcher.get_current_scope().write_output(self._level, text)
        return len(text)
