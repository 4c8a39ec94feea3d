from swarmlet.core.events import EventPayload, Notification, PostEvent


class WorkflowNotifiedEvent(EventPayload):
    run_id: str
    workflow_id: str
    node_id: str
    target: str | None = None
    message: str


def _build_notification(event: WorkflowNotifiedEvent) -> Notification:
    summary = f"Message from a workflow{f' to {event.target}' if event.target else ''}"
    return Notification(summary=summary, id=event.run_id, path=f"/runs/{event.run_id}", detail=event.message)


WORKFLOW_NOTIFIED = PostEvent(
    "post.workflow.notified",
    "A workflow's `notify` node with the channel `swarm` ran.",
    WorkflowNotifiedEvent,
    build_notification=_build_notification,
    notifies_by_default=True,
)
