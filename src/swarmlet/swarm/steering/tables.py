"""The table of steering messages, and its `db_query` view."""

from sqlalchemy import Column, Table

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View

steering_messages = Table(
    "steering_messages",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("task_id", String, nullable=False, index=True),
    Column("status", String, nullable=False),
    Column("mode", String, nullable=False),
    Column("delivered_mode", String),
    Column("source", String, nullable=False),
    Column("created_by_kind", String, nullable=False),
    Column("created_by_agent_id", String),
    Column("created_by_user_id", String),
    Column("promoted_task_id", String),
    Column("created_at", String, nullable=False),
    Column("delivered_at", String),
    Column("handled_at", String),
    Column("handled_note", String),
    Column("body", String, nullable=False),
)

_c = steering_messages.c
messages_view = View("task_steering_messages", steering_messages, [column for column in _c if column.name != "seq"])
messages_storage = StorageCategory("steering messages", _c.created_by_agent_id, sum_byte_lengths(_c.body))
