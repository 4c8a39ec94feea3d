"""The events of tasks."""

from typing import Any, Literal

from pydantic import PrivateAttr

from swarmlet.core.events import (
    EventBody,
    EventMetadata,
    EventPayload,
    Modify,
    Notification,
    PostEvent,
    PreEvent,
    RequestInfo,
)
from swarmlet.core.hooks import BlockedError
from swarmlet.core.identity import Role
from swarmlet.core.models import Id, Result
from swarmlet.core.money import format_dollars
from swarmlet.core.redaction import Redactor
from swarmlet.storage.database import Transaction
from swarmlet.swarm.budgets.models import RefusalAmounts
from swarmlet.swarm.tasks.models import (
    Dependencies,
    Directory,
    Effort,
    FollowUpConfig,
    Label,
    MaxCostUsd,
    ModelTier,
    Priority,
    Source,
    Tags,
    Task,
    TaskLimit,
    TaskStatus,
    TaskText,
    TaskType,
    TimeoutSeconds,
)


class CreateTaskOptions(Result):
    agent_id: str | None = None
    creator_agent_id: str | None = None
    offered_to: str | None = None
    routing_reason: str | None = None
    routing_note: str | None = None
    source: str | None = None
    title: str | None = None
    task_type: str | None = None
    tags: list[str] | None = None
    priority: int | None = None
    depends_on: list[str] | None = None
    required_capabilities: list[str] | None = None
    output_schema: dict[str, Any] | None = None
    follow_up_config: FollowUpConfig | None = None
    dir: str | None = None
    vcs_repo: str | None = None
    vcs_provider: str | None = None
    vcs_event_type: str | None = None
    vcs_number: int | None = None
    vcs_comment_id: int | None = None
    vcs_author: str | None = None
    vcs_url: str | None = None
    vcs_installation_id: int | None = None
    vcs_node_id: str | None = None
    model: str | None = None
    model_tier: str | None = None
    effort: str | None = None
    max_cost_usd: float | None = None
    timeout_seconds: int | None = None
    key: str | None = None
    context_key: str | None = None
    parent_task_id: str | None = None
    schedule_id: str | None = None
    workflow_run_id: str | None = None
    workflow_run_step_id: str | None = None
    requested_by_user_id: str | None = None
    slack_channel_id: str | None = None
    slack_thread_ts: str | None = None
    slack_user_id: str | None = None


class TaskCreateEvent(EventPayload):
    description: str
    options: CreateTaskOptions
    origin: str
    """rest, mcp, slack, github, schedule, workflow, webhook, followUp, resume, heartbeat, steering
    or `extension:<name>`.
    """
    request_info: RequestInfo | None = None

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(origin=self.origin)


class TaskCreateModify(Modify):
    description: TaskText = ""
    agent_id: Id | None = ""
    creator_agent_id: Id | None = None
    offered_to: Id | None = None
    source: Source = ""
    task_type: TaskType | None = None
    tags: Tags = []
    priority: Priority = 0
    depends_on: Dependencies = []
    output_schema: dict[str, Any] | None = None
    follow_up_config: FollowUpConfig | None = None
    dir: Directory | None = None
    """Applies only to a task without a parent."""
    vcs_repo: Label | None = None
    model: Label | None = None
    model_tier: ModelTier | None = None
    effort: Effort | None = None
    max_cost_usd: MaxCostUsd = 0
    timeout_seconds: TimeoutSeconds = 0


