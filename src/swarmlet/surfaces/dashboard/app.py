"""Routes dashboard requests. Assets and sign-in are public; every other route requires a session."""

import asyncio
import logging

from swarmlet.core.context import CallContext
from swarmlet.core.errors import NotFoundError, SwarmError, convert_database_error
from swarmlet.core.identity import OPERATOR
from swarmlet.core.long_poll import MAX_WAIT_MS, start_long_poll
from swarmlet.storage.database import ANY_WRITE_CHANNEL
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.surfaces.dashboard import authentication
from swarmlet.surfaces.dashboard.assets import build_asset_response
from swarmlet.surfaces.dashboard.pages import (
    agents,
    approvals,
    budgets,
    changes,
    config,
    connections,
    endpoints,
    extensions,
    notifications,
    overview,
    published_pages,
    runs,
    schedules,
    scripts,
    stores,
    tasks,
    workflows,
)
from swarmlet.surfaces.dashboard.request import DashboardRequest, View
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.surfaces.http.router import Router

logger = logging.getLogger(__name__)

_DEBOUNCE_SECONDS = 0.5


class _ChangeStream(DashboardResponse):
    """Server-sent events without a payload, one after each write.

    The stream ends within a minute. The browser then reconnects, which validates its session again.
    """

    async def send(self, http: HttpContext) -> None:
        call = CallContext(OPERATOR, "rest", http.services, wait_for_disconnect=http.wait_for_disconnect)
        with http.services.database.listen(ANY_WRITE_CHANNEL) as write_event:
            await self.send_headers(http, {"content-type": "text/event-stream", "x-accel-buffering": "no"})
            async with start_long_poll(call, write_event, MAX_WAIT_MS) as long_poll:
                while True:
                    event = b"retry: 500\ndata: changed\n\n"
                    await http.send({"type": "http.response.body", "body": event, "more_body": True})
                    await asyncio.sleep(_DEBOUNCE_SECONDS)
                    if not await long_poll.wait_for_event():
                        break
        await http.send({"type": "http.response.body", "body": b""})


async def _stream_changes(request: DashboardRequest) -> DashboardResponse:
    return _ChangeStream()


_SECTIONS = (
    *(overview, tasks, changes, approvals, agents, scripts, endpoints, runs, workflows, schedules),
    *(extensions, connections, budgets, notifications, config, stores, published_pages),
)


async def _serve_asset(request: DashboardRequest) -> DashboardResponse:
    return build_asset_response(
        request.path_params["name"], use_gzip="gzip" in (request.http.get_header(b"accept-encoding") or "")
    )


_PUBLIC_ROUTES: dict[str, View] = {
    "GET /assets/{name}": _serve_asset,
    "GET /sign-in": authentication.show_sign_in_page,
    "POST /sign-in": authentication.sign_in,
    "POST /sign-out": authentication.sign_out,
}
_AUTHENTICATED_ROUTES: dict[str, View] = {
    "GET /live": _stream_changes,
    **{route: view for section in _SECTIONS for route, view in section.routes.items()},
}
_ROUTER = Router(_PUBLIC_ROUTES | _AUTHENTICATED_ROUTES)


async def handle_dashboard_request(not_found_error: NotFoundError, http: HttpContext, _: dict[str, str]) -> None:
    """Handle a path that is not an API route. A client that does not accept HTML gets `not_found_error` as JSON."""
    request = DashboardRequest(http)
    try:
        response = await _route_request(request)
    except SwarmError as error:
        response = request.render_error(error)
    except DatabaseUnavailableError as error:
        response = request.render_error(convert_database_error(error))
    except Exception:
        logger.exception("Dashboard request for %s failed", http.scope["path"])
        response = request.render_error(
            SwarmError("An internal error occurred while rendering this page. See the server log.")
        )
    await (response.send(http) if response else http.send_error(not_found_error))


async def _route_request(request: DashboardRequest) -> DashboardResponse | None:
    try:
        view, request.path_params = _ROUTER.match_route(request.http.scope["method"], request.http.scope["raw_path"])
    except NotFoundError:
        if "text/html" in (request.http.get_header(b"accept") or ""):
            raise NotFoundError("There is no page at this URL.") from None
        return None
    if view not in _PUBLIC_ROUTES.values() and (redirect := await authentication.authenticate_request(request)):
        return redirect
    await request.parse_fields()
    return await view(request)
