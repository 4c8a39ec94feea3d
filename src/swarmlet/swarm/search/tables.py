from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, text

from swarmlet.storage.schema import String, metadata

search_entries = Table(
    "search_entries",
    metadata,
    Column("corpus", String, primary_key=True),
    Column("id", String, primary_key=True),
    # Increases with each change to the corpus, in commit order, so that an index can read only newer changes.
    Column("revision", BigInteger, nullable=False),
    # The revision at which the text was set.
    Column("written", BigInteger, nullable=False),
    Column("audience", String, nullable=False),
    Column("kind", String, nullable=False),
    # Marks a tombstone, which is retained so that every server's index sees the removal.
    Column("removed_at", BigInteger),
    # The model that computed `vector`. NO_MODEL while there is no vector, and NULL in a tombstone.
    Column("model", String, index=True),
    Column("terms", LargeBinary, nullable=False),
    Column("vector", LargeBinary),
    # The prefix of the text that is embedded.
    Column("opening", String, nullable=False),
    Index(None, "corpus", "revision", unique=True),
    Index(
        None, "removed_at", sqlite_where=text("removed_at IS NOT NULL"), postgresql_where=text("removed_at IS NOT NULL")
    ),
)
