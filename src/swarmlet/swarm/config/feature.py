from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.swarm.config import operations, repository, tables
from swarmlet.swarm.config.service import classify_existing_rows


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    await classify_existing_rows(services)
    yield


config = Feature(
    operations=[
        operations.get_environment,
        operations.get_config,
        operations.list_config,
        operations.read_config_in_script,
        operations.set_config,
        operations.delete_config,
    ],
    contributions=[
        repository.list_retired_secrets,
        repository.list_config_secrets,
        tables.config_view,
        tables.config_storage,
    ],
    lifespan=_run_lifespan,
)
