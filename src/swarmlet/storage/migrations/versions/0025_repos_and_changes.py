"""Repositories, the changes that tasks make to them, and a second token for each agent's harness."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _create_change_column() -> sa.Column[str]:
    return sa.Column("change_id", STRING, sa.ForeignKey("changes.id", ondelete="CASCADE"), nullable=False)


def _create_index(table: str, *columns: str, unique: bool = False) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, list(columns), unique=unique)


def upgrade() -> None:
    op.add_column("agent_tokens", sa.Column("harness_token_hash", STRING))
    _create_index("agent_tokens", "harness_token_hash")
    op.create_table(
        "repos",
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("url", STRING, nullable=False),
        sa.Column("location", STRING, nullable=False),
        sa.Column("clone_path", STRING),
        sa.Column("default_branch", STRING, nullable=False),
        sa.Column("auto_clone", sa.Boolean(), nullable=False),
        sa.Column("hooks", sa.Text(), nullable=False),
        sa.Column("guidelines", sa.Text()),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_repos"),
    )
    _create_index("repos", "location", unique=True)
    _create_index("repos", "name", unique=True)
    op.create_table(
        "changes",
        sa.Column("id", STRING, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("repo_id", STRING, sa.ForeignKey("repos.id", ondelete="CASCADE"), nullable=False),
        sa.Column("branch", STRING, nullable=False),
        sa.Column("title", STRING, nullable=False),
        sa.Column("stack_id", STRING, nullable=False),
        sa.Column("start_commit", STRING, nullable=False),
        sa.Column("base_commit", STRING, nullable=False),
        sa.Column("head_commit", STRING, nullable=False),
        sa.Column("merge_status", STRING, nullable=False),
        sa.Column("review_status", STRING, nullable=False),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("author_ids", sa.Text(), nullable=False),
        sa.Column("file_count", sa.Integer(), nullable=False),
        sa.Column("additions", sa.Integer(), nullable=False),
        sa.Column("deletions", sa.Integer(), nullable=False),
        sa.Column("merged_commit", STRING),
        sa.Column("pushed_commit", STRING),
        sa.Column("push_attempts", sa.Text(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.Column("checkout_id", STRING),
        sa.Column("checkout_agent_id", STRING),
        sa.Column("is_checked_out", sa.Boolean(), nullable=False),
        sa.Column("last_checkpoint_at_ms", sa.BigInteger(), nullable=False),
        sa.Column("checkpoint_requested_at_ms", sa.BigInteger()),
        sa.Column("final_checkpoint_due_at_ms", sa.BigInteger()),
        sa.Column("queue_position", sa.BigInteger()),
        sa.Column("merge_phase", STRING),
        sa.Column("candidate_commit", STRING),
        sa.Column("candidate_parent", STRING),
        sa.Column("check_commands", sa.Text()),
        sa.Column("check_id", STRING),
        sa.Column("check_agent_id", STRING),
        sa.Column("check_runner_id", STRING),
        sa.Column("check_expires_at_ms", sa.BigInteger()),
        sa.Column("check_attempt_count", sa.Integer(), nullable=False),
        sa.Column("checkpoint_error", STRING),
        sa.Column("output", STRING),
        sa.PrimaryKeyConstraint("id", name="pk_changes"),
    )
    _create_index("changes", "branch")
    _create_index("changes", "checkout_id")
    _create_index("changes", "last_updated_at")
    is_merging = sa.text("merge_phase IS NOT NULL")
    op.create_index(
        "ix_changes_merging", "changes", ["repo_id"], unique=True, sqlite_where=is_merging, postgresql_where=is_merging
    )
    _create_index("changes", "repo_id", "merge_status")
    _create_index("changes", "review_status")
    _create_index("changes", "stack_id")
    op.create_table(
        "change_tasks",
        sa.Column("task_id", STRING, nullable=False),
        _create_change_column(),
        sa.PrimaryKeyConstraint("task_id", name="pk_change_tasks"),
    )
    _create_index("change_tasks", "change_id")
    op.create_table(
        "change_files",
        _create_change_column(),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("path", STRING, nullable=False),
        sa.Column("old_path", STRING),
        sa.Column("status", STRING, nullable=False),
        sa.Column("additions", sa.Integer(), nullable=False),
        sa.Column("deletions", sa.Integer(), nullable=False),
        sa.Column("is_binary", sa.Boolean(), nullable=False),
        sa.Column("patch", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("change_id", "position", name="pk_change_files"),
    )
    op.create_table(
        "change_bundles",
        _create_change_column(),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("commit_id", STRING, nullable=False),
        sa.Column("agent_id", STRING),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("change_id", "kind", name="pk_change_bundles"),
    )
    _create_index("change_bundles", "commit_id")
    op.create_table(
        "change_reviews",
        sa.Column("seq", SERIAL, nullable=False),
        _create_change_column(),
        sa.Column("commit_id", STRING, nullable=False),
        sa.Column("decision", STRING, nullable=False),
        sa.Column("reviewer_id", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("body", STRING),
        sa.Column("comments", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_change_reviews"),
    )
    _create_index("change_reviews", "change_id")
