from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from swarmlet.core.errors import InvalidError
from swarmlet.durable.schedules.jobs import FAILURE_DELAY_MINUTES
from swarmlet.durable.schedules.operations.definitions import (
    create_schedule,
    delete_schedule,
    get_schedule,
    list_schedules,
    patch_schedule,
)
from swarmlet.durable.schedules.operations.runs import list_schedule_runs, run_schedule_now
from swarmlet.durable.workflows.operations.definitions import list_workflows
from swarmlet.surfaces.dashboard.formatters import format_json
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse

_DEFAULT_FORM_VALUES = {"timing": "cronExpression", "timezone": "UTC", "targetType": "agent-task"}

_TIMING_LABELS = {"cronExpression": "Cron expression", "intervalSeconds": "Interval", "runAt": "Date and time"}
_TARGET_FIELDS = {
    "agent-task": ("taskTemplate", "targetAgentId", "priority"),
    "script": ("scriptName", "scriptVersion", "scriptArgs"),
    "workflow": ("workflowId",),
}
_REQUIRED_LABELS = {"name": "Name", "taskTemplate": "Task", "scriptName": "Script", "workflowId": "Workflow"}
_COPIED_FIELDS = ("name", "description", "cronExpression", "timezone", "targetType")
_DEFAULT_PRIORITY = 50


def _get_form_values(schedule: Mapping[str, Any]) -> dict[str, str]:
    """Return the form's text for `schedule`, without the empty fields, as a browser would post it."""
    values = {name: schedule.get(name) for name in (*_COPIED_FIELDS, *_TARGET_FIELDS[schedule["targetType"]])}
    if values.get("scriptArgs") is not None:
        values["scriptArgs"] = format_json(values["scriptArgs"])
    if interval_ms := schedule.get("intervalMs"):
        values |= {"timing": "intervalSeconds", "intervalSeconds": f"{interval_ms / 1000:.15g}"}
    elif schedule["scheduleType"] == "recurring":
        values["timing"] = "cronExpression"
    else:
        values["timing"] = "runAt"
        if next_run_at := schedule.get("nextRunAt"):
            local_time = datetime.fromisoformat(next_run_at).astimezone(ZoneInfo(schedule["timezone"]))
            values["runAt"] = f"{local_time:%Y-%m-%dT%H:%M}"
    return {name: str(value).replace("\r\n", "\n") for name, value in values.items() if value not in (None, "")}


def _build_arguments(form: Mapping[str, str], current: Mapping[str, str]) -> dict[str, Any]:
    """Return the arguments for the fields of `form` that differ from `current`. None clears a field."""
    timing, target_fields = form.get("timing", ""), _TARGET_FIELDS.get(form.get("targetType", ""))
    if timing not in _TIMING_LABELS or not target_fields:
        raise InvalidError("The form has no valid `timing` or `targetType`.")
    names = ("name", "description", "timing", timing, "timezone", "targetType", *target_fields)
    changes: dict[str, Any] = {name: form.get(name) for name in names if form.get(name) != current.get(name)}
    if changes.pop("timing", None) or (timing == "runAt" and "timezone" in changes):
        changes[timing] = form.get(timing)
    required = {name: label for name, label in _REQUIRED_LABELS.items() if name in names}
    for name, label in (required | ({timing: _TIMING_LABELS[timing]} if timing in changes else {})).items():
        if not form.get(name, "").strip():
            raise InvalidError(f"Fill in “{label}”.")
    if "priority" in changes:
        changes["priority"] = form.get("priority", _DEFAULT_PRIORITY)
    try:
        if seconds := changes.pop("intervalSeconds", None):
            changes["intervalMs"] = round(float(seconds) * 1000)
        if "runAt" in changes:
            zone = ZoneInfo(form.get("timezone", "UTC"))
            changes["runAt"] = datetime.fromisoformat(form["runAt"]).replace(tzinfo=zone).isoformat()
    except ValueError, KeyError, OSError, OverflowError:
        raise InvalidError(f"“{_TIMING_LABELS[timing]}” or “Time zone” is not valid.") from None
    return changes


routes = Routes()
routes.register_action("POST /schedules/{id}/run", run_schedule_now, "The schedule has fired.", waitMs=0)
routes.register_action("POST /schedules/{id}/enable", patch_schedule, "The schedule is enabled.", enabled=True)
routes.register_action("POST /schedules/{id}/disable", patch_schedule, "The schedule is disabled.", enabled=False)


def needs_attention(schedule: dict[str, Any]) -> bool:
    """Return whether `schedule` is failing, or its failures disabled it and nobody has changed it since."""
    error_count: int = schedule["consecutiveErrors"]
    if schedule["enabled"]:
        return error_count > 0
    return error_count > len(FAILURE_DELAY_MINUTES) and schedule["lastErrorAt"] > schedule["lastUpdatedAt"]


@routes.register_view("GET /schedules")
async def show_schedules(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page(
        "schedules.html", **await request.call_operation(list_schedules, **request.pagination)
    )


@routes.register_view("GET /schedules/{id}")
async def show_schedule(request: DashboardRequest) -> DashboardResponse:
    schedule = await request.call_operation(get_schedule, id=request.path_params["id"])
    result = await request.call_operation(list_schedule_runs, id=schedule["id"], **request.pagination)
    return await request.render_page(
        "schedule.html", schedule=schedule, needs_attention=needs_attention(schedule), **result
    )


@routes.register_view("GET /schedules/new")
async def show_new_form(request: DashboardRequest) -> DashboardResponse:
    return await _show_form(request, values=_DEFAULT_FORM_VALUES)


@routes.register_view("GET /schedules/{id}/edit")
async def show_edit_form(request: DashboardRequest) -> DashboardResponse:
    schedule = await request.call_operation(get_schedule, **request.path_params)
    return await _show_form(request, schedule=schedule, values=_get_form_values(schedule))


async def _show_form(request: DashboardRequest, **values: Any) -> DashboardResponse:
    return await request.render_page(
        "schedule_form.html", workflows=(await request.call_operation(list_workflows))["workflows"], **values
    )


@routes.register_view("POST /schedules")
async def add_schedule(request: DashboardRequest) -> DashboardResponse:
    schedule = await request.call_operation(create_schedule, **_build_arguments(request.form, {}))
    return request.redirect_to(build_url("/schedules", schedule["id"]))


@routes.register_view("POST /schedules/{id}")
async def save_schedule(request: DashboardRequest) -> DashboardResponse:
    current = _get_form_values(await request.call_operation(get_schedule, **request.path_params))
    if conflict := request.check_revision(current):
        return conflict
    await request.call_operation(patch_schedule, **request.path_params, **_build_arguments(request.form, current))
    return request.redirect_to(build_url("/schedules", request.path_params["id"]))


@routes.register_view("POST /schedules/{id}/delete")
async def remove_schedule(request: DashboardRequest) -> DashboardResponse:
    await request.call_operation(delete_schedule, **request.path_params)
    return request.redirect_to("/schedules")
