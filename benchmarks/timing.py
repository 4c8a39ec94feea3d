"""Times calls, and prints the results as Markdown tables."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_MIN_SAMPLE_COUNT = 5
_SCRIPT_LOOP = """const seconds = [];
    for (let n = 0; n < args * 1.1; n++) {
      const startedAt = performance.now();
      await CALL;
      seconds.push((performance.now() - startedAt) / 1000);
    }
    return seconds.slice(-args)"""


@dataclass(frozen=True)
class Timing:
    """Milliseconds. With 100 samples or fewer, p99 is the maximum."""

    p50: float
    p99: float

    @classmethod
    def from_seconds(cls, seconds: list[float]) -> Timing:
        ordered = sorted(seconds)
        return cls(statistics.median(ordered) * 1000, ordered[len(ordered) * 99 // 100] * 1000)

    def __str__(self) -> str:
        return f"{format_number(self.p50)} / {format_number(self.p99)}"


def format_number(number: float) -> str:
    return f"{number:,.{2 if number < 1 else 1 if number < 10 else 0}f}"


def time_call(call: Callable[..., object], *arguments: Any) -> float:
    started_at = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started_at


def measure_calls(
    call: Callable[[Any], object],
    sample_count: int = 200,
    warm_up_count: int = 5,
    *,
    build_argument: Callable[[int], Any] = lambda number: number,
    time_budget_seconds: float = 2,
) -> Timing:
    """Time `call(build_argument(index))`, excluding `build_argument`. Stop early after `time_budget_seconds`."""
    for number in range(warm_up_count):
        call(build_argument(number))
    seconds: list[float] = []
    deadline = time.perf_counter() + time_budget_seconds
    while len(seconds) < sample_count and (len(seconds) < _MIN_SAMPLE_COUNT or time.perf_counter() < deadline):
        seconds.append(time_call(call, build_argument(warm_up_count + len(seconds))))
    return Timing.from_seconds(seconds)


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def report_result(name: str, result: Timing | str) -> None:
    print_row(name, f"{result} ms" if isinstance(result, Timing) else result)


def report_single_call(name: str, call: Callable[[], object]) -> None:
    report_result(name, f"{format_number(time_call(call) * 1000)} ms")


def measure_in_script(agent, call, sample_count=200, *, setup_code=""):
    return Timing.from_seconds(agent.evaluate_script(setup_code + _SCRIPT_LOOP.replace("CALL", call), sample_count))
