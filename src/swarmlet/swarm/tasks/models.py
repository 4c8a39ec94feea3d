from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from swarmlet.core.models import Arguments, Id, Result, Trimmed, require_non_blank

TaskStatus = Literal[
    "backlog",
    "unassigned",
    "offered",
    "reviewing",
    "pending",
    "in_progress",
    "paused",
    "completed",
    "failed",
    "cancelled",
    "skipped",
    "superseded",
]
UNSUCCESSFUL_STATUSES: tuple[TaskStatus, ...] = ("failed", "cancelled")
SATISFYING_STATUSES: tuple[TaskStatus, ...] = ("completed", "skipped")
"""A task in one of these no longer blocks its dependents."""
FINAL_STATUSES: tuple[TaskStatus, ...] = (*SATISFYING_STATUSES, *UNSUCCESSFUL_STATUSES, "superseded")
OPEN_STATUSES: tuple[TaskStatus, ...] = tuple(status for status in get_args(TaskStatus) if status not in FINAL_STATUSES)

RoutingReason = Literal["human_pinned", "skill", "continuity", "reroute_fault", "overflow"]
LongText = Annotated[str, Field(max_length=1_000_000)]
MaxCostUsd = Annotated[float, Field(gt=0, le=10**9)]
TimeoutSeconds = Annotated[int, Field(ge=1, le=365 * 24 * 3600)]
TaskLimit = Literal["maxCostUsd", "timeoutSeconds", "dailyBudgetUsd"]
SteerMode = Literal["queue", "steer"]
Note = Annotated[str, Field(max_length=100_000)]


class FollowUpConfig(Arguments):
    disabled: bool = False
    """Do not create a follow-up task for the lead when this task ends."""
    on_completed: str | None = Field(None, max_length=4000)
    """Added to the lead's follow-up if the task completes."""
    on_failed: str | None = Field(None, max_length=4000)
    """Added to the lead's follow-up if the task fails."""


class Task(Result):
    id: str
    key: str
    agent_id: str | None
    """Null while the task is not assigned to an agent."""
    creator_agent_id: str | None = None
    task: str
    """The task's instructions."""
    title: str | None = None
    status: TaskStatus
    source: str
    task_type: str | None = None
    tags: list[str]
    priority: int
    depends_on: list[str]
    parent_task_id: str | None = None
    superseded_by: str | None = None
    """The id of the task that continues this superseded or deferred task."""
    offered_to: str | None = None
    offered_at: str | None = None
    accepted_at: str | None = None
    rejection_reason: str | None = None
    required_capabilities: list[str] | None = None
    routing_reason: RoutingReason | None = None
    routing_note: str | None = None
    progress: str | None = None
    output: str | None = None
    failure_reason: str | None = None
    created_at: str
    last_updated_at: str
    finished_at: str | None = None
    schedule_id: str | None = None
    workflow_run_id: str | None = None
    workflow_run_step_id: str | None = None
    context_key: str | None = None
    output_schema: dict[str, Any] | None = None
    follow_up_config: FollowUpConfig | None = None
    slack_channel_id: str | None = None
    slack_thread_ts: str | None = None
    slack_user_id: str | None = None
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
    requested_by_user_id: str | None = None
    max_cost_usd: float | None = None
    timeout_seconds: int | None = None
    exceeded_limit: TaskLimit | None = None
    """The limit that stopped this failed task."""
    origin: str | None = Field(None, exclude=True)
    causes: list[str] | None = None
    """The hooks and follow-ups that led to this task, oldest first."""

    @property
    def assignee_id(self) -> str | None:
        """The id of the agent that the task is assigned or offered to."""
        return self.agent_id or self.offered_to


def describe_final_status(task: Task) -> str:
    successor = f" Its successor is task {task.superseded_by}." if task.superseded_by else ""
    return f"Task {task.id} is already {task.status}, which is a final status.{successor}"


_AttachmentText = Annotated[str, Field(min_length=1, max_length=4096)]


class Attachment(Arguments):
    kind: Literal["url", "agent-fs", "shared-fs", "page"]
    name: _AttachmentText
    url: _AttachmentText | None = None
    path: _AttachmentText | None = None
    page_id: _AttachmentText | None = None
    org_id: _AttachmentText | None = None
    drive_id: _AttachmentText | None = None
    mime_type: _AttachmentText | None = None
    size_bytes: int | None = Field(None, ge=0)
    sha256: _AttachmentText | None = None
    intent: _AttachmentText | None = None
    description: _AttachmentText | None = None
    is_primary: bool | None = None

    @model_validator(mode="after")
    def _require_location(self) -> Self:
        field_name, location = {"url": ("url", self.url), "page": ("pageId", self.page_id)}.get(
            self.kind, ("path", self.path)
        )
        if not location:
            raise ValueError(f"an attachment of kind {self.kind} requires `{field_name}`")
        return self


