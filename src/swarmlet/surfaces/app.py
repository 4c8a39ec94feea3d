"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from starlette.types import ASGIApp, Receive, Scope, Send

from swarmlet.core.errors import NotFoundError, SwarmError, convert_database_error
from swarmlet.core.large_requests import run_in_thread
from swarmlet.core.services import Services
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.surfaces.http.bundles import handle_bundle_request
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.surfaces.http.mcp import McpEndpoint
from swarmlet.surfaces.http.mcp_tools import handle_bridge_request
from swarmlet.surfaces.http.openapi import build_openapi_document
from swarmlet.surfaces.http.rest import build_rest_routes
from swarmlet.surfaces.http.router import Handler, Router


@asynccontextmanager
async def create_app(services: Services) -> AsyncIterator[ASGIApp]:
    registry = services.registry
    mcp = McpEndpoint(registry)
    get_health = cache(lambda: {"status": "ok", "version": version("swarmlet")})
    get_openapi_document = cache(partial(build_openapi_document, registry))

    async def send_openapi_document(http: HttpContext, _: dict[str, str]) -> None:
        await http.send_json(200, await run_in_thread(get_openapi_document))

    routes: dict[str, Handler] = {
        "GET /health": lambda http, _: http.send_json(200, get_health()),
        "GET /openapi.json": send_openapi_document,
        "POST /mcp": mcp.handle_request,
        "POST /api/mcp-bridge": handle_bridge_request,
        "GET /api/repos/{id}/bundle": handle_bundle_request,
        **build_rest_routes(registry),
    }
    # Uptime monitors probe with HEAD. Other GET routes reject it, since `GET /api/poll` claims a task.
    router = Router(routes | {f"HEAD {path}": routes[f"GET {path}"] for path in ("/health", "/ready")})

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        http = HttpContext(services, scope, receive, send)
        try:
            handler, path_params = _find_handler(router, scope)
            await handler(http, path_params)
        except SwarmError as error:
            await http.send_error(error)
        except DatabaseUnavailableError as error:
            await http.send_error(convert_database_error(error))

    async with services.supervisor.supervise_service("MCP server", mcp.run_protocol_server):
        yield handle_request


def _find_handler(router: Router[Handler], scope: Scope) -> tuple[Handler, dict[str, str]]:
    try:
        return router.match_route(scope["method"], scope["raw_path"])
    except NotFoundError as not_found_error:
        if scope["path"].startswith(("/api/", "/mcp", "/.")):
            raise
        from swarmlet.surfaces.dashboard.app import handle_dashboard_request

        return partial(handle_dashboard_request, not_found_error), {}
