from typing import Any, ClassVar, Literal, get_args

from swarmlet.core.models import Arguments, Id, Result

ScheduleType = Literal["recurring", "one_time"]
TargetType = Literal["agent-task", "workflow", "script"]
VcsWakeEvent = Literal["vcs.pr.merged", "vcs.pr.checks_done"]
VCS_WAKE_EVENTS = get_args(VcsWakeEvent)


class Schedule(Result):
    id: str
    name: str
    description: str | None = None
    enabled: bool
    schedule_type: ScheduleType
    cron_expression: str | None = None
    interval_ms: int | None = None
    timezone: str
    when: str
    """A description of its timing."""
    target_type: TargetType
    task_template: str | None = None
    task_template_preview: str | None = None
    """Replaces `taskTemplate` in a list."""
    task_type: str | None = None
    tags: list[str]
    priority: int
    target_agent_id: str | None = None
    model: str | None = None
    workflow_id: str | None = None
    script_name: str | None = None
    script_version: int | None = None
    """The pinned version. If absent, each firing runs the newest."""
    script_args: Any = None
    waiting_task_id: str | None = None
    """For the timer of `defer-task`: the continuation that it wakes."""
    last_run_at: str | None = None
    next_run_at: str | None = None
    next_runs: list[str]
    """Its next five fire times."""
    consecutive_errors: int
    last_error_at: str | None = None
    last_error_message: str | None = None
    created_by_agent_id: str | None = None
    created_at: str
    last_updated_at: str


class ScheduleArguments(Arguments):
    aliases: ClassVar = {"scheduleId": "id"}

    id: Id | None = None
    name: Id | None = None
    """Identifies the schedule if `id` is omitted."""
