"""Owns the sandbox processes: starts unassigned ones in advance, and stops idle ones to free memory."""

import asyncio
import logging
import math
import os
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from itertools import chain, takewhile
from time import monotonic

from swarmlet.core.errors import StartupError
from swarmlet.sandbox.models import Language
from swarmlet.sandbox.process import SandboxProcess
from swarmlet.sandbox.python.fork_server import ForkServer, PythonProcess
from swarmlet.supervisor import TaskSupervisor

logger = logging.getLogger(__name__)

PROCESS_CLASSES: dict[Language, type[SandboxProcess]] = {
    process_class.language: process_class for process_class in (SandboxProcess, PythonProcess)
}
MIN_UNASSIGNED_COUNT = 1
"""The minimum number of unassigned TypeScript processes."""
PYTHON_UNASSIGNED_COUNT = 4
"""Maintained from the first Python run until there has been none for `IDLE_TIMEOUT_SECONDS`."""
MAX_UNASSIGNED_COUNT = 4
ARRIVAL_WINDOW_SECONDS = 60.0
"""Start-up is far slower than a run, so one unassigned process is kept per new identity in this window."""
MAX_EXPECTED_COUNT = 16
"""One more is kept for each of up to this many identities that connected in that window and have no process."""
MAX_SLOWDOWN = 20.0
SLOWDOWN_TTL_SECONDS = 10.0
MAX_CONCURRENT_STARTS = min(os.process_cpu_count() or 1, 8)
START_RETRY_DELAY_SECONDS = 1.0

REPLACE_AFTER_SECONDS = 0.005
"""A single-use process is stopped and replaced this long after its run, so that neither delays the response."""

SWEEP_INTERVAL_SECONDS = 0.1
MEASURE_AFTER_SECONDS = 0.005
"""A shorter run cannot have allocated much, so its process is measured at the next sweep."""
IDLE_TIMEOUT_SECONDS = 600.0
"""Agents often pause for minutes between scripts."""
SURPLUS_IDLE_SECONDS = 3.0
"""The idle timeout of an extra unassigned process, of all but an identity's latest, and above `LARGE_PROCESS_BYTES`."""
LARGE_PROCESS_BYTES = 64 << 20
MAX_REUSABLE_BYTES = 320 << 20
"""A larger process is stopped instead of reused."""
MAX_ONE_TIME_IDENTITIES = 8
"""The limit on idle processes of identities that have run only one script, since many never run a second."""

COMPACT_AFTER_SECONDS = 1.0
"""An assigned process collects its garbage when it has been idle for this long, and has grown by the amount below."""
COMPACT_GROWTH_BYTES = 2 << 20


