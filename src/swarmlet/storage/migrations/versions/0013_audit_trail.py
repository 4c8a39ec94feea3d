"""The audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "audit_trail",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", STRING, nullable=False),
        sa.Column("actor", STRING, nullable=False),
        sa.Column("via", STRING, nullable=False),
        sa.Column("run_id", STRING),
        sa.Column("operation", STRING, nullable=False),
        sa.Column("rights", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_audit_trail"),
    )
    op.create_index("ix_audit_trail_at", "audit_trail", ["at"])
    op.create_index("ix_audit_trail_actor", "audit_trail", ["actor"])
