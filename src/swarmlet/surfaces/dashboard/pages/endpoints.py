"""A script's API tab."""

from swarmlet.core.errors import NotFoundError
from swarmlet.scripts.endpoints.operations.management import (
    create_endpoint,
    delete_endpoint,
    list_endpoints,
    rotate_endpoint_token,
    update_endpoint,
)
from swarmlet.surfaces.dashboard.pages.scripts import fetch_script
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse

_ENDPOINT_ROUTE = "POST /scripts/{scriptId}/api/{endpointId}"

routes = Routes()
routes.register_action(f"{_ENDPOINT_ROUTE}/enable", update_endpoint, "The endpoint is enabled.", enabled=True)
routes.register_action(f"{_ENDPOINT_ROUTE}/disable", update_endpoint, "The endpoint is disabled.", enabled=False)
routes.register_action(f"{_ENDPOINT_ROUTE}/delete", delete_endpoint, "The endpoint is deleted.")


@routes.register_view("GET /scripts/{id}/api")
async def show_endpoints(request: DashboardRequest) -> DashboardResponse:
    script = await fetch_script(request)
    result = await request.call_operation(list_endpoints, scriptId=script["id"])
    return await request.render_page("script_api.html", script=script, endpoints=result["apis"])


@routes.register_view("POST /scripts/{id}/api")
async def add_endpoint(request: DashboardRequest) -> DashboardResponse:
    fields = request.get_form_fields("label", "authMode", "agentId", "version", "rateLimitPerMinute")
    return request.render_dialog(
        "endpoint.html",
        endpoint=await request.call_operation(create_endpoint, scriptId=request.path_params["id"], **fields),
    )


@routes.register_view(f"{_ENDPOINT_ROUTE}/rotate")
async def rotate_token(request: DashboardRequest) -> DashboardResponse:
    return request.render_dialog(
        "endpoint.html", endpoint=await request.call_operation(rotate_endpoint_token, **request.path_params)
    )


@routes.register_view(f"{_ENDPOINT_ROUTE}/reveal")
async def reveal_token(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(list_endpoints, scriptId=request.path_params["scriptId"], includeSecrets=True)
    for endpoint in result["apis"]:
        if endpoint["id"] == request.path_params["endpointId"]:
            return request.render_dialog("endpoint.html", endpoint=endpoint)
    raise NotFoundError(f"The endpoint `{request.path_params['endpointId']}` does not exist.")
