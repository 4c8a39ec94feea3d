from sqlalchemy import Boolean, Column, Float, ForeignKey, Index, Integer, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata

extensions = Table(
    "extensions",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True, unique=True),
    Column("description", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("active_version", Integer, nullable=False),
    Column("status", String, nullable=False),
    Column("shadow", Boolean, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("config", Encrypted, nullable=False),
    # What the active version registered when it was last loaded, so that no event has to wait to learn it.
    Column("handlers", Json, nullable=False),
    # New with each change after which servers must load it again.
    Column("revision", String, nullable=False),
    Column("consecutive_failures", Integer, nullable=False),
    Column("last_error", Json),
    Column("created_by_agent_id", String),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
)

extension_versions = Table(
    "extension_versions",
    metadata,
    Column("extension_id", String, ForeignKey("extensions.id", ondelete="CASCADE"), primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("manifest", Json, nullable=False),
    Column("files", Json, nullable=False),
    Column("content_hash", String, nullable=False),
    Column("changed_by_agent_id", String),
    Column("changed_at", String, nullable=False),
)

extension_runs = Table(
    "extension_runs",
    metadata,
    create_sequence_column(),
    Column("extension_id", String, ForeignKey("extensions.id", ondelete="CASCADE"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("event", String, nullable=False),
    Column("action", String, nullable=False),
    Column("duration_ms", Float, nullable=False),
    Column("details", Json, nullable=False),
    Column("created_at", String, nullable=False),
    Index(None, "extension_id", "seq"),
)

extension_events = Table(
    "extension_events",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False),
    Column("name", String, nullable=False),
    Column("payload", Encrypted, nullable=False),
    Column("exempt", String),
    Column("created_at", String, nullable=False),
    Index(None, "name", "seq"),
)
