from sqlalchemy import Column, ForeignKey, Integer, Table

from swarmlet.core.encryption import Encrypted
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.schema import String, metadata

# The columns that a durable run has in addition to its `script_runs` row.
durable_runs = Table(
    "durable_runs",
    metadata,
    Column("id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("driver", String, nullable=False),
    # `active` (queued or executing), `parked` (suspended) or `ended`.
    Column("phase", String, nullable=False, index=True),
    # A fencing token: only the attempt with this number may write. Each new attempt increments it.
    Column("attempt", Integer, nullable=False),
    # The number of consecutive attempts that were interrupted by an error.
    Column("mishaps", Integer, nullable=False),
    Column("seed", String, nullable=False),
    Column("resumed_at_position", Integer, nullable=False),
    Column("ended_at", String, index=True),
    # The original source and args. The copies in `script_runs` are redacted.
    Column("input", Encrypted, nullable=False),
)
