import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.extensions import config_secrets, dispatcher, events, jobs
from swarmlet.extensions.dispatcher import EventDispatcher
from swarmlet.extensions.operations import backtest, lifecycle, queries, validation
from swarmlet.extensions.registry import ExtensionRegistry
from swarmlet.extensions.run_log import RunLog
from swarmlet.storage.errors import DatabaseUnavailableError


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    services.extension_registry = registry = ExtensionRegistry(services)
    services.extension_run_log = run_log = RunLog(services)
    services.hooks = EventDispatcher(services)
    services.extension_validation_lock = asyncio.Lock()
    async with (
        aclosing(registry),
        services.supervisor.supervise_service("extension reload", registry.reloader.run_reload_loop),
        services.supervisor.supervise_service("extension run log", run_log.run_flush_loop),
    ):
        await registry.reloader.refresh()
        yield
    with suppress(DatabaseUnavailableError):
        await run_log.flush()


extensions = Feature(
    operations=[
        lifecycle.install_extension,
        validation.validate_extension,
        lifecycle.update_extension,
        lifecycle.enable_extension,
        lifecycle.disable_extension,
        lifecycle.activate_extension_version,
        lifecycle.delete_extension,
        queries.list_extensions,
        queries.get_extension_types,
        queries.get_extension,
        queries.list_extension_versions,
        queries.list_extension_runs,
        queries.list_task_hooks,
        queries.get_extension_config_schema,
        backtest.backtest_extension,
    ],
    outbox_handlers=[dispatcher.deliver_event, jobs.notify_lead_of_failure],
    events=[events.TOOL_CALL, events.TOOL_CALL_ENDED, events.EXTENSION_FAILED],
    event_listeners=[dispatcher.enqueue_post_event],
    contributions=[config_secrets.list_config_secrets],
    lifespan=_run_lifespan,
)
