import asyncio
from typing import get_args

import orjson

from swarmlet.extensions.operations.queries import list_extensions, list_task_hooks
from swarmlet.surfaces.dashboard.pages.approvals import list_pending_views
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.transcripts import parse_transcript
from swarmlet.swarm.changes.models import MAX_FILE_COUNT
from swarmlet.swarm.changes.operations.reviews import get_task_diff
from swarmlet.swarm.sessions.operations import list_costs, read_transcript
from swarmlet.swarm.steering.operations import list_task_messages, steer_task
from swarmlet.swarm.tasks.models import TaskStatus
from swarmlet.swarm.tasks.operations.lifecycle import cancel_task, send_task
from swarmlet.swarm.tasks.operations.queries import get_task_details, list_tasks
from swarmlet.swarm.tasks.trigram_index import MIN_SEARCH_LENGTH

LONG_HISTORY_TASK_COUNT = 10_000
_MAX_COUNTED_MATCHES = 500
"""Counted from the current page. Counting every match of a broad search would dominate the response time."""
_TRANSCRIPT_PAGE_SIZE = 500

routes = Routes()
routes.register_action("POST /tasks/{taskId}/cancel", cancel_task, "The task is cancelled.")


@routes.register_view("GET /tasks")
async def show_tasks(request: DashboardRequest) -> DashboardResponse:
    filters = request.get_query_fields("status", "agentId", "search", "tags", "parentTaskId", "scheduleId")
    # The text index cannot serve a query this short, and typing a longer one sends its prefixes.
    if 0 < len(filters.get("search", "").encode()) < MIN_SEARCH_LENGTH and await _has_long_history(request):
        return await request.render_page(
            "tasks.html",
            states=get_args(TaskStatus),
            min_search_length=MIN_SEARCH_LENGTH,
            total=0,
            has_more_matches=False,
        )
    count_limit = request.offset + _MAX_COUNTED_MATCHES if "search" in filters else None
    result = await request.call_operation(list_tasks, **filters, **request.pagination, countUpTo=count_limit)
    has_more_matches = result["total"] == count_limit
    return await request.render_page(
        "tasks.html",
        **result,
        states=get_args(TaskStatus),
        is_filtered=bool(filters),
        has_more_matches=has_more_matches,
    )


async def _has_long_history(request: DashboardRequest) -> bool:
    task_count: int = (await request.call_operation(list_tasks, limit=1, includeHeartbeat=True))["total"]
    return task_count >= LONG_HISTORY_TASK_COUNT


@routes.register_view("POST /tasks")
async def add_task(request: DashboardRequest) -> DashboardResponse:
    task = await request.call_operation(
        send_task, **request.get_form_fields("task", "title", "agentId", "priority", "tags")
    )
    return request.redirect_to(build_url("/tasks", task["id"]))


@routes.register_view("POST /tasks/{taskId}/steer")
async def send_steering_message(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(
        steer_task, **request.path_params, **request.get_form_fields("message", "mode")
    )
    is_promoted = result["outcome"] == "promoted"
    return request.render_toast("The message became a follow-up task." if is_promoted else "The message is sent.")


@routes.register_view("GET /tasks/{taskId}")
async def show_task(request: DashboardRequest) -> DashboardResponse:
    task = await request.call_operation(get_task_details, taskId=request.path_params["taskId"])
    transcript = await request.call_operation(
        read_transcript, taskId=task["id"], limit=_TRANSCRIPT_PAGE_SIZE, **request.get_query_fields("end")
    )
    lines, line_count = transcript["logs"], transcript["total"]
    end = min(request.get_query_integer("end", line_count) if "end" in request.query else line_count, line_count)
    hooks = (await request.call_operation(list_task_hooks, taskId=task["id"]))["runs"]
    extensions = (await request.call_operation(list_extensions))["extensions"] if hooks else []
    parent_id = task.get("parentTaskId")
    change_arguments = {"taskId": task["id"], "offset": MAX_FILE_COUNT, "waitMs": 0}
    return await request.render_page(
        "task.html",
        task=task,
        parent=parent_id and await request.call_operation(get_task_details, taskId=parent_id),
        children=await request.call_operation(list_tasks, parentTaskId=task["id"], limit=20),
        # The operation returns each line as encoded JSON.
        turns=await asyncio.to_thread(parse_transcript, (orjson.loads(orjson.dumps(line)) for line in lines)),
        window={"start": end - len(lines), "end": end, "total": line_count, "size": _TRANSCRIPT_PAGE_SIZE},
        messages=(await request.call_operation(list_task_messages, taskId=task["id"]))["messages"],
        costs=(await request.call_operation(list_costs, taskId=task["id"]))["costs"],
        approval_views=await list_pending_views(request, sourceTaskId=task["id"]),
        has_change=not (await request.try_operation(get_task_diff, change_arguments)).error,
        hooks=[hook for hook in hooks if hook["action"] != "continue"],
        extension_names={extension["id"]: extension["name"] for extension in extensions},
    )
