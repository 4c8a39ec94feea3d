from sqlalchemy import BigInteger, Column, Index, Integer, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.storage.schema import Json, String, metadata

oauth_apps = Table(
    "oauth_apps",
    metadata,
    Column("provider", String, primary_key=True),
    Column("client_id", String, nullable=False),
    Column("client_secret", Encrypted, nullable=False),
    Column("settings", Json, nullable=False),
)

oauth_requests = Table(
    "oauth_requests",
    metadata,
    Column("state_hash", String, primary_key=True),
    Column("provider", String, nullable=False),
    Column("label", String, nullable=False),
    Column("redirect_uri", String, nullable=False),
    Column("code_verifier", Encrypted, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
)

oauth_authorizations = Table(
    "oauth_authorizations",
    metadata,
    Column("id", String, primary_key=True),
    Column("provider", String, nullable=False),
    Column("label", String, nullable=False),
    Column("account_email", String),
    Column("scope", String),
    Column("status", String, nullable=False),
    Column("last_error", String),
    Column("access_token", Encrypted),
    Column("refresh_token", Encrypted),
    Column("expires_at", BigInteger),
    Column("refresh_due_at", BigInteger),
    Column("refresh_tried_at", BigInteger),
    # Incremented by every update, including a failed refresh, so that a caller that waited does not refresh again.
    Column("revision", Integer, nullable=False),
    Index(None, "provider", "label", unique=True),
)
