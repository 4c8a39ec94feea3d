from contextlib import asynccontextmanager

from swarmlet.core.outbox import run_outbox_worker
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings


@asynccontextmanager
async def run_outbox(database, *handlers):
    """Runs the lease and the outbox worker of one server."""
    services = Services(database, Settings(), "")
    async with (
        services.supervisor.supervise_service("lease", services.lease.run_renewal_loop),
        services.supervisor.supervise_service("outbox", lambda: run_outbox_worker(handlers, services)),
    ):
        yield
