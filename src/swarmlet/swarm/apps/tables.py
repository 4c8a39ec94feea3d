from sqlalchemy import Column, Double, Index, Integer, Table

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, Serial, String, create_sequence_column, metadata, sum_byte_lengths

apps = Table(
    "apps",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False),
    Column("description", String, nullable=False),
    # Random on each change, so it also differs from that of a deleted app with the same id.
    Column("revision", String, nullable=False),
    Column("created_by_agent_id", String),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
    # Only the definition's models and queries, as JSON. Row operations read only this column.
    Column("layout", String, nullable=False),
    Column("definition", Json, nullable=False),
)

app_models = Table(
    "app_models",
    metadata,
    create_sequence_column(),
    Column("app_id", String, nullable=False),
    Column("name", String, nullable=False),
    Column("row_count", Integer, nullable=False),
    Index(None, "app_id", "name", unique=True),
)

app_rows = Table(
    "app_rows",
    metadata,
    create_sequence_column(),
    Column("model_seq", Serial, nullable=False),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
    Column("created_by", String, nullable=False),
    Column("updated_by", String, nullable=False),
    # A JSON object. Unset columns are omitted. Values of columns that were removed from the definition are retained.
    Column("cells", String, nullable=False),
    Index(None, "model_seq", "seq"),
)

# Column indexes are stored as rows, so that an app never changes the database schema.
app_row_keys = Table(
    "app_row_keys",
    metadata,
    Column("model_seq", Serial, primary_key=True),
    Column("column_name", String, primary_key=True),
    Column("number", Double, primary_key=True),
    Column("text", String, primary_key=True),
    Column("row_seq", Serial, primary_key=True, index=True),
)

rows_storage = StorageCategory("app rows", app_rows.c.updated_by, sum_byte_lengths(app_rows.c.cells))
