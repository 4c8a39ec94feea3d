from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.swarm.search import jobs
from swarmlet.swarm.search.embeddings import Embedder, EmbeddingModel
from swarmlet.swarm.search.service import Searcher


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    async with aclosing(EmbeddingModel(services.settings)) as model:
        embedder = Embedder(services.database, model)
        services.searcher = Searcher(services.database, embedder)
        async with services.supervisor.supervise_service("embeddings", embedder.run_embedding_loop):
            yield


search = Feature(periodic_jobs=[jobs.delete_expired_tombstones], lifespan=_run_lifespan)
