"""The list of changes, and the review page of one change."""

import asyncio
from itertools import zip_longest
from typing import Any, get_args

from swarmlet.surfaces.dashboard.patches import parse_patch
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.changes.models import MergeStatus
from swarmlet.swarm.changes.operations.reviews import get_task_diff, list_changes, review_change
from swarmlet.swarm.repos.operations import list_repos

_MAX_FILE_COUNT, _MAX_PATCH_LENGTH = 300, 400_000
_MAX_AWAITING_COUNT = 200

routes = Routes()


@routes.register_view("GET /changes")
async def show_changes(request: DashboardRequest) -> DashboardResponse:
    filters = request.get_query_fields("repo", "mergeStatus")
    return await request.render_page(
        "changes.html",
        **await request.call_operation(list_changes, **filters, **request.pagination),
        awaiting=await request.call_operation(list_changes, reviewStatus="awaiting_review", limit=_MAX_AWAITING_COUNT),
        repos={repo["id"]: repo for repo in (await request.call_operation(list_repos))["repos"]},
        states=get_args(MergeStatus),
        is_filtered=bool(filters),
    )


@routes.register_view("GET /changes/{taskId}")
async def show_change(request: DashboardRequest) -> DashboardResponse:
    offset = request.get_query_integer("file", 1) - 1
    diff = await request.call_operation(
        get_task_diff,
        **request.path_params,
        offset=offset,
        limit=_MAX_FILE_COUNT,
        maxPatchLength=_MAX_PATCH_LENGTH,
        waitMs=0,
    )
    return await request.render_page(
        "change.html",
        change=diff,
        offset=offset,
        files=list(zip_longest(diff["files"], await asyncio.to_thread(parse_patch, diff["patch"]), fillvalue=())),
        # A live update must not replace the diff while someone reads it in order to approve it.
        is_static=diff["reviewStatus"] in ("awaiting_review", "draft") and not diff["isActive"],
    )


@routes.register_view("GET /changes/{taskId}/patch")
async def show_patch(request: DashboardRequest) -> DashboardResponse:
    diff = await request.call_operation(get_task_diff, **request.path_params, waitMs=0)
    return DashboardResponse(diff["patch"], headers={"content-type": "text/plain; charset=utf-8"})


@routes.register_view("POST /changes/{taskId}/review")
async def submit_review(request: DashboardRequest) -> DashboardResponse:
    comments: list[dict[str, Any]] = []
    for name, body in request.form.items():
        match name.split(":", 3):
            case ["comment", side, line, path] if body.strip():
                comments.append({"path": path, "line": line, "side": side, "body": body})
    change = await request.call_operation(
        review_change, **request.path_params, **request.get_form_fields("decision", "commit", "body"), comments=comments
    )
    return request.redirect_to(build_url("/changes", change["id"]))
