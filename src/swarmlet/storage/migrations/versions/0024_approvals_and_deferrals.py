"""Approval requests, their Slack messages, and the waits of deferred tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "approval_requests",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("status", STRING, nullable=False),
        sa.Column("created_by_agent_id", STRING),
        sa.Column("source_task_id", STRING),
        sa.Column("follow_up_task_id", STRING),
        sa.Column("workflow_run_id", STRING),
        sa.Column("workflow_run_step_id", STRING),
        sa.Column("timeout_seconds", sa.Integer()),
        sa.Column("expires_at", STRING),
        sa.Column("due_at", sa.BigInteger()),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.Column("resolved_at", STRING),
        sa.Column("resolved_by", STRING),
        sa.Column("resolution_reason", STRING),
        sa.Column("title", STRING, nullable=False),
        sa.Column("approvers", sa.Text(), nullable=False),
        sa.Column("notification_channels", sa.Text(), nullable=False),
        sa.Column("questions", sa.Text(), nullable=False),
        sa.Column("responses", sa.Text()),
        sa.PrimaryKeyConstraint("seq", name="pk_approval_requests"),
    )
    op.create_index("ix_approval_requests_id", "approval_requests", ["id"], unique=True)
    op.create_index("ix_approval_requests_status_seq", "approval_requests", ["status", "seq"])
    for column in ("created_by_agent_id", "source_task_id", "follow_up_task_id", "workflow_run_id", "resolved_at"):
        op.create_index(f"ix_approval_requests_{column}", "approval_requests", [column])
    op.create_table(
        "slack_approval_posts",
        sa.Column("request_id", STRING, nullable=False),
        sa.Column("ts", STRING, nullable=False),
        sa.Column("channel_id", STRING, nullable=False),
        sa.PrimaryKeyConstraint("request_id", "ts", "channel_id", name="pk_slack_approval_posts"),
        sa.ForeignKeyConstraint(["request_id"], ["approval_requests.id"], ondelete="CASCADE"),
    )
    op.create_table(
        "task_waits",
        sa.Column("subject", STRING, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.PrimaryKeyConstraint("subject", "task_id", name="pk_task_waits"),
    )
    op.create_index("ix_task_waits_task_id", "task_waits", ["task_id"])
    op.add_column("schedules", sa.Column("waiting_task_id", STRING))
    op.add_column("schedules", sa.Column("wake_on", sa.Text()))
    op.create_index("ix_schedules_waiting_task_id", "schedules", ["waiting_task_id"])
