"""The records of `swarmlet apply`, a connection's inline spec, and an extension's shadow version."""

import sqlalchemy as sa
from alembic import op

revision = "0031"
down_revision = "0030"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "applied_resources",
        sa.Column("kind", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("manager", STRING, nullable=False),
        sa.Column("is_created", sa.Boolean(), nullable=False),
        sa.Column("digests", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name="pk_applied_resources"),
    )
    op.add_column("connection_catalogs", sa.Column("inline_spec", STRING))
    op.add_column("extensions", sa.Column("shadow_version", sa.Integer()))
    op.add_column("extensions", sa.Column("shadow_handlers", sa.Text()))
