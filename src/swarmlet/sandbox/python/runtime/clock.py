"""The clock that a script sees through `time` and `datetime`.

A pinned run's clock advances only when the server sends an event. An ordinary run's readings are recorded.
"""

import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from functools import wraps
from time import monotonic, time_ns
from typing import Any

from swarmlet.sandbox.python.runtime import calls
from swarmlet.sandbox.python.runtime.builtin_types import set_type_attributes
from swarmlet.sandbox.python.runtime.readings import Readings

_MAX_DELAY_MS = 2**52

sleep_on_host = time.sleep


class Clock:
    pinned_ms: int | None = None
    """A pinned run's time, in epoch milliseconds."""
    readings: Readings | None = None

    def read_epoch_ms(self) -> float:
        if self.pinned_ms is not None:
            return self.pinned_ms
        return self.readings.read_ms() if self.readings else time_ns() / 1e6

    def read_timer_ms(self) -> float:
        """Return the time that timers use. It is not recorded."""
        return monotonic() * 1000 if self.pinned_ms is None else self.pinned_ms

    def compute_due_ms(self, delay_seconds: float) -> float:
        """Return the value of `read_timer_ms` at which a timer of `delay_seconds` expires."""
        delay_ms = min(max(delay_seconds, 0) * 1000, _MAX_DELAY_MS)
        return self.read_timer_ms() + (delay_ms if self.pinned_ms is None else math.ceil(delay_ms))


clock = Clock()


def install_clock() -> None:
    """Redirect the functions of `time` and `datetime` that read the host's clock."""
    _install_time_functions()
    _add_class_methods(datetime, now=_read_datetime, utcnow=_read_datetime)
    _add_class_methods(date, today=lambda cls: cls.fromtimestamp(_read_seconds()))


def pin_clock(started_at_ms: int) -> None:
    """Stop every clock, stopwatches included, at `started_at_ms`."""
    clock.pinned_ms = started_at_ms
    vars(logging)["_startTime"] = started_at_ms * 1_000_000  # The origin of a record's `relativeCreated`.
    for name in ("monotonic", "perf_counter", "clock_gettime"):
        vars(time).update({name: lambda *_: _read_seconds(), f"{name}_ns": lambda *_: _read_nanoseconds()})
    for name in ("process_time", "thread_time"):
        vars(time).update({name: lambda: 0.0, f"{name}_ns": lambda: 0})


def _read_seconds() -> float:
    return clock.read_epoch_ms() / 1000


def _read_nanoseconds() -> int:
    return int(clock.read_epoch_ms() * 1_000_000)


def _read_datetime(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    return cls.fromtimestamp(_read_seconds(), tz or UTC).replace(tzinfo=tz)


def _install_time_functions() -> None:
    asctime, strftime = time.asctime, time.strftime

    def default_to_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
        return wraps(convert)(lambda seconds=None, /: convert(_read_seconds() if seconds is None else seconds))

    def sleep(seconds: float, /) -> None:
        if calls.transport and seconds > 0:
            calls.transport.sleep(seconds)
        else:
            sleep_on_host(seconds)

    vars(time).update(
        {name: default_to_now(getattr(time, name)) for name in ("localtime", "gmtime", "ctime")},
        time=_read_seconds,
        time_ns=_read_nanoseconds,
        sleep=sleep,
        asctime=lambda fields=None, /: asctime(fields or time.localtime()),
        strftime=lambda template, fields=None, /: strftime(template, fields or time.localtime()),
    )


def _add_class_methods(builtin_type: type, **functions: Callable[..., Any]) -> None:
    """A subclass would break `type(value) is datetime` for values made by native code."""
    set_type_attributes(builtin_type, {name: classmethod(function) for name, function in functions.items()})
