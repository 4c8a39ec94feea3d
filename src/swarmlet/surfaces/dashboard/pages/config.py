from typing import Any

from swarmlet.core.errors import InvalidError, NotFoundError
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.config.operations import delete_config, list_config, set_config

_FLAG_LABELS = {
    "isSecret": "A secret, encrypted and masked",
    "exportToEnv": "In the workers' environment",
    "readableByScripts": "Every script may read the secret",
}

routes = Routes()
routes.register_action("POST /settings/config/{id}/delete", delete_config, "The value is deleted.")


@routes.register_view("GET /settings/config")
async def show_entries(request: DashboardRequest) -> DashboardResponse:
    search, entries = request.query.get("search", "").casefold(), (await request.call_operation(list_config))["configs"]
    matches = [entry for entry in entries if search in entry["key"].casefold()]
    return await request.render_page(
        "config.html", entries=request.paginate(matches), total=len(matches), flags=_FLAG_LABELS
    )


@routes.register_view("POST /settings/config")
async def set_value(request: DashboardRequest) -> DashboardResponse:
    fields = request.get_form_fields("key", "description", "scopeId", *_FLAG_LABELS)
    return await _save_entry(request, **fields, scope="agent" if "scopeId" in fields else "global")


@routes.register_view("GET /settings/config/{id}")
async def show_entry(request: DashboardRequest) -> DashboardResponse:
    entry = await _get_entry(request)
    return await request.render_page(
        "config_entry.html", entry=entry, current=_get_editable_values(entry), flags=_FLAG_LABELS
    )


@routes.register_view("POST /settings/config/{id}")
async def update_entry(request: DashboardRequest) -> DashboardResponse:
    entry = await _get_entry(request)
    return request.check_revision(_get_editable_values(entry)) or await _save_entry(
        request,
        **{name: entry[name] for name in ("key", "scope", "scopeId")},
        **{name: name in request.form for name in _FLAG_LABELS},
        description=request.form.get("description", ""),
    )


async def _get_entry(request: DashboardRequest) -> dict[str, Any]:
    entries: list[dict[str, Any]] = (await request.call_operation(list_config))["configs"]
    for entry in entries:
        if entry["id"] == request.path_params["id"]:
            return entry
    raise NotFoundError(f"No config row has the id `{request.path_params['id']}`.")


def _get_editable_values(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: entry.get(name) for name in ("description", *_FLAG_LABELS, "lastUpdatedAt")}


async def _save_entry(request: DashboardRequest, **arguments: Any) -> DashboardResponse:
    """Save `arguments` with the form's `value`, if it has one."""
    value = request.form.get("value")
    # Pasting adds whitespace that the field does not show. A value of several lines may need its final newline.
    if value and "\n" not in value.strip() and not (value := value.strip()):
        raise InvalidError("Value is blank.")
    stored = await request.call_operation(set_config, **arguments, value=value)
    return request.render_toast(
        "The value is saved." if value else "Saved. The value is unchanged.", warning=stored.get("warning")
    )
