from typing import Any

from swarmlet.core.errors import ConflictError
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.mcp_client_config import CORE_TOOLS_PATH, build_setup_commands
from swarmlet.swarm.agents.operations import register_agent, revoke_agent_token, rotate_agent_token

routes = Routes()
routes.register_action("POST /agents/{id}/revoke", revoke_agent_token, "The token no longer works.")


@routes.register_view("GET /agents")
async def show_agents(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page("agents.html")


@routes.register_view("POST /agents")
async def add_agent(request: DashboardRequest) -> DashboardResponse:
    fields = request.get_form_fields("name", "role", "capabilities", "maxTasks", "isLead")
    if any(agent["name"] == fields.get("name", "").strip() for agent in (await request.list_agents()).values()):
        raise ConflictError(
            f"An agent named `{fields['name'].strip()}` already exists. Choose another name, or rotate its token."
        )
    return _render_token_dialog(request, await request.call_operation(register_agent, **fields))


@routes.register_view("POST /agents/{id}/rotate")
async def rotate_token(request: DashboardRequest) -> DashboardResponse:
    return _render_token_dialog(request, await request.call_operation(rotate_agent_token, id=request.path_params["id"]))


def _render_token_dialog(request: DashboardRequest, agent: dict[str, Any]) -> DashboardResponse:
    lines = build_setup_commands(request.services.public_url + CORE_TOOLS_PATH, agent["token"])
    return request.render_dialog("token.html", agent=agent, lines=lines)