class ProcessPool:
    def __init__(
        self,
        setup: bytes,
        memory_budget: int,
        fork_server: ForkServer,
        *,
        preloads_zod: bool,
        on_change: Callable[[], None],
        on_start_failure: Callable[[Language, str], None],
    ) -> None:
        self._setup, self._memory_budget, self._fork_server = setup, memory_budget, fork_server
        self._preloads_zod = preloads_zod
        self._on_change, self._on_start_failure = on_change, on_start_failure
        self._unassigned: dict[Language, list[SandboxProcess]] = {language: [] for language in PROCESS_CLASSES}
        self._idle: dict[tuple[str, Language], list[SandboxProcess]] = {}
        """By identity and language, the most recently used last."""
        self._acquired: set[SandboxProcess] = set()
        self._starting: dict[asyncio.Task[None], Language] = {}
        self._stopping: set[asyncio.Future[tuple[int, str]]] = set()
        self._arrival_times = deque[float](maxlen=MAX_UNASSIGNED_COUNT)
        self._expected_at: dict[str, float] = {}
        self._one_time_identities: dict[str, None] = {}
        """An ordered set, oldest first."""
        self._last_run_at: dict[str, float] = {}
        """For each identity that ran a TypeScript script within `IDLE_TIMEOUT_SECONDS`, oldest first."""
        self._python_used_at = -math.inf
        self._slowdown, self._last_started_at = 1.0, 0.0
        self.unassigned_process_bytes = 0
        self.is_open = False
        self._sweeper = AsyncExitStack()

    async def open(self, supervisor: TaskSupervisor) -> None:
        self._unassigned[SandboxProcess.language].append(process := await SandboxProcess.start(self._setup))
        self.unassigned_process_bytes, self.is_open = process.memory_bytes, True
        await self._sweeper.enter_async_context(supervisor.supervise_service("sandbox sweeper", self._run_sweep_loop))

    async def close(self) -> None:
        self.is_open = False
        tasks = list(self._starting)
        for task in tasks:
            task.cancel()
        for process in self._list_processes():
            self._stop_process(process)
            tasks += [process.compaction] if process.compaction else []
        await self._sweeper.aclose()
        await asyncio.gather(*tasks, *self._stopping, return_exceptions=True)

    @property
    def slowdown(self) -> float:
        """The last start-up's ratio of wall time to CPU time, or 1 if it is older than `SLOWDOWN_TTL_SECONDS`."""
        return self._slowdown if monotonic() - self._last_started_at < SLOWDOWN_TTL_SECONDS else 1.0

    def expect_identity(self, identity: str) -> None:
        has_process = self._idle.get((identity, SandboxProcess.language)) or self._is_running(identity)
        if not has_process and len(self._expected_at) < MAX_EXPECTED_COUNT:
            self._expected_at.setdefault(identity, monotonic())

    def _is_running(self, identity: str) -> bool:
        return any(process.identity == identity for process in self._acquired)

    def acquire_process(self, identity: str, language: Language, *, allow_unassigned: bool) -> SandboxProcess | None:
        process = self._pop_usable_process(self._idle.get((identity, language), []))
        if process is None and allow_unassigned:
            self._unassigned[language].sort(key=lambda process: (not process.compaction, process.compacted_bytes))
            process = self._pop_usable_process(self._unassigned[language])
            if process and not process.is_reusable:
                self._python_used_at = monotonic()
            elif process and self._expected_at.pop(identity, None) is None and not self._is_running(identity):
                self._arrival_times.append(monotonic())
        if process:
            process.identity, process.state_changed_at = identity, monotonic()
            self._acquired.add(process)
        return process

    def release_process(self, process: SandboxProcess) -> None:
        if not process.is_reusable:
            asyncio.get_running_loop().call_later(REPLACE_AFTER_SECONDS, self._replace_process, process)
            return
        self._acquired.remove(process)
        now = monotonic()
        if now - process.state_changed_at > MEASURE_AFTER_SECONDS:
            process.measure_memory()
        if _is_reusable(process):
            process.state_changed_at = now
            self._idle.setdefault((process.identity, process.language), []).append(process)
            self._record_run(process.identity, now)
        else:
            self._stop_process(process)

    def _record_run(self, identity: str, now: float) -> None:
        """Stop the idle process of the oldest one-time identity if there are too many. Its next run gets a new one."""
        if self._last_run_at.pop(identity, None) is None:
            self._one_time_identities[identity] = None
        else:
            self._one_time_identities.pop(identity, None)
        self._last_run_at[identity] = now
        if len(self._one_time_identities) > MAX_ONE_TIME_IDENTITIES:
            del self._one_time_identities[oldest := next(iter(self._one_time_identities))]
            for process in self._idle.pop((oldest, SandboxProcess.language), []):
                self._stop_process(process)

    def _replace_process(self, process: SandboxProcess) -> None:
        self._acquired.remove(process)
        if self.is_open:
            self._stop_process(process)
            self._on_change()

    def start_processes(self, requested_counts: Counter[Language]) -> None:
        for language in sorted(PROCESS_CLASSES, key=lambda language: -requested_counts[language]):
            self._start_language_processes(language, requested_counts[language])

    def _get_reserve_count(self, language: Language) -> int:
        if language == PythonProcess.language:
            return PYTHON_UNASSIGNED_COUNT if monotonic() - self._python_used_at < IDLE_TIMEOUT_SECONDS else 0
        window_start = monotonic() - ARRIVAL_WINDOW_SECONDS
        arrival_count = sum(arrival > window_start for arrival in self._arrival_times)
        return max(MIN_UNASSIGNED_COUNT, arrival_count + len(self._expected_at))

    def _start_language_processes(self, language: Language, requested_count: int) -> None:
        """Start `requested_count` processes, evicting idle ones if needed, and reserve processes within the budget."""
        while self.is_open and (starting_count := [*self._starting.values()].count(language)) < MAX_CONCURRENT_STARTS:
            unassigned_count = len(self._unassigned[language]) + starting_count
            if unassigned_count < requested_count:
                self._evict_idle_processes(self.unassigned_process_bytes)
            elif (
                unassigned_count >= requested_count + self._get_reserve_count(language)
                or self._get_total_memory() + self.unassigned_process_bytes > self._memory_budget
            ):
                return
            task = asyncio.create_task(self._start_process(language))
            self._starting[task] = language
            task.add_done_callback(self._handle_start_done)

    async def _start_process(self, language: Language) -> None:
        try:
            if language == PythonProcess.language:
                process: SandboxProcess = await PythonProcess.fork(self._fork_server, self._setup)
            else:
                process = await SandboxProcess.start(self._setup)
                self._slowdown, self._last_started_at = min(max(process.slowdown, 1), MAX_SLOWDOWN), monotonic()
            self._unassigned[language].append(process)
        except (StartupError, OSError) as error:
            logger.error("%s", error)
            self._on_start_failure(language, str(error))
            await asyncio.sleep(START_RETRY_DELAY_SECONDS)

    def _handle_start_done(self, task: asyncio.Task[None]) -> None:
        del self._starting[task]
        self._on_change()

    def _pop_usable_process(self, processes: list[SandboxProcess]) -> SandboxProcess | None:
        while processes:
            if (process := processes.pop()).is_usable:
                return process
            self._stop_process(process)
        return None

    async def _run_sweep_loop(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_INTERVAL_SECONDS)
            self._sweep_processes()
            self._on_change()

    def _sweep_processes(self) -> None:
        now = monotonic()
        for process in self._acquired:
            process.measure_memory()
        for key, idle in list(self._idle.items()):
            for process in list(idle):
                if now - process.state_changed_at < 2 * SWEEP_INTERVAL_SECONDS:
                    process.measure_memory()
                is_surplus = process.memory_bytes > LARGE_PROCESS_BYTES or process is not idle[-1]
                idle_timeout = SURPLUS_IDLE_SECONDS if is_surplus else IDLE_TIMEOUT_SECONDS
                if now - process.state_changed_at > idle_timeout or not _is_reusable(process):
                    idle.remove(process)
                    self._stop_process(process)
            if not idle:
                del self._idle[key]
        for language, unassigned in self._unassigned.items():
            while (
                len(unassigned) > self._get_reserve_count(language)
                and now - unassigned[0].state_changed_at > SURPLUS_IDLE_SECONDS
            ):
                self._stop_process(unassigned.pop(0))
        self._evict_idle_processes(0)
        _delete_expired(self._expected_at, now - ARRIVAL_WINDOW_SECONDS)
        _delete_expired(self._last_run_at, now - IDLE_TIMEOUT_SECONDS)
        self._compact_next_process(now)

    def _compact_next_process(self, now: float) -> None:
        """Compact one process at a time, and none while a process starts, since a run may be waiting for that."""
        unassigned, idle = self._unassigned[SandboxProcess.language], list(chain(*self._idle.values()))
        if self._starting or any(process.compaction for process in (*unassigned, *idle)):
            return
        new_processes = [process for process in unassigned if self._preloads_zod and not process.compacted_bytes]
        grown_processes = [
            process
            for process in idle
            if process.memory_bytes > process.compacted_bytes + COMPACT_GROWTH_BYTES
            and now - process.state_changed_at > COMPACT_AFTER_SECONDS
        ]
        if processes := new_processes or grown_processes:
            processes[0].start_compaction(loads_zod=bool(new_processes))

    def _evict_idle_processes(self, required_bytes: int) -> None:
        """Stop the least recently used idle processes until `required_bytes` of the budget are free."""
        excess_bytes = self._get_total_memory() + required_bytes - self._memory_budget
        for process in sorted(chain.from_iterable(self._idle.values()), key=lambda process: process.state_changed_at):
            if excess_bytes <= 0:
                return
            excess_bytes -= process.memory_bytes
            self._idle[process.identity, process.language].remove(process)
            self._stop_process(process)

    def _list_processes(self) -> list[SandboxProcess]:
        return [*chain(*self._unassigned.values(), self._acquired, *self._idle.values())]

    def _get_total_memory(self) -> int:
        return (
            sum(process.memory_bytes for process in self._list_processes())
            + len(self._starting) * self.unassigned_process_bytes
        )

    def _stop_process(self, process: SandboxProcess) -> None:
        stopping = process.stop()
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)


def _is_reusable(process: SandboxProcess) -> bool:
    return process.is_usable and process.memory_bytes < MAX_REUSABLE_BYTES


def _delete_expired(timestamps: dict[str, float], cutoff: float) -> None:
    """Delete the entries before `cutoff`. `timestamps` must be in ascending order."""
    for key in list(takewhile(lambda key: timestamps[key] < cutoff, timestamps)):
        del timestamps[key]
