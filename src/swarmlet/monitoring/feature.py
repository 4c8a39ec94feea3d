import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CollectorRegistry

from swarmlet.core import audit
from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.monitoring import activity, jobs, metrics, operations
from swarmlet.monitoring.observer import MetricsObserver


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    services.settled_periods = activity.PeriodCache()
    services.call_metrics = call_metrics = CollectorRegistry()
    if not services.settings.otlp_url:
        services.observer = MetricsObserver(call_metrics)
        yield
        return
    from swarmlet.monitoring.tracing import TracingObserver

    services.observer = observer = TracingObserver(call_metrics)
    provider = observer.start_exporter(services.settings.otlp_url)
    try:
        yield
    finally:
        await asyncio.to_thread(provider.shutdown)


monitoring = Feature(
    operations=[activity.get_activity, metrics.get_metrics, operations.check_readiness, operations.list_audit_trail],
    outbox_handlers=[jobs.log_run_failure],
    event_listeners=[jobs.enqueue_run_failure],
    periodic_jobs=[audit.delete_expired_audit_entries],
    lifespan=_run_lifespan,
)
