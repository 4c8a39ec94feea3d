from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.swarm.skills import operations, repository, tables


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    documents = repository.load_builtin_skills()
    await services.database.write(lambda tx: repository.sync_builtin_skills(tx, documents))
    yield


skills = Feature(
    operations=[
        operations.get_skill,
        operations.list_skills,
        operations.search_skills,
        operations.create_skill,
        operations.update_skill,
        operations.delete_skill,
        operations.install_skill,
        operations.uninstall_skill,
        operations.publish_skill,
    ],
    contributions=[tables.skills_view, tables.installations_view, tables.files_view, tables.skills_storage],
    lifespan=_run_lifespan,
)
