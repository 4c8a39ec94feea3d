"""Extensions with their versions, run log and recent events, and where each task came from."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("tasks", sa.Column("origin", STRING))
    op.add_column("tasks", sa.Column("causes", sa.Text()))
    op.create_table(
        "extensions",
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("description", STRING, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("active_version", sa.Integer(), nullable=False),
        sa.Column("status", STRING, nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("config", sa.Text(), nullable=False),
        sa.Column("handlers", sa.Text(), nullable=False),
        sa.Column("revision", STRING, nullable=False),
        sa.Column("consecutive_failures", sa.Integer(), nullable=False),
        sa.Column("last_error", sa.Text()),
        sa.Column("created_by_agent_id", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_extensions"),
    )
    op.create_index("ix_extensions_name", "extensions", ["name"], unique=True)
    op.create_table(
        "extension_versions",
        sa.Column("extension_id", STRING, sa.ForeignKey("extensions.id", ondelete="CASCADE"), nullable=False),
        sa.Column("version", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("manifest", sa.Text(), nullable=False),
        sa.Column("files", sa.Text(), nullable=False),
        sa.Column("content_hash", STRING, nullable=False),
        sa.Column("changed_by_agent_id", STRING),
        sa.Column("changed_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("extension_id", "version", name="pk_extension_versions"),
    )
    op.create_table(
        "extension_runs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("extension_id", STRING, sa.ForeignKey("extensions.id", ondelete="CASCADE"), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("event", STRING, nullable=False),
        sa.Column("action", STRING, nullable=False),
        sa.Column("duration_ms", sa.Float(), nullable=False),
        sa.Column("details", sa.Text(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_extension_runs"),
    )
    op.create_index("ix_extension_runs_extension_id_seq", "extension_runs", ["extension_id", "seq"])
    op.create_table(
        "extension_events",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("exempt", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_extension_events"),
    )
    op.create_index("ix_extension_events_name_seq", "extension_events", ["name", "seq"])
