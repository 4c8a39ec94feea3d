"""The journal, and durable runs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("script_runs", sa.Column("trigger", sa.Text()))
    op.add_column("script_runs", sa.Column("requested_by_user_id", STRING))
    op.add_column("script_runs", sa.Column("dry_run", sa.Boolean()))
    op.create_table(
        "effect_records",
        sa.Column("run_id", STRING, nullable=False),
        sa.Column("started_at", STRING, nullable=False),
        sa.Column("seed", STRING, nullable=False),
        sa.Column("readings", STRING),
        sa.Column("resumed_by", STRING),
        sa.PrimaryKeyConstraint("run_id", name="pk_effect_records"),
    )
    op.create_index("ix_effect_records_started_at", "effect_records", ["started_at"])
    op.create_table(
        "open_runs",
        sa.Column("run_id", STRING, nullable=False),
        sa.Column("server", STRING, nullable=False),
        sa.Column("start", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_open_runs"),
    )
    op.create_table(
        "journal_entries",
        sa.Column("run_id", STRING, nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("key", STRING, nullable=False),
        sa.Column("type", STRING, nullable=False),
        sa.Column("label", STRING),
        sa.Column("fingerprint", STRING, nullable=False),
        sa.Column("masked_fingerprint", STRING),
        sa.Column("status", STRING, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer()),
        sa.Column("started_at", STRING, nullable=False),
        sa.Column("completed_at", STRING),
        sa.Column("duration_ms", sa.BigInteger()),
        sa.Column("due_at", sa.BigInteger()),
        sa.Column("task_id", STRING),
        sa.Column("error", STRING),
        sa.Column("config", sa.Text()),
        sa.Column("state", sa.Text()),
        sa.Column("result", sa.Text()),
        sa.Column("sealed_result", sa.Text()),
        sa.PrimaryKeyConstraint("run_id", "scope", "key", name="pk_journal_entries"),
    )
    for columns in (["run_id", "due_at"], ["task_id"]):
        is_set = sa.text(f"{columns[-1]} IS NOT NULL")
        name = f"ix_journal_entries_{'_'.join(columns)}"
        op.create_index(name, "journal_entries", columns, sqlite_where=is_set, postgresql_where=is_set)
    op.create_table(
        "durable_runs",
        sa.Column("id", STRING, nullable=False),
        sa.Column("driver", STRING, nullable=False),
        sa.Column("phase", STRING, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("mishaps", sa.Integer(), nullable=False),
        sa.Column("seed", STRING, nullable=False),
        sa.Column("resumed_at_position", sa.Integer(), nullable=False),
        sa.Column("ended_at", STRING),
        sa.Column("input", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["script_runs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_durable_runs"),
    )
    op.create_index("ix_durable_runs_phase", "durable_runs", ["phase"])
    op.create_index("ix_durable_runs_ended_at", "durable_runs", ["ended_at"])
