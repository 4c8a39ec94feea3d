"""The overview: totals, activity charts, and alerts that need the operator."""

from datetime import datetime
from typing import Any

from swarmlet.core.money import format_dollars, format_spend
from swarmlet.durable.schedules.operations.definitions import list_schedules
from swarmlet.extensions.operations.queries import list_extensions
from swarmlet.monitoring.activity import get_activity
from swarmlet.surfaces.dashboard.formatters import format_count
from swarmlet.surfaces.dashboard.pages.schedules import needs_attention
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.widgets import Chart, build_chart
from swarmlet.swarm.approvals.operations import list_approval_requests
from swarmlet.swarm.changes.operations.reviews import list_changes
from swarmlet.swarm.sessions.operations import list_stalled_tasks
from swarmlet.swarm.tasks.operations.queries import list_tasks

_MAX_ALERTS_PER_KIND = 20

routes = Routes()


@routes.register_view("GET /")
async def show_overview(request: DashboardRequest) -> DashboardResponse:
    periods = (await request.call_operation(get_activity, **request.get_query_fields("by")))["periods"]
    time_format = "%d %b" if request.query.get("by") == "day" else "%H:%M UTC"
    labels = [datetime.fromisoformat(period["start"]).strftime(time_format) for period in periods]
    extensions = (await request.call_operation(list_extensions))["extensions"]
    schedules = await request.fetch_all(list_schedules, "schedules")
    return await request.render_page(
        "overview.html",
        labels=labels,
        charts=_build_charts(labels, periods),
        working=await request.call_operation(list_tasks, status="in_progress", limit=12),
        queued=(await request.call_operation(list_tasks, status=["unassigned", "offered", "pending"], limit=1))[
            "total"
        ],
        approvals=(await request.call_operation(list_approval_requests, status="pending", limit=_MAX_ALERTS_PER_KIND))[
            "approvalRequests"
        ],
        changes=(
            await request.call_operation(list_changes, reviewStatus="awaiting_review", limit=_MAX_ALERTS_PER_KIND)
        )["changes"],
        stalled=(await request.call_operation(list_stalled_tasks))["stalled"][:_MAX_ALERTS_PER_KIND],
        extensions=[entry for entry in extensions if entry["status"] in ("error", "auto-disabled")],
        schedules=[entry for entry in schedules if needs_attention(entry)][:_MAX_ALERTS_PER_KIND],
        max_alert_count=_MAX_ALERTS_PER_KIND,
    )


def _build_charts(labels: list[str], periods: list[dict[str, Any]]) -> list[Chart]:
    def count_by_outcome(kind: str) -> dict[str, list[int]]:
        status_counts = [period[kind] for period in periods]
        return {
            "completed": [entry.get("completed", 0) for entry in status_counts],
            "failed": [entry.get("failed", 0) + entry.get("aborted_limit", 0) for entry in status_counts],
            "cancelled": [entry.get("cancelled", 0) for entry in status_counts],
        }

    costs = [period["costUsd"] for period in periods]
    total_cost = format_spend(sum(costs), sum(period["unpricedCount"] for period in periods))
    cost_chart = build_chart("Cost", labels, {"spent": costs}, format_dollars)
    return [
        build_chart("Tasks ended", labels, count_by_outcome("tasks"), format_count),
        build_chart("Script runs", labels, count_by_outcome("runs"), format_count),
        cost_chart._replace(total=total_cost, totals={"spent": total_cost}),
    ]