class Citation(Arguments):
    index: int = Field(ge=1, le=100)
    kind: Literal["task", "memory", "github", "slack", "agent-fs", "page", "script-run", "url"]
    ref: _AttachmentText
    label: _AttachmentText | None = None
    quote: _AttachmentText | None = None
    verifies: _AttachmentText | None = None
    general: bool | None = None


class Learning(Arguments):
    text: Annotated[Note, AfterValidator(require_non_blank)]
    workstream: Id | None = None
    tags: list[Id] = Field([], max_length=50)


HEARTBEAT_TYPES = ("heartbeat", "heartbeat-checklist", "boot-triage")


def remove_duplicates(items: list[str]) -> list[str]:
    return list(dict.fromkeys(items))


TaskText = Annotated[LongText, AfterValidator(require_non_blank)]
TaskType = Annotated[str, Field(max_length=50)]
Priority = Annotated[int, Field(ge=0, le=100, description="Tasks with a higher priority are claimed first.")]
Tags = Annotated[list[Id], Field(max_length=100), AfterValidator(remove_duplicates)]
Dependencies = Annotated[
    list[Id],
    Field(max_length=1000, description="Tasks that must complete first. If one fails or is cancelled, this one fails."),
    AfterValidator(remove_duplicates),
]
Label = Annotated[str, Field(max_length=512)]
Source = Annotated[str, Field(min_length=1, max_length=50)]
Directory = Annotated[str, Field(max_length=4096)]
ModelTier = Literal["smol", "regular", "smart", "ultra"]
Effort = Literal["off", "low", "medium", "high", "xhigh", "max"]


class NewTask(Arguments):
    """The fields that a task's creator can set."""

    task: TaskText
    """The task's instructions."""
    agent_id: Id | None = None
    """The agent to assign it to. Requires `routingReason` and `routingNote`. Omit all three for the pool."""
    routing_reason: RoutingReason | None = None
    """Why this agent: chosen by a person, its skill, continuity of earlier work, a fault, or overflow."""
    routing_note: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] | None = None
    """An explanation of the choice of agent, in at least 10 characters."""
    offered_to: Id | None = None
    """An agent that may accept or reject the task."""
    title: Annotated[Label, Trimmed] | None = None
    task_type: TaskType | None = None
    tags: Tags = []
    priority: Priority = 50
    depends_on: Dependencies = []
    parent_task_id: Id | None = None
    """Without `agentId`, the new task is assigned to this parent task's agent."""
    required_capabilities: Tags | None = None
    """Only an agent with all of these capabilities can claim the task."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema. The task can complete only with a JSON output that matches it."""
    follow_up_config: FollowUpConfig | None = None
    key: Label = "shared/"
    source: Source | None = None
    """The task's source. Defaults to `api` over REST, and otherwise to `mcp`."""
    context_key: Label | None = None
    """The default KV namespace for calls made while working on this task."""
    dir: Directory | None = None
    vcs_repo: Label | None = None
    model: Label | None = None
    model_tier: ModelTier | None = None
    effort: Effort | None = None
    max_cost_usd: MaxCostUsd | None = None
    """The task fails once it has cost more than this."""
    timeout_seconds: TimeoutSeconds | None = None
    """The task fails once it has been in progress for this long."""
    slack_channel_id: Label | None = None
    slack_thread_ts: Label | None = None
    slack_user_id: Label | None = None
    requested_by_user_id: Label | None = None


def is_heartbeat(task: NewTask | Task) -> bool:
    return task.task_type in HEARTBEAT_TYPES or "heartbeat" in task.tags


class TaskArguments(Arguments):
    aliases: ClassVar = {"id": "taskId"}

    task_id: Id


SupersedeReason = Literal["graceful_shutdown", "context_limits", "manual_supersede", "crash_recovery"]

RESUME_TYPE = "resume"
DEFERRED_TYPE = "deferred"
HITL_FOLLOW_UP_TYPE = "hitl-follow-up"
CONTINUATION_TYPES = (DEFERRED_TYPE, HITL_FOLLOW_UP_TYPE)
FOLLOW_UP_TYPE = "follow-up"
WORKFLOW_STEP_FAILURE = "superseded_workflow_task"