class TaskFollowUpEvent(EventPayload):
    completed_task: Task
    status: Literal["completed", "failed"]
    output: str | None = None
    failure_reason: str | None = None
    worker_agent_id: str
    lead_agent_id: str
    summary: str
    """The proposed description of the follow-up task."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(causes=self.completed_task.causes or ())


class TaskFollowUpModify(Modify):
    description: TaskText = ""
    agent_id: Id | None = ""
    priority: Priority = 0
    follow_up_config: FollowUpConfig | None = None


def _merge_task_changes(event: EventBody, changes: EventBody) -> EventBody:
    options = event["options"] | changes
    return event | {"description": options.pop("description", event["description"]), "options": options}


def _merge_follow_up_changes(event: EventBody, changes: EventBody) -> EventBody:
    return event | {("summary" if key == "description" else key): value for key, value in changes.items()}


TASK_CREATE = PreEvent(
    "pre.task.create",
    "A task is about to be created. A block prevents it, and REST returns 422 with the reason. "
    "If it would have resumed another task, that task fails.",
    TaskCreateEvent,
    modify=TaskCreateModify,
    merge_changes=_merge_task_changes,
    default_on_error="block",
)
TASK_FOLLOW_UP = PreEvent(
    "pre.task.followUp",
    "A follow-up that asks the lead to review a worker's task is about to be created. A block prevents it.",
    TaskFollowUpEvent,
    modify=TaskFollowUpModify,
    merge_changes=_merge_follow_up_changes,
)


class TaskEvent(EventPayload):
    task: Task

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(self.task.causes or (), self.task.origin, self.task.id)


class TaskCompletedEvent(TaskEvent):
    output: str


class TaskFailedEvent(TaskEvent):
    failure_reason: str


class TaskSkippedEvent(TaskEvent):
    failure_reason: str
    """Why the task was skipped."""


class TaskProgressEvent(TaskEvent):
    progress: str


class TaskSupersededEvent(TaskEvent):
    superseded_by: str


def build_task_notification(task: Task, outcome: str, detail: str | None = None) -> Notification:
    """`outcome` follows the word "Task", as in "Task failed"."""
    return Notification(
        summary=f"Task {outcome}: {task.title or task.task}", id=task.id, path=f"/tasks/{task.id}", detail=detail
    )


TASK_CREATED = PostEvent("post.task.created", "A task was created.", TaskEvent, read_role=Role.WORKER)
TASK_PROGRESS = PostEvent(
    "post.task.progress", "A task's progress was reported.", TaskProgressEvent, read_role=Role.WORKER
)
TASK_UNASSIGNED = PostEvent(
    "post.task.unassigned",
    "A task returned to the pool, from an agent, an offer or the backlog.",
    TaskEvent,
    read_role=Role.WORKER,
)
TASK_COMPLETED = PostEvent(
    "post.task.completed",
    "A task completed.",
    TaskCompletedEvent,
    build_notification=lambda event: build_task_notification(event.task, "completed", event.output),
    read_role=Role.WORKER,
)
TASK_FAILED = PostEvent(
    "post.task.failed",
    "A task failed.",
    TaskFailedEvent,
    build_notification=lambda event: build_task_notification(event.task, "failed", event.failure_reason),
    notifies_by_default=True,
    read_role=Role.WORKER,
)
TASK_CANCELLED = PostEvent(
    "post.task.cancelled",
    "A task was cancelled.",
    TaskEvent,
    build_notification=lambda event: build_task_notification(event.task, "cancelled", event.task.failure_reason),
    read_role=Role.WORKER,
)
TASK_SKIPPED = PostEvent(
    "post.task.skipped",
    "A task was skipped by its agent, because there was nothing for it to do.",
    TaskSkippedEvent,
    build_notification=lambda event: build_task_notification(event.task, "skipped", event.failure_reason),
    read_role=Role.WORKER,
)
TASK_SUPERSEDED = PostEvent(
    "post.task.superseded",
    "A task was superseded by a task that continues its work.",
    TaskSupersededEvent,
    read_role=Role.WORKER,
)
FINAL_TASK_EVENTS: dict[TaskStatus, PostEvent[Any]] = {
    "completed": TASK_COMPLETED,
    "failed": TASK_FAILED,
    "cancelled": TASK_CANCELLED,
    "skipped": TASK_SKIPPED,
    "superseded": TASK_SUPERSEDED,
}


def build_task_event(event: PostEvent[Any], task: Task) -> TaskEvent:
    """Return the payload of `event`, whose fields all derive from `task`."""
    texts = {name: getattr(task, name) or "" for name in ("output", "failure_reason", "progress", "superseded_by")}
    payload: TaskEvent = event.model(task=task, **texts)
    return payload


def emit_task_event(tx: Transaction, event: PostEvent[Any], task: Task) -> None:
    event.emit(tx, lambda: build_task_event(event, task))


class TaskStartEvent(TaskEvent):
    agent_id: str
    """The agent that would run the task."""


class TaskBudgetRefusedEvent(TaskEvent, RefusalAmounts):
    agent_id: str
    reset_at: str


class TaskLimitExceededEvent(TaskFailedEvent):
    limit: TaskLimit


def _build_refusal_notification(event: TaskBudgetRefusedEvent) -> Notification:
    owner = f"agent {event.agent_id}" if event.cause == "agent" else "the swarm"
    amount = format_dollars(event.agent_budget_usd or event.global_budget_usd or 0)
    detail = f"The daily budget of {owner}, {amount}, is spent. It resets at {event.reset_at}."
    return build_task_notification(event.task, "refused by a budget", detail)


TASK_START = PreEvent(
    "pre.task.start",
    "An agent is about to claim or resume a task. After a block the task stays queued, and each later poll asks again.",
    TaskStartEvent,
    default_on_error="block",
)
TASK_STARTED = PostEvent("post.task.started", "A task was claimed or resumed.", TaskEvent, read_role=Role.WORKER)
TASK_BUDGET_REFUSED = PostEvent(
    "post.task.budgetRefused",
    "A task was not started, because a daily budget is spent. This fires once a day for each task.",
    TaskBudgetRefusedEvent,
    build_notification=_build_refusal_notification,
    notifies_by_default=True,
    read_role=Role.WORKER,
)
TASK_LIMIT_EXCEEDED = PostEvent(
    "post.task.limitExceeded",
    "A task was stopped by a cost limit or its timeout. `post.task.failed` fires too.",
    TaskLimitExceededEvent,
    build_notification=lambda event: build_task_notification(event.task, "stopped", event.failure_reason),
    read_role=Role.WORKER,
)


class PreviousTaskState(Result):
    status: TaskStatus | None
    """Null for a new task."""


class CurrentTaskState(Result):
    id: str
    title: str | None
    status: TaskStatus
    failure_reason: str | None
    agent_id: str | None
    creator_agent_id: str | None
    requested_by_user_id: str | None
    task_type: str | None
    tags: list[str]
    parent_task_id: str | None
    workflow_run_id: str | None
    last_updated_at: str


class TaskUpdatedEvent(EventPayload):
    model: Literal["swarm:task"]
    row_id: str
    """The task's id."""
    op: Literal["updated"]
    before: PreviousTaskState
    after: CurrentTaskState
    changed: list[str]
    """Always `["status"]`."""
    _metadata: EventMetadata = PrivateAttr()

    def get_metadata(self) -> EventMetadata:
        return self._metadata


