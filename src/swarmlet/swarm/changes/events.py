"""The events of a change."""

from swarmlet.core.events import EventMetadata, EventPayload, Notification, PostEvent, PreEvent
from swarmlet.core.identity import Role
from swarmlet.swarm.changes.models import Change, Review
from swarmlet.swarm.repos.models import Repo


class ChangeEvent(EventPayload):
    change: Change
    repo: Repo

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(ordering_key=f"change:{self.change.id}")


class ChangeReviewedEvent(ChangeEvent):
    review: Review


class ChangeMergeEvent(ChangeEvent):
    commit: str
    """The commit that passed the checks, and that would be pushed."""
    paths: list[str]
    """The changed paths, including the old path of a renamed file."""


def _build_notification(event: ChangeEvent, outcome: str) -> Notification:
    change = event.change
    return Notification(
        summary=f"A change to {event.repo.name} {outcome}: {change.title}",
        id=change.id,
        path=f"/changes/{change.id}",
        detail=change.checkpoint_error or change.output or change.format_totals(),
    )


CHANGE_MERGE = PreEvent(
    "pre.change.merge",
    "An approved change has passed its checks, and is about to be pushed to the default branch.",
    ChangeMergeEvent,
    default_on_error="block",
)
CHANGE_READY = PostEvent(
    "post.change.ready",
    "A task completed with a change, which awaits review.",
    ChangeEvent,
    build_notification=lambda event: _build_notification(event, "awaits review"),
    notifies_by_default=True,
    read_role=Role.WORKER,
)
CHANGE_REVIEWED = PostEvent(
    "post.change.reviewed",
    "A change was approved, or changes were requested.",
    ChangeReviewedEvent,
    read_role=Role.WORKER,
)
CHANGE_PUSHED = PostEvent(
    "post.change.pushed", "A change's branch was pushed to the remote.", ChangeEvent, read_role=Role.WORKER
)
CHANGE_MERGED = PostEvent(
    "post.change.merged",
    "A change was merged into the default branch.",
    ChangeEvent,
    build_notification=lambda event: _build_notification(event, "was merged"),
    read_role=Role.WORKER,
)
CHANGE_FAILED = PostEvent(
    "post.change.failed",
    "A change conflicts, failed its checks, was blocked, or could not be stored or pushed.",
    ChangeEvent,
    build_notification=lambda event: _build_notification(event, "failed"),
    notifies_by_default=True,
    read_role=Role.WORKER,
)
