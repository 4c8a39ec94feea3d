"""Agents' sessions, with their transcripts and costs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "active_sessions",
        sa.Column("id", STRING, nullable=False),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("task_id", STRING),
        sa.Column("trigger_type", STRING, nullable=False),
        sa.Column("inbox_message_id", STRING),
        sa.Column("task_description", STRING),
        sa.Column("runner_session_id", STRING),
        sa.Column("provider_session_id", STRING),
        sa.Column("runtime_instance_id", STRING),
        sa.Column("started_at", STRING, nullable=False),
        sa.Column("last_heartbeat_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_active_sessions"),
    )
    op.create_index("ix_active_sessions_task_id", "active_sessions", ["task_id"], unique=True)
    op.create_table(
        "session_logs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("task_id", STRING),
        sa.Column("session_id", STRING, nullable=False),
        sa.Column("iteration", sa.Integer(), nullable=False),
        sa.Column("cli", STRING, nullable=False),
        sa.Column("line_number", sa.Integer(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("content", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_session_logs"),
    )
    op.create_index("ix_session_logs_created_at", "session_logs", ["created_at"])
    op.create_index("ix_session_logs_session_id_line_number", "session_logs", ["session_id", "line_number"])
    op.create_index("ix_session_logs_task_id_seq", "session_logs", ["task_id", "seq"])
    op.create_table(
        "session_costs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("session_id", STRING, nullable=False),
        sa.Column("task_id", STRING),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("total_cost_usd", sa.Double()),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.Column("reasoning_output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("thinking_tokens", sa.BigInteger(), nullable=False),
        sa.Column("duration_ms", sa.BigInteger(), nullable=False),
        sa.Column("num_turns", sa.BigInteger()),
        sa.Column("model", STRING),
        sa.Column("provider", STRING),
        sa.Column("is_error", sa.Boolean(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_session_costs"),
    )
    op.create_index("ix_session_costs_created_at", "session_costs", ["created_at"])
    op.create_index("ix_session_costs_task_id", "session_costs", ["task_id"])
