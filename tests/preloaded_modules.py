"""Preloaded by the fork server: the modules that a server imports, and the caches that it fills on first use."""

import gc
from importlib import import_module

from coverage import Coverage

MODULE_NAMES = (
    "dbos",
    "markdown_it",
    "rich.table",
    "slack_sdk.web.async_client",
    "sqlalchemy.dialects.postgresql",
    "swarmlet.client.client",
    "swarmlet.connections.clients.mcp_session",
    "swarmlet.connections.egress.client",
    "swarmlet.storage.postgres",
    "swarmlet.surfaces.cli.server_runner",
    "swarmlet.surfaces.dashboard.app",
    "swarmlet.surfaces.http.mcp_server",
    "swarmlet.swarm.search.index",
    "swarmlet.worker.main_loop",
    "yaml",
)


def fill_caches():
    from swarmlet.core.schemas import get_json_schema
    from swarmlet.server import registry
    from swarmlet.surfaces.dashboard.renderer import _ENVIRONMENT

    # This also builds each model's validator, which Pydantic defers.
    for operation in registry.operations:
        get_json_schema(operation.arguments)
        get_json_schema(operation.result, "serialization")
    for template_name in _ENVIRONMENT.list_templates():
        _ENVIRONMENT.get_template(template_name)


gc.disable()
for name in MODULE_NAMES:
    import_module(name)
fill_caches()
if measurement := Coverage.current():
    measurement.save()  # Otherwise each fork would save these lines again.
gc.freeze()
gc.enable()
