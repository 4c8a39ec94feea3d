"""Slack's messages, threads and replies."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "slack_messages",
        sa.Column("channel_id", STRING, nullable=False),
        sa.Column("ts", STRING, nullable=False),
        sa.Column("user_id", STRING, nullable=False),
        sa.Column("requested_at", sa.BigInteger()),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("channel_id", "ts", name="pk_slack_messages"),
    )
    op.create_index("ix_slack_messages_created_at", "slack_messages", ["created_at"])
    op.create_index("ix_slack_messages_user_id_requested_at", "slack_messages", ["user_id", "requested_at"])
    op.create_table(
        "slack_threads",
        sa.Column("channel_id", STRING, nullable=False),
        sa.Column("thread_ts", STRING, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.PrimaryKeyConstraint("channel_id", "thread_ts", name="pk_slack_threads"),
    )
    op.create_table(
        "slack_replies",
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("task_id", name="pk_slack_replies"),
    )
    op.create_index("ix_slack_replies_created_at", "slack_replies", ["created_at"])
