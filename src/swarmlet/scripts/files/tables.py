"""The tables of the database drive."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, func

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Serial, String, create_sequence_column, metadata

SHARED_OWNER = ""

drive_entries = Table(
    "drive_entries",
    metadata,
    create_sequence_column(),
    # The agent whose `/afs/private` contains the entry, or SHARED_OWNER.
    Column("owner", String, nullable=False),
    Column("parent", String, nullable=False),
    Column("name", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("size", Integer, nullable=False),
    Column("mode", Integer, nullable=False),
    Column("mtime", BigInteger, nullable=False),
    # The agent whose storage quota the entry counts toward.
    Column("written_by", String),
    Index(None, "owner", "parent", "name", unique=True),
)

# An append inserts a row, so its cost is independent of the file's size.
drive_pieces = Table(
    "drive_pieces",
    metadata,
    Column("entry", Serial, ForeignKey(drive_entries.c.seq, ondelete="CASCADE"), primary_key=True),
    Column("ends_at", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# A single row with the total, so that a write does not sum the entries.
drive_usage = Table(
    "drive_usage",
    metadata,
    Column("drive", String, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)

files_storage = StorageCategory(
    "files", func.coalesce(drive_entries.c.written_by, drive_entries.c.owner), drive_entries.c.size
)
