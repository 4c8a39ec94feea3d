"""An asyncio event loop whose only I/O is the pipe to the server.

It takes one server event at a time, and only when no callback is ready. The order in which tasks run therefore depends
only on the order of events, which a journal records.
"""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import Any, Protocol

from swarmlet.sandbox.python.runtime.clock import clock
from swarmlet.sandbox.python.runtime.identity_hashes import get_sequential_hash

_MAX_ITERATIONS_WITHOUT_POLL = 1000
"""Bounds how long a task that loops on `sleep(0)` can delay replies and timers."""
_FLOAT_TOLERANCE_SECONDS = 1e-5

_sequence = itertools.count(1)

unobserved_futures: dict[asyncio.Future[Any], None] = {}
"""The tasks and the results of `gather` that nothing has waited for, in creation order."""


class EventSource(Protocol):
    @property
    def has_pending_calls(self) -> bool: ...

    def wait_for_event(self, due_ms: float | None) -> None:
        """Block until one reply has been delivered, or until `clock.read_timer_ms()` reaches `due_ms`."""


class Future(asyncio.Future[Any]):
    """Hashed by creation order, which fixes the order of the sets that `asyncio.wait` returns."""

    def __init__(self, *, loop: asyncio.AbstractEventLoop) -> None:
        self._hash = next(_sequence)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._hash


class Task(asyncio.Task[Any]):
    """Hashed like `Future`."""

    def __init__(self, coro: Any, **options: Any) -> None:
        self._hash = next(_sequence)
        super().__init__(coro, **options)
        unobserved_futures[self] = None

    def __hash__(self) -> int:
        return self._hash

    def add_done_callback(self, callback: Any, /, **options: Any) -> None:
        unobserved_futures.pop(self, None)
        super().add_done_callback(callback, **options)


class GatheringFuture(asyncio.tasks._GatheringFuture):  # type: ignore[name-defined,misc]
    """The result of `asyncio.gather`."""

    __hash__ = get_sequential_hash

    def add_done_callback(self, callback: Any, /, **options: Any) -> None:
        unobserved_futures.pop(self, None)
        super().add_done_callback(callback, **options)


def _gather(*awaitables: Any, return_exceptions: bool = False) -> asyncio.Future[Any]:
    """Register the future after CPython has added its own callback. An extension's loop does not create `Task`s."""
    future = asyncio.tasks.gather(*awaitables, return_exceptions=return_exceptions)
    if any(isinstance(child, Task) for child in getattr(future, "_children", ())):
        unobserved_futures[future] = None
    return future


def list_unobserved_tasks() -> list[Task]:
    """Return the tasks that nothing has waited for, directly or through a pending `gather`."""
    futures = [child for each in unobserved_futures if not each.done() for child in getattr(each, "_children", [each])]
    return [future for future in futures if isinstance(future, Task)]


class EventLoop(asyncio.BaseEventLoop):
    _ready: deque[asyncio.Handle]
    _stopping: bool

    def __init__(self, source: EventSource) -> None:
        super().__init__()
        self._source = source
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        """A heap by due time and creation order. A pinned clock makes equal due times common."""
        self._iterations_without_poll = 0
        self.set_task_factory(lambda loop, coro, **options: Task(coro, loop=loop, **options))

    def time(self) -> float:
        return clock.read_timer_ms() / 1000

    def create_future(self) -> Future:
        return Future(loop=self)

    def call_later[*Ts](
        self, delay: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        due_ms = clock.compute_due_ms(delay)
        timer = asyncio.TimerHandle(due_ms / 1000, callback, args, self, context)
        heapq.heappush(self._timers, (due_ms, next(_sequence), timer))
        return timer

    def call_at[*Ts](
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.time() - _FLOAT_TOLERANCE_SECONDS, callback, *args, context=context)

    def run_in_executor[*Ts, T](self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        """In a pinned run, call `func` on this thread: a replay could not repeat the interleaving of threads."""
        if clock.pinned_ms is None:
            return super().run_in_executor(executor, func, *args)
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _write_to_self(self) -> None:
        """Nothing to wake: the event source polls while other threads exist."""

    def _run_once(self) -> None:
        timers, ready = self._timers, self._ready
        while timers and timers[0][2].cancelled():
            heapq.heappop(timers)
        if not (ready or self._stopping):
            self._wait_for_event(timers[0][0] if timers else None)
        elif timers or self._source.has_pending_calls:
            self._iterations_without_poll += 1
            if self._iterations_without_poll > _MAX_ITERATIONS_WITHOUT_POLL:
                self._wait_for_event(clock.read_timer_ms() + (clock.pinned_ms is not None))
        while timers and timers[0][0] <= clock.read_timer_ms():
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            if not (handle := ready.popleft()).cancelled():
                handle._run()

    def _wait_for_event(self, due_ms: float | None) -> None:
        if self._ready or due_ms is None or due_ms > clock.read_timer_ms():
            self._iterations_without_poll = 0
            self._source.wait_for_event(due_ms)


def _iterate_as_completed(fs: Iterable[Any], *, timeout: float | None = None) -> Any:
    """CPython's `as_completed` starts the coroutines in the order of their memory addresses."""
    return asyncio.tasks.as_completed([asyncio.ensure_future(each) for each in dict.fromkeys(fs)], timeout=timeout)


def install_deterministic_order() -> None:
    """Replace the parts of asyncio, outside its loop, whose order depends on memory addresses."""
    vars(asyncio).update(as_completed=_iterate_as_completed, gather=_gather)
    vars(asyncio.tasks)["_GatheringFuture"] = GatheringFuture


def install_event_loop(source: EventSource) -> EventLoop:
    """Return a new current event loop. The loops that `asyncio.run` creates will use `source` too."""
    for module in (asyncio, asyncio.events):
        vars(module)["new_event_loop"] = lambda: EventLoop(source)
    asyncio.set_event_loop(loop := EventLoop(source))
    return loop
