"""Notification channels and their pending notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "notification_channels",
        *(sa.Column(name, STRING, nullable=False) for name in ("id", "name", "type")),
        sa.Column("url", sa.Text()),
        sa.Column("secret", sa.Text()),
        sa.Column("slack_channel_id", STRING),
        sa.Column("events", sa.Text()),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("open_delivery_id", STRING),
        sa.Column("open_notification_count", sa.Integer(), nullable=False),
        sa.Column("burst_restored_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("last_delivered_at", STRING),
        sa.Column("consecutive_failures", sa.Integer(), nullable=False),
        sa.Column("last_error", STRING),
        sa.PrimaryKeyConstraint("id", name="pk_notification_channels"),
    )
    op.create_index("ix_notification_channels_name", "notification_channels", ["name"], unique=True)
    op.create_table(
        "pending_notifications",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("channel_id", STRING, nullable=False),
        sa.Column("delivery_id", STRING, nullable=False),
        sa.Column("notification", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_pending_notifications"),
        sa.ForeignKeyConstraint(
            ["channel_id"], ["notification_channels.id"], name="fk_pending_notifications_channel_id", ondelete="CASCADE"
        ),
    )
    for column in ("channel_id", "delivery_id"):
        op.create_index(f"ix_pending_notifications_{column}", "pending_notifications", [column])
