from sqlalchemy import Boolean, Column, ForeignKey, Integer, Table

from swarmlet.storage.schema import Json, String, metadata

script_connections = Table(
    "script_connections",
    metadata,
    Column("id", String, primary_key=True),
    Column("slug", String, nullable=False),
    Column("display_name", String),
    Column("kind", String, nullable=False),
    Column("scope", String, nullable=False),
    Column("scope_id", String),
    Column("enabled", Boolean, nullable=False),
    Column("version", Integer, nullable=False),
    Column("given_url", String),
    Column("given_hosts", Json, nullable=False),
    Column("spec_url", String),
    Column("spec_server", String),
    # Contains the config key of a secret, never its value.
    Column("auth", Json, nullable=False),
    Column("shared_binding_id", String),
    Column("catalog_id", String),
    Column("operation_count", Integer, nullable=False),
    Column("generated_at", String),
    Column("generation_error", String),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
)

connection_catalogs = Table(
    "connection_catalogs",
    metadata,
    Column("connection_id", String, ForeignKey(script_connections.c.id, ondelete="CASCADE"), primary_key=True),
    # Both are JSON text, as the import process wrote it.
    Column("plans", String, nullable=False),
    Column("types", String, nullable=False),
    # The text of `openapiSpecJson`, for an export.
    Column("inline_spec", String),
)
