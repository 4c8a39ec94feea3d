from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmlet.core.features import Feature
from swarmlet.core.keys import load_operator_key
from swarmlet.core.services import Services
from swarmlet.swarm.agents import authentication, jobs, operations, service, tables
from swarmlet.swarm.agents.authentication import Authenticator


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    key = load_operator_key(services.settings)
    services.authenticator = Authenticator(services.database, key)
    services.sign_ins = authentication.DashboardSessions(services.database, key)
    services.activity_recorder = service.ActivityRecorder()
    yield


agents = Feature(
    operations=[
        operations.register_agent,
        operations.join_swarm,
        operations.rotate_agent_token,
        operations.revoke_agent_token,
        operations.list_agent_tokens,
        operations.get_own_agent,
        operations.list_agents,
        operations.record_ping,
        operations.record_disconnect,
    ],
    periodic_jobs=[jobs.delete_expired_sign_ins],
    contributions=[tables.agents_view],
    lifespan=_run_lifespan,
)
