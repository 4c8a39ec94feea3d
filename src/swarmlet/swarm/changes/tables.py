"""The tables of changes and their `db_query` views."""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, LargeBinary, Table, func, text

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata
from swarmlet.swarm.changes.models import Change
from swarmlet.swarm.repos.tables import repos
from swarmlet.swarm.sql.views import View, label_in_camel_case

_IS_MERGING = text("merge_phase IS NOT NULL")

changes = Table(
    "changes",
    metadata,
    Column("id", String, primary_key=True),
    Column("task_id", String, nullable=False),
    Column("repo_id", String, ForeignKey(repos.c.id, ondelete="CASCADE"), nullable=False),
    Column("branch", String, nullable=False),
    Column("title", String, nullable=False),
    # Changes that continue from each other, and so share commits, have the same `stack_id`.
    Column("stack_id", String, nullable=False, index=True),
    Column("start_commit", String, nullable=False),
    Column("base_commit", String, nullable=False),
    Column("head_commit", String, nullable=False),
    Column("merge_status", String, nullable=False),
    Column("review_status", String, nullable=False),
    Column("is_active", Boolean, nullable=False),
    Column("author_ids", Json, nullable=False),
    Column("file_count", Integer, nullable=False),
    Column("additions", Integer, nullable=False),
    Column("deletions", Integer, nullable=False),
    Column("merged_commit", String),
    Column("pushed_commit", String),
    # The commits that the server has tried to push to `branch`. It may overwrite only these.
    Column("push_attempts", Json, nullable=False),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False, index=True),
    # Only the latest checkout may store checkpoints, until its final one clears `is_checked_out`.
    Column("checkout_id", String, index=True),
    Column("checkout_agent_id", String),
    Column("is_checked_out", Boolean, nullable=False),
    Column("last_checkpoint_at_ms", BigInteger, nullable=False),
    Column("checkpoint_requested_at_ms", BigInteger),
    Column("final_checkpoint_due_at_ms", BigInteger),
    # The candidate is the change, rebased on `candidate_parent`. It is what is checked and pushed.
    Column("queue_position", BigInteger),
    Column("merge_phase", String),
    Column("candidate_commit", String),
    Column("candidate_parent", String),
    Column("check_commands", Json),
    Column("check_id", String),
    Column("check_agent_id", String),
    Column("check_runner_id", String),
    Column("check_expires_at_ms", BigInteger),
    Column("check_attempt_count", Integer, nullable=False),
    Column("checkpoint_error", String),
    Column("output", String),
    Index(None, "branch", "repo_id"),
    # `list_changes` orders by `last_updated_at` under each of its filters.
    Index(None, "repo_id", "last_updated_at"),
    Index(None, "repo_id", "merge_status", "last_updated_at"),
    Index(None, "merge_status", "last_updated_at"),
    Index(None, "review_status", "last_updated_at"),
    Index("ix_changes_merging", "repo_id", unique=True, sqlite_where=_IS_MERGING, postgresql_where=_IS_MERGING),
)


def _create_change_column(*, is_primary_key: bool) -> Column[str]:
    reference = ForeignKey(changes.c.id, ondelete="CASCADE")
    return Column("change_id", String, reference, nullable=False, primary_key=is_primary_key, index=not is_primary_key)


change_tasks = Table(
    "change_tasks",
    metadata,
    Column("task_id", String, primary_key=True),
    _create_change_column(is_primary_key=False),
)

change_files = Table(
    "change_files",
    metadata,
    _create_change_column(is_primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("path", String, nullable=False),
    Column("old_path", String),
    Column("status", String, nullable=False),
    Column("additions", Integer, nullable=False),
    Column("deletions", Integer, nullable=False),
    Column("is_binary", Boolean, nullable=False),
    Column("patch", LargeBinary, nullable=False),
)

# `kind` is `head` or `candidate`. A bundle's only prerequisite is a commit of the default branch.
change_bundles = Table(
    "change_bundles",
    metadata,
    _create_change_column(is_primary_key=True),
    Column("kind", String, primary_key=True),
    Column("commit_id", String, nullable=False, index=True),
    Column("agent_id", String),
    Column("content", LargeBinary, nullable=False),
)

change_reviews = Table(
    "change_reviews",
    metadata,
    create_sequence_column(),
    _create_change_column(is_primary_key=False),
    Column("commit_id", String, nullable=False),
    Column("decision", String, nullable=False),
    Column("reviewer_id", String, nullable=False),
    Column("created_at", String, nullable=False),
    Column("body", String),
    Column("comments", Json, nullable=False),
)

_INTERNAL_COLUMNS = set(changes.c.keys()) - set(Change.model_fields)
changes_view = View("changes", changes, label_in_camel_case(changes, exclude=_INTERNAL_COLUMNS))
reviews_view = View("change_reviews", change_reviews, label_in_camel_case(change_reviews))

checkpoints_storage = StorageCategory(
    "checkpoints", change_bundles.c.agent_id, func.length(change_bundles.c.content), group="checkpoints"
)
