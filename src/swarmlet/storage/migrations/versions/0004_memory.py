"""Memories, and the entries by which they, scripts and skills are searched."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "memories",
        sa.Column("id", STRING, nullable=False),
        sa.Column("agent_id", STRING),
        sa.Column("audience", STRING, nullable=False),
        sa.Column("key", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("source", STRING, nullable=False),
        sa.Column("source_task_id", STRING),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("access_count", sa.Integer(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.Column("accessed_at", STRING, nullable=False),
        sa.Column("content_hash", STRING, nullable=False),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("content", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_memories"),
    )
    op.create_index("ix_memories_audience_key", "memories", ["audience", "key"], unique=True)
    op.create_index("ix_memories_updated_at_id", "memories", ["updated_at", "id"])
    op.create_table(
        "memory_ratings",
        sa.Column("memory_id", STRING, sa.ForeignKey("memories.id", ondelete="CASCADE"), nullable=False),
        sa.Column("rater", STRING, nullable=False),
        sa.Column("useful", sa.Boolean(), nullable=False),
        sa.Column("note", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("memory_id", "rater", name="pk_memory_ratings"),
    )
    op.create_table(
        "search_entries",
        sa.Column("corpus", STRING, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("written", sa.BigInteger(), nullable=False),
        sa.Column("audience", STRING, nullable=False),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("removed_at", sa.BigInteger()),
        sa.Column("model", STRING),
        sa.Column("terms", sa.LargeBinary(), nullable=False),
        sa.Column("vector", sa.LargeBinary()),
        sa.Column("opening", STRING, nullable=False),
        sa.PrimaryKeyConstraint("corpus", "id", name="pk_search_entries"),
    )
    op.create_index("ix_search_entries_corpus_revision", "search_entries", ["corpus", "revision"], unique=True)
    op.create_index("ix_search_entries_model", "search_entries", ["model"])
    removed = sa.text("removed_at IS NOT NULL")
    op.create_index(
        "ix_search_entries_removed_at", "search_entries", ["removed_at"], sqlite_where=removed, postgresql_where=removed
    )
