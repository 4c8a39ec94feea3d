"""Schedules and workflows, and which runs are theirs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _schedules()
    _workflows()


def _schedules() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("owner", STRING, nullable=False),
        sa.Column("description", STRING),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("schedule_type", STRING, nullable=False),
        sa.Column("cron_expression", STRING),
        sa.Column("interval_ms", sa.BigInteger()),
        sa.Column("timezone", STRING, nullable=False),
        sa.Column("run_at", STRING),
        sa.Column("target_type", STRING, nullable=False),
        sa.Column("task_template", STRING),
        sa.Column("task_type", STRING),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("target_agent_id", STRING),
        sa.Column("model", STRING),
        sa.Column("workflow_id", STRING),
        sa.Column("script_name", STRING),
        sa.Column("script_args", sa.Text()),
        sa.Column("last_run_at", STRING),
        sa.Column("next_run_at", STRING),
        sa.Column("consecutive_errors", sa.Integer(), nullable=False),
        sa.Column("last_error_at", STRING),
        sa.Column("last_error_message", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_schedules"),
    )
    op.create_index("ix_schedules_name", "schedules", ["name"], unique=True)
    op.create_table(
        "schedule_runs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("schedule_id", STRING, nullable=False),
        sa.Column("run_id", STRING, nullable=False),
        sa.ForeignKeyConstraint(["schedule_id"], ["schedules.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["script_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_schedule_runs"),
    )
    op.create_index("ix_schedule_runs_run_id", "schedule_runs", ["run_id"])
    op.create_index("ix_schedule_runs_schedule_id_seq", "schedule_runs", ["schedule_id", "seq"])


def _workflows() -> None:
    op.create_table(
        "workflows",
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("owner", STRING, nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("triggers", sa.Text(), nullable=False),
        sa.Column("webhook_secret", sa.Text()),
        sa.Column("cooldown", sa.Text()),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.Column("last_run_at", STRING),
        sa.Column("description", STRING),
        sa.Column("trigger_schema", sa.Text()),
        sa.Column("input", sa.Text()),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workflows"),
    )
    op.create_index("ix_workflows_name", "workflows", ["name"], unique=True)
    op.create_table(
        "workflow_runs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("workflow_id", STRING, nullable=False),
        sa.Column("skipped", sa.Boolean(), nullable=False),
        sa.Column("delivery_id", STRING),
        sa.ForeignKeyConstraint(["id"], ["script_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("seq", name="pk_workflow_runs"),
    )
    op.create_index("ix_workflow_runs_id", "workflow_runs", ["id"], unique=True)
    op.create_index("ix_workflow_runs_workflow_id_seq", "workflow_runs", ["workflow_id", "seq"])
    delivery = ["workflow_id", "delivery_id"]
    op.create_index("ix_workflow_runs_workflow_id_delivery_id", "workflow_runs", delivery, unique=True)
