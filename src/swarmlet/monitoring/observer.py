"""Records metrics and a log line for each call."""

import logging
from collections.abc import Awaitable
from functools import cache
from time import perf_counter
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from swarmlet.core.context import CallContext
from swarmlet.core.hooks import Observer
from swarmlet.core.operations import Access, Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.monitoring.logs import current_call, get_call_ids

logger = logging.getLogger("swarmlet.calls")

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class MetricsObserver(Observer):
    def __init__(self, registry: CollectorRegistry) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        calls = Counter("swarmlet_calls", "Calls, by outcome.", ("operation", "via", "outcome"), registry=registry)
        durations = Histogram(
            "swarmlet_call_seconds", "Call duration in seconds.", ("operation",), registry=registry, buckets=_BUCKETS
        )
        ProcessCollector(registry=registry)
        # `labels` validates its arguments and takes a lock, which costs more than recording the value.
        self._get_counter, self._get_histogram = cache(calls.labels), cache(durations.labels)

    async def observe_call(
        self,
        operation: Operation,
        call: CallContext,
        raw_arguments: Any,
        pending_response: Awaitable[OperationResponse],
    ) -> OperationResponse:
        started_at, token = perf_counter(), current_call.set((operation, call, raw_arguments))
        try:
            response = await pending_response
        finally:
            current_call.reset(token)
        duration_seconds, outcome = perf_counter() - started_at, get_outcome_label(response)
        self._get_counter(operation.name, call.via, outcome).inc()
        self._get_histogram(operation.name).observe(duration_seconds)
        level = logging.INFO if operation.access is Access.WRITE or not response.success else logging.DEBUG
        if logger.isEnabledFor(level):
            result_fields = {"status": response.status, "durationMs": round(duration_seconds * 1000, 2)}
            log_fields = get_call_ids(operation, call, raw_arguments, response.body) | result_fields
            logger.log(level, "%s %s", operation.name, outcome, extra=log_fields)
        return response


def get_outcome_label(response: OperationResponse) -> str:
    if response.success or response.is_absent:
        return "ok"
    return "failed" if not response.error else "error" if response.status >= 500 else "refused"
