"""The run list, and one run with its steps, approvals and resume form."""

from typing import Any, get_args

from swarmlet.core import clock
from swarmlet.durable.operations import cancel_run, resume_run
from swarmlet.durable.workflows.operations.definitions import get_workflow
from swarmlet.durable.workflows.operations.runs import get_workflow_run, retry_workflow_run
from swarmlet.scripts.models import RunStatus
from swarmlet.scripts.operations.runs import get_script_run, list_script_runs, run_script
from swarmlet.surfaces.dashboard.pages.approvals import list_pending_views
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.widgets import build_graph_layout

_AWAITS_ANSWER = "needs_an_answer"

routes = Routes()
routes.register_action("POST /runs/{id}/cancel", cancel_run, "The run has ended.")
routes.register_action("POST /runs/{id}/retry", retry_workflow_run, "The run is resumed.")


@routes.register_view("GET /runs")
async def show_runs(request: DashboardRequest) -> DashboardResponse:
    filters = request.get_query_fields("status", "agentId", "scriptName", "apiEndpointId")
    if filters.get("status") == _AWAITS_ANSWER:
        filters |= {"status": "running", "awaitsAnswer": True}
    result = await request.call_operation(list_script_runs, **filters, **request.pagination)
    return await request.render_page(
        "runs.html", **result, states=(_AWAITS_ANSWER, *get_args(RunStatus)), is_filtered=bool(filters)
    )


@routes.register_view("GET /runs/{id}")
async def show_run(request: DashboardRequest) -> DashboardResponse:
    # This includes every labeled step that can appear on the current page of all calls.
    labeled_details = await request.call_operation(
        get_script_run, id=request.path_params["id"], limit=min(request.offset + request.page_size, 10_000)
    )
    run = labeled_details["run"]
    includes_calls = run["kind"] == "inline" or "calls" in request.query
    journal = await request.call_operation(
        get_script_run, id=run["id"], includeCalls=includes_calls, **request.pagination
    )
    workflow_values = await _fetch_workflow_values(request, run)
    return await request.render_page(
        "run.html",
        is_resumable=run["status"] == "failed" and not workflow_values and _is_resumable(run),
        run=run,
        steps=_add_timeline_positions(run, journal["journal"]),
        labeled_step_ids={step["id"] for step in labeled_details["journal"]} if includes_calls else None,
        total=journal.get("journalTotal", 0),
        approval_views=await list_pending_views(request, workflowRunId=run["id"]) if run["status"] == "running" else [],
        **workflow_values,
    )


def _is_resumable(run: dict[str, Any]) -> bool:
    """Return False for an inline run that was a dry run, had a trigger, is nested or was already resumed."""
    return run["kind"] == "workflow" or not any(map(run.get, ("dryRun", "trigger", "parentRunId", "resumedBy")))


def _add_timeline_positions(run: dict[str, Any], steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add `left` and `width` to each step, as percentages of the run's duration."""
    start = clock.to_epoch_ms(run["startedAt"])
    end = clock.to_epoch_ms(run["finishedAt"]) if run.get("finishedAt") else clock.now_ms()

    def compute_percent(time: str | None) -> float:
        return min(100, max(0, 100 * (clock.to_epoch_ms(time) - start) / max(1, end - start))) if time else 100

    spans = [(min(99, compute_percent(step["startedAt"])), compute_percent(step.get("completedAt"))) for step in steps]
    return [
        step | {"left": round(left, 1), "width": round(max(1, right - left), 1)}
        for step, (left, right) in zip(steps, spans, strict=True)
    ]


async def _fetch_workflow_values(request: DashboardRequest, run: dict[str, Any]) -> dict[str, Any]:
    """Return the template values of a workflow's run, or nothing for a script's run."""
    details = await request.try_operation(get_workflow_run, {"id": run["id"], "includeDefinition": True})
    if details.error:
        return {}
    workflow_id, definition = details.body["run"]["workflowId"], details.body.get("definition")
    current = await request.try_operation(get_workflow, {"id": workflow_id})
    return {
        "workflow": {
            "id": workflow_id,
            "name": run["scriptName"],
            "is_deleted": not current.success,
            "is_changed": current.success and definition not in (None, current.body["definition"]),
        },
        "graph_layout": definition and build_graph_layout(definition["nodes"], details.body["edges"]),
        "node_steps": {step["id"].partition(":")[2]: step for step in details.body["steps"]},
        "node_states": {step["nodeId"]: step["status"] for step in details.body["steps"]},
    }


@routes.register_view("POST /runs/{id}/resume")
async def submit_resume(request: DashboardRequest) -> DashboardResponse:
    run = (await request.call_operation(get_script_run, id=request.path_params["id"], limit=0))["run"]
    # The displayed source has its secrets redacted, so send it only if it was edited.
    submitted_source = request.form.get("source", run["source"])
    source = None if submitted_source.splitlines() == run["source"].splitlines() else submitted_source
    options = request.get_form_fields("onUnmatched", "onUnknown")
    if run["kind"] == "inline":
        result = await request.call_operation(
            run_script, acting_as=run["agentId"], resumeFrom=run["id"], source=source, **options
        )
        return request.redirect_to(build_url("/runs", result["runId"]))
    await request.call_operation(resume_run, id=run["id"], source=source, **options)
    return request.render_toast("The run is resumed.")
