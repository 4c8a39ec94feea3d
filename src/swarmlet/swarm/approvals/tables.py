"""The table of approval requests, and its `db_query` view."""

from sqlalchemy import BigInteger, Column, ColumnElement, Index, Integer, Table, and_

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

approval_requests = Table(
    "approval_requests",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("status", String, nullable=False),
    Column("created_by_agent_id", String, index=True),
    Column("source_task_id", String, index=True),
    Column("follow_up_task_id", String, index=True),
    Column("workflow_run_id", String, index=True),
    Column("workflow_run_step_id", String),
    Column("timeout_seconds", Integer),
    Column("expires_at", String),
    # When a pending request times out or is cancelled automatically, in epoch milliseconds.
    Column("due_at", BigInteger),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
    Column("resolved_at", String, index=True),
    Column("resolved_by", String),
    Column("resolution_reason", String),
    Column("title", String, nullable=False),
    Column("approvers", Json, nullable=False),
    Column("notification_channels", Json, nullable=False),
    Column("questions", Json, nullable=False),
    Column("responses", Json),
    Index(None, "status", "seq"),
)
_c = approval_requests.c


def is_answerable(now_ms: int | ColumnElement[int]) -> ColumnElement[bool]:
    """Return the condition for a request that is pending and not overdue at `now_ms`."""
    return and_(_c.status == "pending", _c.due_at.is_(None) | (_c.due_at > now_ms))


approval_requests_view = View(
    "approval_requests",
    approval_requests,
    label_in_camel_case(approval_requests, exclude=["due_at"]),
    row_filter=caller_can_manage(_c.created_by_agent_id),
    public_columns=["id", "workflowRunId"],
)

approval_requests_storage = StorageCategory("approval requests", _c.created_by_agent_id, sum_byte_lengths(_c.questions))
