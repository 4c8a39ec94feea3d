"""Daily budgets, task limits, model prices and steering messages."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("agents", sa.Column("steer_modes", sa.Text()))
    op.add_column("tasks", sa.Column("max_cost_usd", sa.Double()))
    op.add_column("tasks", sa.Column("timeout_seconds", sa.Integer()))
    op.add_column("tasks", sa.Column("exceeded_limit", STRING))
    for name in ("is_estimated", "is_running"):
        op.add_column("session_costs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    _create_budget_tables()
    _create_steering_table()
    op.execute(
        sa.text(
            "INSERT INTO daily_spend (date, agent_id, cost_usd, unpriced_count) "
            "SELECT substr(created_at, 1, 10), agent_id, coalesce(sum(total_cost_usd), 0), "
            "count(*) - count(total_cost_usd) FROM session_costs WHERE created_at >= :today GROUP BY 1, 2"
        ).bindparams(today=datetime.now(UTC).date().isoformat())
    )


def _create_budget_tables() -> None:
    op.create_table(
        "budgets",
        sa.Column("scope", STRING, nullable=False),
        sa.Column("scope_id", STRING, nullable=False),
        sa.Column("daily_budget_usd", sa.Double(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("last_updated_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("scope", "scope_id", name="pk_budgets"),
    )
    op.create_table(
        "daily_spend",
        sa.Column("date", STRING, nullable=False),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("unpriced_count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("date", "agent_id", name="pk_daily_spend"),
    )
    op.create_table(
        "budget_refusals",
        *(sa.Column(name, STRING, nullable=False) for name in ("task_id", "date", "agent_id", "cause")),
        *(sa.Column(f"{name}_usd", sa.Double()) for name in ("agent_spend", "agent_budget")),
        *(sa.Column(f"{name}_usd", sa.Double()) for name in ("global_spend", "global_budget")),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", "date", name="pk_budget_refusals"),
    )
    op.create_index("ix_budget_refusals_created_at", "budget_refusals", ["created_at"])
    token_classes = ("input", "output", "cache_read", "cache_write")
    op.create_table(
        "model_prices",
        sa.Column("model", STRING, nullable=False),
        *(sa.Column(f"{name}_usd", sa.Double(), nullable=False) for name in token_classes),
        sa.PrimaryKeyConstraint("model", name="pk_model_prices"),
    )


def _create_steering_table() -> None:
    op.create_table(
        "steering_messages",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *(sa.Column(name, STRING, nullable=False) for name in ("id", "task_id", "status", "mode")),
        sa.Column("delivered_mode", STRING),
        *(sa.Column(name, STRING, nullable=False) for name in ("source", "created_by_kind")),
        *(sa.Column(name, STRING) for name in ("created_by_agent_id", "created_by_user_id", "promoted_task_id")),
        sa.Column("created_at", STRING, nullable=False),
        *(sa.Column(name, STRING) for name in ("delivered_at", "handled_at", "handled_note")),
        sa.Column("body", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_steering_messages"),
    )
    op.create_index("ix_steering_messages_id", "steering_messages", ["id"], unique=True)
    op.create_index("ix_steering_messages_task_id", "steering_messages", ["task_id"])
