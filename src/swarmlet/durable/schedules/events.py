"""The events of schedule firings."""

from typing import Literal
from uuid import uuid4

from swarmlet.core import clock
from swarmlet.core.events import EventMetadata, EventPayload, Notification, PostEvent, PreEvent
from swarmlet.core.models import Result
from swarmlet.durable.service import get_creator_id
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.events import ExtensionRef

_CATCH_UP_DELAY_MS = 60_000


class ScheduleRef(Result):
    id: str
    name: str
    schedule_type: Literal["recurring", "one_time"]
    target_type: Literal["agent-task", "workflow", "script"]
    cron_expression: str | None = None
    interval_ms: int | None = None
    timezone: str
    workflow_id: str | None = None
    script_name: str | None = None
    target_agent_id: str | None = None
    created_by_agent_id: str | None = None
    tags: list[str]


class ScheduleEvent(EventPayload):
    schedule: ScheduleRef

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=self.schedule.id)


class ScheduleFireEvent(ScheduleEvent):
    trigger: Literal["timer", "catch-up", "manual"]
    """`catch-up` is a timed firing that is more than a minute late."""
    scheduled_for: str | None = None
    """The due time. Absent for a manual firing of a recurring schedule."""
    fired_at: str
    fire_id: str
    """The same in both events of one firing, and in a retry of a timed firing."""


class ScheduleFiredEvent(ScheduleFireEvent):
    outcome: Literal["dispatched", "failed", "blocked"]
    """`dispatched` means that the targets started. A run that fails later emits `post.run.failed`."""
    task_id: str | None = None
    workflow_run_ids: list[str] | None = None
    error: str | None = None
    blocked_by: ExtensionRef | None = None
    reason: str | None = None
    """The reason for the block."""


class ScheduleDisabledEvent(ScheduleEvent):
    run_id: str
    """The last failed run."""
    error: str


def build_schedule_ref(schedule: Row) -> ScheduleRef:
    return ScheduleRef.model_validate({**schedule, "created_by_agent_id": get_creator_id(schedule)})


def build_fire_event(schedule: Row, fired_at: str, due_at: str | None) -> ScheduleFireEvent:
    """`due_at` is None for a manual firing."""
    is_late = due_at and clock.to_epoch_ms(fired_at) - clock.to_epoch_ms(due_at) > _CATCH_UP_DELAY_MS
    scheduled_for = due_at or (schedule["next_run_at"] if schedule["schedule_type"] == "one_time" else None)
    return ScheduleFireEvent(
        schedule=build_schedule_ref(schedule),
        trigger="catch-up" if is_late else "timer" if due_at else "manual",
        scheduled_for=scheduled_for,
        fired_at=fired_at,
        fire_id=f"{schedule['id']}:{scheduled_for or f'manual:{uuid4()}'}",
    )


def _build_notification(schedule: ScheduleRef, outcome: str, detail: str | None) -> Notification:
    return Notification(
        summary=f"Schedule {outcome}: {schedule.name}", id=schedule.id, path=f"/schedules/{schedule.id}", detail=detail
    )


SCHEDULE_FIRE = PreEvent(
    "pre.schedule.fire",
    "A schedule is about to fire. A block skips a timed firing, without counting a failure, and rejects a manual one.",
    ScheduleFireEvent,
    default_on_error="block",
)
SCHEDULE_FIRED = PostEvent(
    "post.schedule.fired",
    "A schedule fired, or its firing was blocked. The timer of a deferred task fires no schedule event.",
    ScheduleFiredEvent,
    build_notification=lambda event: _build_notification(event.schedule, event.outcome, event.error or event.reason),
)
SCHEDULE_DISABLED = PostEvent(
    "post.schedule.disabled",
    "A schedule was disabled by its consecutive failures.",
    ScheduleDisabledEvent,
    build_notification=lambda event: _build_notification(event.schedule, "disabled by its failures", event.error),
    notifies_by_default=True,
)
