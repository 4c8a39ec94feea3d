"""The profile tables, their `db_query` view and their share of the storage quota."""

from sqlalchemy import Column, Index, Integer, Table

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

# The highest version of a field is its current text.
profile_versions = Table(
    "profile_versions",
    metadata,
    Column("id", String, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("field", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("change_source", String, nullable=False),
    Column("changed_by_agent_id", String),
    Column("change_reason", String),
    Column("content_hash", String, nullable=False),
    Column("previous_version_id", String),
    Column("created_at", String, nullable=False),
    Column("content", String, nullable=False),
    Index(None, "agent_id", "field", "version", unique=True),
)

# Each lead's latest `heartbeat-checklist` task.
checklist_tasks = Table(
    "checklist_tasks",
    metadata,
    Column("agent_id", String, primary_key=True),
    Column("task_id", String),
    Column("created_at", String, nullable=False),
)

_version = profile_versions.c
profile_versions_view = View(
    "context_versions",
    profile_versions,
    label_in_camel_case(profile_versions),
    row_filter=caller_can_manage(_version.agent_id),
    public_columns=["id", "agentId", "field"],
)
profile_storage = StorageCategory("profile versions", _version.changed_by_agent_id, sum_byte_lengths(_version.content))
