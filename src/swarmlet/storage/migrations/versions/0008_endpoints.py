"""Scripts' public endpoints."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "script_endpoints",
        sa.Column("id", STRING, nullable=False),
        sa.Column("script_id", STRING, sa.ForeignKey("scripts.id", ondelete="CASCADE"), nullable=False),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("token", sa.Text()),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("label", STRING),
        sa.Column("version", sa.Integer()),
        sa.Column("rate_limit_per_minute", sa.Integer(), nullable=False),
        sa.Column("window_ends_at", sa.BigInteger(), nullable=False),
        sa.Column("window_calls", sa.Integer(), nullable=False),
        sa.Column("call_count", sa.BigInteger(), nullable=False),
        sa.Column("last_used_at", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_script_endpoints"),
    )
    op.create_index("ix_script_endpoints_script_id", "script_endpoints", ["script_id"])
    op.add_column("script_runs", sa.Column("api_endpoint_id", STRING))
