from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from swarmlet.connections import agent_fs
from swarmlet.connections.clients import declarations
from swarmlet.connections.clients.catalogs import CatalogService
from swarmlet.connections.clients.mcp_session_pool import McpSessionPool
from swarmlet.connections.credentials.service import is_key_bound, list_bound_values
from swarmlet.connections.egress.service import Egress
from swarmlet.connections.oauth.jobs import delete_expired_oauth_requests
from swarmlet.connections.oauth.repository import list_client_secrets, list_token_secrets
from swarmlet.connections.oauth.service import TokenManager
from swarmlet.connections.operations import bindings, clients, fetch, oauth
from swarmlet.connections.operations import connections as connection_operations
from swarmlet.core.features import Feature
from swarmlet.core.services import Services


@asynccontextmanager
async def _run_lifespan(services: Services) -> AsyncIterator[None]:
    services.egress = egress = Egress(services.settings, services.own_url)
    services.oauth_tokens = TokenManager(services)
    services.connection_catalogs = CatalogService(services.database)
    services.mcp_sessions = McpSessionPool(services)
    async with (
        aclosing(egress),
        aclosing(services.oauth_tokens),
        aclosing(services.connection_catalogs),
        aclosing(services.mcp_sessions),
    ):
        yield


connections = Feature(
    operations=[
        fetch.fetch_url,
        fetch.fetch_with_retries,
        fetch.abort_fetch,
        bindings.list_bindings,
        oauth.list_oauth_apps,
        bindings.manage_bindings,
        oauth.finish_authorization,
        oauth.delete_oauth_app,
        connection_operations.list_connections,
        connection_operations.manage_connections,
        connection_operations.get_connection,
        connection_operations.refresh_connection,
        connection_operations.disable_connection,
        connection_operations.call_connection_tool,
        clients.list_clients,
        clients.call_api,
        clients.call_graphql,
        clients.call_tool,
    ],
    periodic_jobs=[delete_expired_oauth_requests],
    contributions=[
        is_key_bound,
        list_bound_values,
        list_client_secrets,
        list_token_secrets,
        agent_fs.find_agent_fs_drive,
        declarations.connection_types,
    ],
    lifespan=_run_lifespan,
)
