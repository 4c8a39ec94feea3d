"""The imports of saved scripts, and the modules that a run, an endpoint or a schedule pins."""

import sqlalchemy as sa
from alembic import op

revision = "0032"
down_revision = "0031"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "script_imports",
        sa.Column("script_id", STRING, sa.ForeignKey("scripts.id", ondelete="CASCADE"), nullable=False),
        sa.Column("imported_name", STRING, nullable=False),
        sa.PrimaryKeyConstraint("script_id", "imported_name", name="pk_script_imports"),
    )
    op.create_index("ix_script_imports_imported_name", "script_imports", ["imported_name"])
    for table_name in ("script_runs", "script_endpoints", "schedules"):
        op.add_column(table_name, sa.Column("pinned_modules", sa.Text()))
