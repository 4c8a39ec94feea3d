"""Assigns processes to runs, fairly by identity and within the memory budget."""

import asyncio
import os
from collections import Counter, deque
from dataclasses import dataclass
from time import monotonic

from swarmlet.sandbox.models import Language
from swarmlet.sandbox.process import SandboxProcess
from swarmlet.sandbox.process_pool import PROCESS_CLASSES, ProcessPool
from swarmlet.sandbox.python.fork_server import ForkServer
from swarmlet.supervisor import TaskSupervisor

RESERVED_SHARE = 0.15
"""The fraction of the memory budget that is reserved for identities with no active run."""

# Starting a process costs as much as a few hundred short runs. So an identity gets another process only if all of its
# processes are executing long runs, or one of its requests has waited `LONG_WAIT_SECONDS`. Short CPU-bound runs gain
# nothing from more processes than CPUs. On an overloaded host every run is slow and each start adds load, so both
# thresholds are multiplied by `ProcessPool.slowdown`.
CPU_COUNT = os.process_cpu_count() or 1
SHORT_RUN_SECONDS = 0.02
LONG_WAIT_SECONDS = 0.05
OVERLOAD_SLOWDOWN = 3.0
"""At or above this slowdown, even I/O-bound runs gain nothing from more processes than CPUs."""
GROUP_COMMIT_PROCESS_COUNT = 2
"""A longer queue of short runs gets this many processes, so that their results share a commit."""
RECHECK_INTERVAL_SECONDS = 0.005
"""All queues are scanned at this interval, so that enqueueing or releasing need not scan them repeatedly."""
QUEUE_TIMEOUT_SECONDS = 60.0

SHUTDOWN_REASON = "the server is shutting down."


