"""The events of `wait` nodes, and the parent of a sub-workflow's run."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("workflow_runs", sa.Column("parent_run_id", STRING))
    op.create_index("ix_workflow_runs_parent_run_id", "workflow_runs", ["parent_run_id"])
    op.create_table(
        "workflow_waits",
        sa.Column("run_id", STRING, nullable=False),
        sa.Column("label", STRING, nullable=False),
        sa.Column("event_name", STRING, nullable=False),
        sa.Column("owner", STRING, nullable=False),
        sa.Column("is_global", sa.Boolean(), nullable=False),
        sa.Column("filter", sa.Text()),
        sa.PrimaryKeyConstraint("run_id", "label", name="pk_workflow_waits"),
        sa.ForeignKeyConstraint(["run_id"], ["script_runs.id"], ondelete="CASCADE"),
    )
    op.create_index("ix_workflow_waits_event_name", "workflow_waits", ["event_name"])
    op.create_table(
        "workflow_events",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_workflow_events"),
        sa.ForeignKeyConstraint(["run_id"], ["script_runs.id"], ondelete="CASCADE"),
    )
    op.create_index("ix_workflow_events_run_id", "workflow_events", ["run_id"])
