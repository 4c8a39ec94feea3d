from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table, case, func

from swarmlet.core.identity import OPERATOR_ID
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

schedules = Table(
    "schedules",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True, unique=True),
    Column("owner", String, nullable=False),
    Column("description", String),
    Column("enabled", Boolean, nullable=False),
    Column("schedule_type", String, nullable=False),
    Column("cron_expression", String),
    Column("interval_ms", BigInteger),
    Column("timezone", String, nullable=False),
    Column("run_at", String),
    Column("target_type", String, nullable=False),
    Column("task_template", String),
    Column("task_type", String),
    Column("tags", Json, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("target_agent_id", String),
    Column("model", String),
    Column("workflow_id", String),
    Column("script_name", String),
    Column("script_args", Json),
    Column("last_run_at", String),
    Column("next_run_at", String),
    Column("consecutive_errors", Integer, nullable=False),
    Column("last_error_at", String),
    Column("last_error_message", String),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
    Column("script_version", Integer),
    # Set with `script_version`, because a script that is deleted and saved again reuses version numbers.
    Column("pinned_script_id", String),
    # For the timer of a deferred task: the continuation that it wakes, and the condition that wakes it earlier.
    Column("waiting_task_id", String, index=True),
    Column("wake_on", Json),
    # The `ModuleGraph` at the time that `script_version` was set.
    Column("pinned_modules", Json),
)

# Links a schedule to the runs that it started. A row is deleted with its run.
schedule_runs = Table(
    "schedule_runs",
    metadata,
    create_sequence_column(),
    Column("schedule_id", String, ForeignKey(schedules.c.id, ondelete="CASCADE"), nullable=False),
    Column("run_id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), nullable=False, index=True),
    Index(None, "schedule_id", "seq"),
)

PRIVATE_COLUMNS = ("script_args", "last_error_message")
"""Visible only to the schedule's owner, leads and the operator."""
_can_manage = caller_can_manage(schedules.c.owner)
schedules_view = View(
    "scheduled_tasks",
    schedules,
    [
        *label_in_camel_case(
            schedules, exclude=["owner", "pinned_modules", "pinned_script_id", "run_at", "wake_on", *PRIVATE_COLUMNS]
        ),
        case((_can_manage, schedules.c.script_args)).label("scriptArgs"),
        case((_can_manage, schedules.c.last_error_message)).label("lastErrorMessage"),
        func.nullif(schedules.c.owner, OPERATOR_ID, type_=schedules.c.owner.type).label("createdByAgentId"),
    ],
)

# agent-swarm's scripts recognize a scheduled run by this prefix, in the source that its `sourceHash` refers to.
run_sources_view = View(
    "script_run_sources",
    schedule_runs.join(script_runs),
    [script_runs.c.id.label("hash"), ("// Scheduled run of " + script_runs.c.script_name).label("source")],
    row_filter=caller_can_manage(script_runs.c.agent_id),
    public_columns=["hash"],
)

schedules_storage = StorageCategory(
    "schedules", schedules.c.owner, sum_byte_lengths(schedules.c.task_template, schedules.c.script_args)
)
