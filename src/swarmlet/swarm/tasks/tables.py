from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, text

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, Serial, String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, label_in_camel_case


def _build_index_predicate(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def _build_sparse_index(column_name: str, *other_column_names: str) -> Index:
    """Return a partial index that omits rows where `column_name` is null."""
    return Index(None, column_name, *other_column_names, **_build_index_predicate(f"{column_name} IS NOT NULL"))


# Large columns come last, because SQLite reads a row's columns in order.
tasks = Table(
    "tasks",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("status", String, nullable=False),
    Column("agent_id", String),
    Column("creator_agent_id", String),
    Column("is_heartbeat", Boolean, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("created_at", String, nullable=False, index=True),
    Column("last_updated_at", String, nullable=False, index=True),
    Column("finished_at", String),
    Column("key", String, nullable=False),
    Column("source", String, nullable=False),
    Column("task_type", String),
    Column("tags", Json, nullable=False),
    Column("depends_on", Json, nullable=False),
    Column("parent_task_id", String),
    Column("superseded_by", String),
    Column("offered_to", String),
    Column("offered_at", String),
    Column("accepted_at", String),
    Column("required_capabilities", Json),
    Column("routing_reason", String),
    Column("routing_note", String),
    Column("schedule_id", String),
    Column("workflow_run_id", String),
    Column("workflow_run_step_id", String),
    Column("context_key", String),
    Column("slack_channel_id", String),
    Column("slack_thread_ts", String),
    Column("slack_user_id", String),
    Column("requested_by_user_id", String),
    Column("dir", String),
    Column("vcs_repo", String),
    Column("model", String),
    Column("model_tier", String),
    Column("effort", String),
    Column("title", String),
    Column("rejection_reason", String),
    Column("failure_reason", String),
    Column("progress", String),
    Column("follow_up_config", Json),
    Column("output_schema", Json),
    Column("task", String, nullable=False),
    Column("output", String),
    Column("origin", String),
    Column("causes", Json),
    Column("max_cost_usd", Double),
    Column("timeout_seconds", Integer),
    Column("exceeded_limit", String),
    Column("vcs_provider", String),
    Column("vcs_event_type", String),
    Column("vcs_number", Integer),
    Column("vcs_comment_id", BigInteger),
    Column("vcs_author", String),
    Column("vcs_url", String),
    Column("vcs_installation_id", BigInteger),
    Column("vcs_node_id", String),
    Index(None, "status", "last_updated_at"),
    Index(None, "agent_id", "status", "last_updated_at", **_build_index_predicate("finished_at IS NOT NULL")),
    Index(None, "status", "created_at", **_build_index_predicate("finished_at IS NOT NULL")),
    # With `status` first, SQLite would use this index for other orderings and sort every finished task.
    _build_sparse_index("finished_at", "status"),
    _build_sparse_index("agent_id", "last_updated_at"),
    _build_sparse_index("agent_id", "created_at"),  # For `db_query`: an outer join cannot start from `created_at`.
    _build_sparse_index("task_type", "last_updated_at"),
    _build_sparse_index("offered_to", "status"),
    _build_sparse_index("parent_task_id"),
    _build_sparse_index("schedule_id"),
)
# The queue: open tasks in claim order. Queries that use only this index do not slow down as history grows.
Index(
    "ix_tasks_open",
    tasks.c.status,
    tasks.c.agent_id,
    tasks.c.priority.desc(),
    tasks.c.seq,
    *tasks.c["is_heartbeat", "source", "task_type", "finished_at"],  # Covers count queries.
    **_build_index_predicate("finished_at IS NULL"),
)
is_open = tasks.c.finished_at.is_(None)

# The number of finished tasks in each category. An empty string represents null.
task_tallies = Table(
    "task_tallies",
    metadata,
    Column("agent_id", String, primary_key=True),
    Column("status", String, primary_key=True),
    Column("source", String, primary_key=True),
    Column("task_type", String, primary_key=True),
    Column("is_heartbeat", Boolean, primary_key=True),
    Column("total", BigInteger, nullable=False),
)

# See `trigram_index`. A slot identifies one bucket of one block.
task_trigrams = Table(
    "task_trigrams",
    metadata,
    Column("slot", Serial, primary_key=True, autoincrement=False),
    Column("bits", LargeBinary, nullable=False),
)

# These three tables duplicate JSON lists in `tasks`, so that tasks can be queried by their elements.
task_capabilities = Table(
    "task_capabilities",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("capability", String, primary_key=True),
)

task_tags = Table(
    "task_tags",
    metadata,
    Column("tag", String, primary_key=True),
    Column("task_id", String, primary_key=True),
)

task_dependencies = Table(
    "task_dependencies",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("depends_on", String, primary_key=True, index=True),
)

# What each waiting continuation waits for. `subject` is a task's id, or names an event of a pull request.
task_waits = Table(
    "task_waits",
    metadata,
    Column("subject", String, primary_key=True),
    Column("task_id", String, primary_key=True, index=True),
)

task_logs = Table(
    "task_logs",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False),
    Column("task_id", String, nullable=False, index=True),
    Column("event_type", String, nullable=False),
    Column("agent_id", String),
    Column("old_value", String),
    Column("new_value", String),
    Column("created_at", String, nullable=False),
)

task_attachments = Table(
    "task_attachments",
    metadata,
    create_sequence_column(),
    Column("task_id", String, nullable=False, index=True),
    Column("attachment", Json, nullable=False),
)

task_citations = Table(
    "task_citations",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("citation", Json, nullable=False),
)


tasks_view = View("agent_tasks", tasks, label_in_camel_case(tasks, exclude=["is_heartbeat", "origin", "causes"]))

tasks_storage = StorageCategory("tasks", tasks.c.creator_agent_id, sum_byte_lengths(tasks.c.task))
