"""The `vcs_*` columns of tasks, and the GitHub tables."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("tasks", sa.Column("vcs_provider", STRING))
    op.add_column("tasks", sa.Column("vcs_event_type", STRING))
    op.add_column("tasks", sa.Column("vcs_number", sa.Integer()))
    op.add_column("tasks", sa.Column("vcs_comment_id", sa.BigInteger()))
    op.add_column("tasks", sa.Column("vcs_author", STRING))
    op.add_column("tasks", sa.Column("vcs_url", STRING))
    op.add_column("tasks", sa.Column("vcs_installation_id", sa.BigInteger()))
    op.add_column("tasks", sa.Column("vcs_node_id", STRING))
    op.create_table(
        "github_receipts",
        sa.Column("key", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_github_receipts"),
    )
    op.create_index("ix_github_receipts_created_at", "github_receipts", ["created_at"])
    op.create_table(
        "github_tasks",
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("repo", STRING, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("review_comment_id", sa.BigInteger()),
        sa.Column("purpose", STRING, nullable=False),
        sa.PrimaryKeyConstraint("task_id", name="pk_github_tasks"),
    )
    op.create_index("ix_github_tasks_repo_number", "github_tasks", ["repo", "number"])
    op.create_table(
        "github_pull_requests",
        sa.Column("repo", STRING, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("change_id", STRING, nullable=False),
        sa.PrimaryKeyConstraint("repo", "number", name="pk_github_pull_requests"),
    )
