"""Connections, OAuth apps and credential bindings."""

from swarmlet.connections.oauth.presets import PRESETS
from swarmlet.connections.operations.bindings import list_bindings, manage_bindings
from swarmlet.connections.operations.connections import list_connections, manage_connections
from swarmlet.connections.operations.oauth import delete_oauth_app, list_oauth_apps
from swarmlet.core.errors import ConflictError, InvalidError
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.config.operations import list_config

_SETTINGS = "POST /settings"

routes = Routes()
routes.register_action(
    f"{_SETTINGS}/connections/{{id}}/{{action}}", manage_connections, "The connection is up to date."
)
routes.register_action(
    f"{_SETTINGS}/bindings/{{id}}/delete", manage_bindings, "The binding is deleted.", action="delete"
)
routes.register_action(f"{_SETTINGS}/oauth/{{provider}}/delete", delete_oauth_app, "The app is deleted.")


@routes.register_view("GET /settings/connections")
async def show_connections(request: DashboardRequest) -> DashboardResponse:
    oauth = await request.call_operation(list_oauth_apps)
    rows_by_section = {
        "connections": (await request.call_operation(list_connections))["connections"],
        "apps": oauth["apps"],
        "bindings": (await request.call_operation(list_bindings))["bindings"],
    }
    # The three sections are paginated as one list.
    rows = [(kind, row) for kind, section_rows in rows_by_section.items() for row in section_rows]
    return await request.render_page(
        "connections.html",
        page_rows={name: [row for kind, row in request.paginate(rows) if kind == name] for name in rows_by_section},
        empty_sections=[
            name for name, section_rows in rows_by_section.items() if not section_rows and not request.offset
        ],
        total=len(rows),
        redirect_uri=oauth["redirectUri"],
        presets=list(PRESETS),
        keys={entry["key"] for entry in (await request.call_operation(list_config))["configs"]},
    )


@routes.register_view(f"{_SETTINGS}/oauth")
async def save_app(request: DashboardRequest) -> DashboardResponse:
    fields = dict(request.form)
    allows_replace, name = fields.pop("replace", None), fields.get("provider") or fields.get("presetId")
    _validate_app_form(fields)
    if not allows_replace and any(
        app["provider"] == name for app in (await request.call_operation(list_oauth_apps))["apps"]
    ):
        raise ConflictError(f"An app named `{name}` exists. Choose another name, or select “Replace”.")
    await request.call_operation(manage_bindings, **fields | {"action": "oauth-app-upsert"})
    return request.render_toast("The app is saved.")


def _validate_app_form(fields: dict[str, str]) -> None:
    """Reject what the operation would, with the labels of the form in place of its parameter names."""
    is_discovered = "resource" in fields and fields.keys().isdisjoint({"presetId", "tokenUrl"})
    has_urls = is_discovered or fields.keys() >= {"authorizeUrl", "tokenUrl"}
    if not ("presetId" in fields or ("provider" in fields and has_urls)):
        raise InvalidError("Choose a provider, or fill in Name and either MCP server URL or both of the other URLs.")
    if "clientId" not in fields and not is_discovered:
        raise InvalidError("Fill in “Client id”.")
    if "clientId" in fields and ("clientSecret" in fields) == ("tokenAuthStyle" in fields):
        raise InvalidError("Either fill in “Client secret” or select “Public client”.")


@routes.register_view(f"{_SETTINGS}/oauth/{{provider}}/accounts")
async def add_account(request: DashboardRequest) -> DashboardResponse:
    label = request.form.get("label", "").strip()
    existing = await request.call_operation(manage_bindings, action="oauth-authorizations-list", **request.path_params)
    if any(authorization["label"] == label for authorization in existing["authorizations"]):
        raise ConflictError(f"An account has the label `{label}`. Choose another, or use its Reconnect button.")
    return await _begin_consent(request, label)


@routes.register_view(f"{_SETTINGS}/oauth/{{provider}}/connect")
async def reconnect_account(request: DashboardRequest) -> DashboardResponse:
    return await _begin_consent(request, request.query.get("label"))


async def _begin_consent(request: DashboardRequest, label: str | None) -> DashboardResponse:
    consent = await request.call_operation(
        manage_bindings, action="oauth-authorize-url", **request.path_params, label=label
    )
    return request.render_dialog("consent.html", consent=consent)


@routes.register_view(f"{_SETTINGS}/authorizations/{{id}}/revoke")
async def revoke_authorization(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(manage_bindings, action="oauth-revoke", **request.path_params)
    return request.render_toast("The authorization is revoked.", warning=result.get("warning"))
