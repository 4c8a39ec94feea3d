"""The pages that agents have published."""

from swarmlet.core.json_codec import parse_json
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.pages.models import CONTENT_HEADERS
from swarmlet.swarm.pages.operations.management import (
    delete_page,
    get_page,
    get_page_version,
    list_page_versions,
    list_pages,
)

routes = Routes()


@routes.register_view("GET /pages")
async def show_pages(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(list_pages, **request.get_query_fields("q"), **request.pagination)
    return await request.render_page("pages.html", **result)


@routes.register_view("GET /pages/{id}")
async def show_page(request: DashboardRequest) -> DashboardResponse:
    page = await request.call_operation(get_page, **request.path_params)
    versions = (await request.call_operation(list_page_versions, id=page["id"]))["versions"]
    version = request.get_query_integer("version", page["version"])
    selected = await request.call_operation(get_page_version, id=page["id"], version=version)
    json_value = parse_json(selected["body"].encode()) if selected["contentType"] == "application/json" else None
    # Static, because a live update would reload the frame and reset its scripts.
    return await request.render_page(
        "page.html", page=page, versions=versions, selected=selected, json_value=json_value, is_static=True
    )


@routes.register_view("GET /pages/{id}/versions/{version}")
async def serve_page_content(request: DashboardRequest) -> DashboardResponse:
    version = await request.call_operation(get_page_version, **request.path_params)
    headers = {"content-type": f"{version['contentType']}; charset=utf-8", "cross-origin-opener-policy": "unsafe-none"}
    return DashboardResponse(version["body"], headers=headers | CONTENT_HEADERS)


@routes.register_view("POST /pages/{id}/delete")
async def delete_published_page(request: DashboardRequest) -> DashboardResponse:
    await request.call_operation(delete_page, **request.path_params)
    return request.redirect_to("/pages")
