"""The events of approval requests."""

from typing import Any

from swarmlet.core.events import EventMetadata, EventPayload, Notification, PostEvent
from swarmlet.swarm.approvals.models import ResolvedStatus, StoredQuestion


class ApprovalEvent(EventPayload):
    request_id: str
    title: str
    source_task_id: str | None = None
    workflow_run_id: str | None = None
    workflow_run_step_id: str | None = None

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=self.request_id)


class ApprovalRequestedEvent(ApprovalEvent):
    questions: list[StoredQuestion]
    created_by_agent_id: str | None = None


class ApprovalResolvedEvent(ApprovalEvent):
    status: ResolvedStatus
    responses: dict[str, Any] | None
    resolved_by: str | None = None
    resolution_reason: str | None = None


def _build_notification(event: ApprovalEvent, heading: str, detail: str | None) -> Notification:
    path = f"/approval-requests/{event.request_id}"
    return Notification(summary=f"{heading}: {event.title}", id=event.request_id, path=path, detail=detail)


APPROVAL_REQUESTED = PostEvent(
    "post.approval.requested",
    "An agent, a durable step or a workflow node asked a person a question.",
    ApprovalRequestedEvent,
    build_notification=lambda event: _build_notification(
        event,
        f"Question from {event.created_by_agent_id or 'the server'}",
        "\n".join(question.label for question in event.questions),
    ),
    notifies_by_default=True,
)
APPROVAL_RESOLVED = PostEvent(
    "post.approval.resolved",
    "An approval request was answered, timed out or was cancelled.",
    ApprovalResolvedEvent,
    build_notification=lambda event: _build_notification(
        event, f"Question resolved ({event.status})", event.resolution_reason
    ),
)
