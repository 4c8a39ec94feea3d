from sqlalchemy import Boolean, Column, Table

from swarmlet.storage.schema import Json, String, metadata

credential_bindings = Table(
    "credential_bindings",
    metadata,
    Column("id", String, primary_key=True),
    # `default` for the built-in one, `user`, `first-use`, or `connection`, whose id it then shares.
    Column("source", String, nullable=False),
    Column("scope", String, nullable=False),
    Column("scope_id", String),
    Column("active", Boolean, nullable=False),
    # Null for a connection without authentication, whose binding only allows hosts.
    Column("config_key", String, index=True),
    Column("oauth_authorization_id", String),
    Column("header_template", String),
    Column("query_template", String),
    Column("allowed_hosts", Json, nullable=False),
    # For a connection: the hosts that may resolve to private addresses, whether or not they receive the secret.
    Column("vouched_hosts", Json, nullable=False),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
)
