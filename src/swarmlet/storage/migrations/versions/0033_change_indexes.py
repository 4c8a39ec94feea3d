"""Indexes for finding a change by its branch, and for listing changes in order under each filter."""

from alembic import op

revision = "0033"
down_revision = "0032"


def upgrade() -> None:
    for suffix in ("branch", "review_status", "repo_id_merge_status"):
        op.drop_index(f"ix_changes_{suffix}", "changes")
    for columns in (
        ["branch", "repo_id"],
        ["repo_id", "last_updated_at"],
        ["repo_id", "merge_status", "last_updated_at"],
        ["merge_status", "last_updated_at"],
        ["review_status", "last_updated_at"],
    ):
        op.create_index(f"ix_changes_{'_'.join(columns)}", "changes", columns)
