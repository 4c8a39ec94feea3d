"""Reports a session's usage while it runs, so that the server can stop it at a cost limit."""

import time

from swarmlet.worker.api_client import ApiClient
from swarmlet.worker.harnesses.base import Harness, Usage


class UsageReporter:
    def __init__(self, api: ApiClient, session_id: str, task_id: str) -> None:
        self._api, self._session_id, self._task_id = api, session_id, task_id
        self._started_at = time.monotonic()
        self._reported_usage = Usage()

    async def report_change(self, harness: Harness) -> None:
        await harness.refresh_usage()
        if harness.usage != self._reported_usage:
            await self.send_report(harness)

    async def send_report(self, harness: Harness, *, is_running: bool = True, is_error: bool = False) -> bool:
        """Send the session's totals. Return whether a cost limit applies to the task."""
        usage, harness.activity.unreported_tool_call_count = harness.usage, 0
        response = await self._api.try_call(
            "update_cost",
            sessionId=self._session_id,
            taskId=self._task_id,
            model=harness.model,
            totalCostUsd=usage.cost_usd,
            inputTokens=usage.input_tokens,
            outputTokens=usage.output_tokens,
            cacheReadTokens=usage.cache_read_tokens,
            cacheWriteTokens=usage.cache_write_tokens,
            durationMs=round((time.monotonic() - self._started_at) * 1000),
            isRunning=is_running,
            isError=is_error,
        )
        self._reported_usage = usage
        return bool(response.get("hasCostLimit"))
