"""The events of stalled tasks."""

from swarmlet.core.events import Modify, PostEvent, PreEvent
from swarmlet.core.identity import Role
from swarmlet.swarm.sessions.models import Session, StallAction, StallClassification
from swarmlet.swarm.tasks.events import TaskEvent, build_task_notification


class HeartbeatRemediateEvent(TaskEvent):
    session: Session | None = None
    classification: StallClassification
    proposed_action: StallAction
    reason: str
    task_age_ms: int
    session_heartbeat_age_ms: int | None = None


class HeartbeatRemediateModify(Modify):
    proposed_action: StallAction


HEARTBEAT_REMEDIATE = PreEvent(
    "pre.heartbeat.remediate",
    "A stalled task is about to be remediated. After a block, the stall is only recorded.",
    HeartbeatRemediateEvent,
    modify=HeartbeatRemediateModify,
)


class TaskStalledEvent(TaskEvent):
    classification: StallClassification
    action: StallAction
    """The remediation that is applied."""
    reason: str


_ACTION_DESCRIPTIONS: dict[StallAction, str] = {
    "supersede-resume": "A new task resumes it.",
    "fail": "It has failed.",
    "record": "It is still in progress.",
}
TASK_STALLED = PostEvent(
    "post.task.stalled",
    "The sweep found a stalled task. A task that stays in progress is reported again only after its next update.",
    TaskStalledEvent,
    build_notification=lambda event: build_task_notification(
        event.task, "stalled", f"{event.reason} {_ACTION_DESCRIPTIONS[event.action]}"
    ),
    # With the action `fail`, `post.task.failed` reports the same task.
    notifies_by_default=lambda event: event.action != "fail",
    read_role=Role.WORKER,
)
