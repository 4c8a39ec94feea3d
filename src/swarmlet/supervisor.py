"""Runs the server's background services. A service that raises is logged, restarted and reported by `/ready`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import monotonic

logger = logging.getLogger(__name__)

_FAILURE_REPORT_SECONDS = 120


class TaskSupervisor:
    def __init__(self) -> None:
        self._failure_times: dict[str, float] = {}

    @asynccontextmanager
    async def supervise_service(
        self, name: str, run_service: Callable[[], Awaitable[object]], *, restart_delay_seconds: float = 1
    ) -> AsyncIterator[None]:
        """Call `run_service` in a task, again after each exception, and cancel it when the block exits."""
        task = asyncio.create_task(self._run_with_restarts(name, run_service, restart_delay_seconds), name=name)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def list_failed_services(self) -> list[str]:
        """Return the names of the services that raised within the last `_FAILURE_REPORT_SECONDS`."""
        cutoff = monotonic() - _FAILURE_REPORT_SECONDS
        return sorted(name for name, failed_at in self._failure_times.items() if failed_at > cutoff)

    async def _run_with_restarts(
        self, name: str, run_service: Callable[[], Awaitable[object]], restart_delay_seconds: float
    ) -> None:
        while True:
            try:
                await run_service()
                return
            except Exception, asyncio.CancelledError:
                # Cleanup, such as releasing an advisory lock, can raise and replace `CancelledError`.
                if is_task_cancelling():
                    return
                logger.exception("The background service %s failed and will be restarted", name)
                self._failure_times[name] = monotonic()
            await asyncio.sleep(restart_delay_seconds)


def is_task_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
