from sqlalchemy import BigInteger, Column, ForeignKey, Integer, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata

notification_channels = Table(
    "notification_channels",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True, unique=True),
    Column("type", String, nullable=False),
    # A webhook's URL often contains a token.
    Column("url", Encrypted),
    Column("secret", Encrypted),
    Column("slack_channel_id", String),
    Column("events", Json),
    Column("created_at", String, nullable=False),
    # The delivery that has not been attempted yet, which new notifications join.
    Column("open_delivery_id", String),
    Column("open_notification_count", Integer, nullable=False),
    # The time at which the rate limit allows a full burst again.
    Column("burst_restored_at_ms", BigInteger, nullable=False),
    Column("last_delivered_at", String),
    Column("consecutive_failures", Integer, nullable=False),
    Column("last_error", String),
)

# The content of the deliveries that are in the outbox. A row is deleted with its delivery.
pending_notifications = Table(
    "pending_notifications",
    metadata,
    create_sequence_column(),
    Column(
        "channel_id", String, ForeignKey(notification_channels.c.id, ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("delivery_id", String, nullable=False, index=True),
    Column("notification", Json, nullable=False),
)
