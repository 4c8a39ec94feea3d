from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.scripts.tables import scripts
from swarmlet.storage.schema import Json, String, metadata

script_endpoints = Table(
    "script_endpoints",
    metadata,
    Column("id", String, primary_key=True),
    Column("script_id", String, ForeignKey(scripts.c.id, ondelete="CASCADE"), nullable=False, index=True),
    Column("agent_id", String, nullable=False),
    # NULL for an endpoint without authentication.
    Column("token", Encrypted),
    Column("enabled", Boolean, nullable=False),
    Column("label", String),
    Column("version", Integer),
    Column("rate_limit_per_minute", Integer, nullable=False),
    # The rate limit's fixed window, which starts with its first call, and the number of calls in it.
    Column("window_ends_at", BigInteger, nullable=False),
    Column("window_calls", Integer, nullable=False),
    Column("call_count", BigInteger, nullable=False),
    Column("last_used_at", String),
    Column("created_at", String, nullable=False),
    # The `ModuleGraph` at the time that `version` was set.
    Column("pinned_modules", Json),
)
