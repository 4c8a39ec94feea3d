"""The events of durable runs, workflow runs and the runs of schedules."""

from typing import Any, Literal

from swarmlet.core.events import EventPayload, Notification, PostEvent
from swarmlet.durable.models import FinalStatus
from swarmlet.storage.database import Transaction


class RunFinishedEvent(EventPayload):
    run_id: str
    status: FinalStatus
    agent_id: str
    """The caller whose permissions the run had."""
    name: str | None = None
    """The name of the script or workflow."""
    error: str | None = None
    trigger: dict[str, Any] | None = None
    """The schedule or workflow trigger that started the run, as in `get-script-run`."""


class WorkflowRunFinishedEvent(EventPayload):
    run_id: str
    workflow_id: str
    status: Literal["completed", "failed", "cancelled", "skipped"]


def _build_run_notification(run: RunFinishedEvent) -> Notification:
    trigger, outcome = run.trigger or {}, "failed" if run.status == "aborted_limit" else run.status
    if "scheduleName" in trigger:
        summary = f"Schedule firing {outcome}: {trigger['scheduleName']}"
    else:
        summary = f"{'Workflow run' if 'workflowId' in trigger else 'Run'} {outcome}: {run.name or 'inline script'}"
    return Notification(summary=summary, id=run.run_id, path=f"/runs/{run.run_id}", detail=run.error)


RUN_FINISHED = PostEvent(
    "post.run.finished",
    "A durable run, a workflow run or the run of a schedule firing ended. A resumed run ends again.",
    RunFinishedEvent,
    build_notification=_build_run_notification,
)
RUN_FAILED = PostEvent(
    "post.run.failed",
    "A durable run, a workflow run or the run of a schedule firing ended as `failed` or `aborted_limit`.",
    RunFinishedEvent,
    build_notification=_build_run_notification,
    notifies_by_default=True,
)
WORKFLOW_RUN_FINISHED = PostEvent(
    "post.workflow.run.finished", "A workflow run ended, or its cooldown skipped it.", WorkflowRunFinishedEvent
)


def emit_run_events(tx: Transaction, run: RunFinishedEvent, *, is_skipped: bool = False) -> None:
    has_failed = run.status in ("failed", "aborted_limit")
    if has_failed:
        RUN_FAILED.emit(tx, run)
    if workflow_id := (run.trigger or {}).get("workflowId"):
        status = "skipped" if is_skipped else "failed" if has_failed else run.status
        fields = {"run_id": run.run_id, "workflow_id": workflow_id, "status": status}
        WORKFLOW_RUN_FINISHED.emit(tx, lambda: WorkflowRunFinishedEvent.model_validate(fields))
    RUN_FINISHED.emit(tx, run)