class NoProcessError(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The script was not started: {reason}")


@dataclass(eq=False, slots=True)
class ProcessRequest:
    identity: str
    language: Language
    parent: int | None
    queued_at: float
    future: asyncio.Future[SandboxProcess]

    @property
    def queue_key(self) -> tuple[str, Language, int | None]:
        return self.identity, self.language, self.parent

    def reject_request(self, reason: str) -> None:
        if not self.future.done():
            self.future.set_exception(NoProcessError(reason))


class Scheduler:
    def __init__(self, setup: bytes, memory_budget: int, fork_server: ForkServer, preloads_zod: bool) -> None:
        self._memory_budget = memory_budget
        self._loop = asyncio.get_running_loop()
        self._pool = ProcessPool(
            setup,
            memory_budget,
            fork_server,
            preloads_zod=preloads_zod,
            on_change=self._dispatch_requests,
            on_start_failure=self._handle_start_failure,
        )
        self._running: dict[SandboxProcess, int | None] = {}
        """The parent id of each acquired process's run."""
        self._queues: dict[tuple[str, Language, int | None], deque[ProcessRequest]] = {}
        """By identity, language and parent, the most recently served last."""
        self._is_recheck_pending = False

    async def open(self, supervisor: TaskSupervisor) -> None:
        await self._pool.open(supervisor)

    async def close(self) -> None:
        self._reject_queued_requests(SHUTDOWN_REASON)
        await self._pool.close()

    def expect_identity(self, identity: str) -> None:
        self._pool.expect_identity(identity)
        self._dispatch_requests()

    async def acquire_process(self, identity: str, language: Language, parent: object | None) -> SandboxProcess:
        if not self._pool.is_open:
            raise NoProcessError(SHUTDOWN_REASON)
        parent_id = None if parent is None else id(parent)
        skips_queue = not self._queues and self._is_always_admitted(parent_id)
        is_single_use = not PROCESS_CLASSES[language].is_reusable
        if skips_queue and (process := self._pool.acquire_process(identity, language, allow_unassigned=is_single_use)):
            self._running[process] = parent_id
            return process
        request = ProcessRequest(identity, language, parent_id, monotonic(), self._loop.create_future())
        queue = self._queues.setdefault(request.queue_key, deque())
        queue.append(request)
        if len(queue) == 1:
            self._dispatch_requests()
        try:
            return await request.future
        except asyncio.CancelledError:
            if not request.future.cancelled() and not request.future.exception():
                self.release_process(request.future.result())
            raise

    def _is_always_admitted(self, parent: int | None) -> bool:
        """One run may always exceed the budget, and so may one child per parent, which prevents deadlock."""
        return not self._running or (parent is not None and parent not in self._running.values())

    def release_process(self, process: SandboxProcess) -> None:
        del self._running[process]
        self._pool.release_process(process)
        if self._queues:
            self._grant_next_request()

    def _dispatch_requests(self) -> None:
        """Grant all grantable requests, and start processes for those that lack only a process."""
        while (start_counts := self._grant_next_request()) is None:
            pass
        self._pool.start_processes(start_counts)
        if self._queues and not self._is_recheck_pending:
            self._is_recheck_pending = True
            self._loop.call_later(RECHECK_INTERVAL_SECONDS, self._recheck_queues)

    def _recheck_queues(self) -> None:
        self._is_recheck_pending = False
        self._dispatch_requests()

    def _grant_next_request(self) -> Counter[Language] | None:
        """Grant one request and return None. If none can be granted, return the number of processes to start."""
        now = monotonic()
        if not (queues := self._prune_queues(now)):
            return Counter()
        run_counts = Counter(process.identity for process in self._running)
        parents = {*self._running.values(), None}
        slowdown = self._pool.slowdown
        short_run_identities = {
            process.identity
            for process in self._running
            if now - process.state_changed_at < SHORT_RUN_SECONDS * slowdown
        }
        used_bytes = sum(process.memory_bytes for process in self._running)
        start_counts: Counter[Language] = Counter()
        for queue in sorted(queues, key=lambda queue: (queue[0].parent in parents, run_counts[queue[0].identity])):
            request = queue[0]
            run_count = run_counts[request.identity]
            budget = self._memory_budget * (1 - RESERVED_SHARE) if run_count else self._memory_budget
            capacity = int((budget - used_bytes) // self._pool.unassigned_process_bytes) - start_counts.total()
            if self._is_always_admitted(request.parent) and (self._running or not start_counts):
                capacity = max(capacity, 1)
            if capacity < 1:
                continue
            is_overdue = now - request.queued_at > LONG_WAIT_SECONDS * slowdown
            needs_process = (
                not PROCESS_CLASSES[request.language].is_reusable or request.identity not in short_run_identities
            )
            needs_process = needs_process or (is_overdue and self._benefits_from_more_processes(request.identity))
            may_grow = needs_process or len(queue) > GROUP_COMMIT_PROCESS_COUNT > run_count
            if process := self._pool.acquire_process(request.identity, request.language, allow_unassigned=may_grow):
                self._running[process] = queue.popleft().parent
                request.future.set_result(process)
                self._queues[request.queue_key] = self._queues.pop(request.queue_key)
                return None
            if may_grow:
                target_count = len(queue) if needs_process else GROUP_COMMIT_PROCESS_COUNT - run_count
                start_counts[request.language] += min(len(queue), capacity, target_count)
        return start_counts

    def _benefits_from_more_processes(self, identity: str) -> bool:
        processes = [process for process in self._running if process.identity == identity]
        return len(processes) < CPU_COUNT or (
            self._pool.slowdown < OVERLOAD_SLOWDOWN and any(process.has_waited for process in processes)
        )

    def _prune_queues(self, now: float) -> list[deque[ProcessRequest]]:
        """Drop cancelled and expired requests from the head of each queue, and return the non-empty queues."""
        for key, queue in list(self._queues.items()):
            while queue and (queue[0].future.done() or now - queue[0].queued_at > QUEUE_TIMEOUT_SECONDS):
                queue.popleft().reject_request(
                    f"no sandbox process was available in {QUEUE_TIMEOUT_SECONDS:g} s. Try again later."
                )
            if not queue:
                del self._queues[key]
        return list(self._queues.values())

    def _handle_start_failure(self, language: Language, reason: str) -> None:
        # While a run of `language` is active, its process or memory may still become available to queued requests.
        if not any(process.language == language for process in self._running):
            self._reject_queued_requests(reason, language)

    def _reject_queued_requests(self, reason: str, language: Language | None = None) -> None:
        for key in [key for key in self._queues if language in (None, key[1])]:
            for request in self._queues.pop(key):
                request.reject_request(reason)