def build_updated_event(previous_status: TaskStatus | None, task: Task) -> TaskUpdatedEvent:
    payload = TaskUpdatedEvent(
        model="swarm:task",
        row_id=task.id,
        op="updated",
        before=PreviousTaskState(status=previous_status),
        after=CurrentTaskState.model_validate(vars(task)),
        changed=["status"],
    )
    payload._metadata = TaskEvent(task=task).get_metadata()
    return payload


TASK_UPDATED = PostEvent(
    "post.task.updated",
    "A task was created, or its status changed.",
    TaskUpdatedEvent,
    read_role=Role.WORKER,
    aliases=["swarm:task.updated"],
)


class ExtensionRef(Result):
    id: str
    name: str


class TaskRequester(Result):
    user_id: str | None = None
    agent_id: str | None = None
    slack_user_id: str | None = None


class BlockedTaskContext(Result):
    context_key: str | None = None
    schedule_id: str | None = None
    workflow_run_id: str | None = None
    workflow_run_step_id: str | None = None
    parent_task_id: str | None = None
    vcs_repo: str | None = None
    slack_channel_id: str | None = None
    slack_thread_ts: str | None = None


class TaskBlockedEvent(EventPayload):
    extension: ExtensionRef
    """The extension that blocked the task."""
    reason: str
    origin: str
    source: str | None = None
    requester: TaskRequester
    context: BlockedTaskContext
    description: str
    """The first 500 characters of the requested task."""

    def get_metadata(self) -> EventMetadata:
        return EventMetadata(origin=self.origin)


def build_blocked_event(request: TaskCreateEvent, error: BlockedError, redactor: Redactor) -> TaskBlockedEvent:
    options = request.options
    return TaskBlockedEvent(
        extension=error.details["extension"],
        reason=error.message,
        origin=request.origin,
        source=options.source,
        requester=TaskRequester(
            user_id=options.requested_by_user_id, agent_id=options.creator_agent_id, slack_user_id=options.slack_user_id
        ),
        context=BlockedTaskContext.model_validate(vars(options)),
        description=redactor.redact_and_truncate(request.description, 500),
    )


TASK_BLOCKED = PostEvent(
    "post.task.blocked",
    "A `pre.task.create` handler blocked a task.",
    TaskBlockedEvent,
    build_notification=lambda event: Notification(
        summary=f"Task blocked by {event.extension.name}: {event.description}",
        id=event.extension.id,
        path=f"/settings/extensions/{event.extension.id}",
        detail=event.reason,
    ),
)
