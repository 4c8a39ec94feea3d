from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.scripts.builtin import seed


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    scripts = seed.load_builtin_scripts()
    await services.database.write(lambda tx: seed.seed_scripts(tx, scripts))
    yield


builtin_scripts = Feature(lifespan=_run_lifespan)
