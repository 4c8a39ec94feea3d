"""Config rows get two flags, and replaced secrets get a table."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("readable_by_scripts", "is_classified"):
        op.add_column("config_entries", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "retired_secrets",
        sa.Column("id", STRING, nullable=False),
        sa.Column("key", STRING, nullable=False),
        sa.Column("retired_at", STRING, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_retired_secrets"),
    )
    op.create_index("ix_retired_secrets_key", "retired_secrets", ["key"])
