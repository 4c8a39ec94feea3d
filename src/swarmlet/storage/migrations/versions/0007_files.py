"""The drive, and the scratch of journaled runs."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "drive_entries",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("owner", STRING, nullable=False),
        sa.Column("parent", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("mode", sa.Integer(), nullable=False),
        sa.Column("mtime", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_drive_entries"),
    )
    op.create_index("ix_drive_entries_owner_parent_name", "drive_entries", ["owner", "parent", "name"], unique=True)
    op.create_table(
        "drive_pieces",
        sa.Column("entry", SERIAL, sa.ForeignKey("drive_entries.seq", ondelete="CASCADE"), nullable=False),
        sa.Column("ends_at", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("entry", "ends_at", name="pk_drive_pieces"),
    )
    op.create_table(
        "drive_usage",
        sa.Column("drive", STRING, nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("drive", name="pk_drive_usage"),
    )
    op.create_table(
        "scratch_changes",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("run_id", STRING, sa.ForeignKey("script_runs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("changes", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_scratch_changes"),
    )
    op.create_index("ix_scratch_changes_run_id_scope", "scratch_changes", ["run_id", "scope"])
