"""Task citations, and the script version that a schedule pins."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "task_citations",
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("citation", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", "number", name="pk_task_citations"),
    )
    op.add_column("schedules", sa.Column("script_version", sa.Integer()))
    op.add_column("schedules", sa.Column("pinned_script_id", STRING))
