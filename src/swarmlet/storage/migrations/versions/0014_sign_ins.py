"""The dashboard's sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("digest", STRING, nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sign_ins"),
    )
