"""The GitHub tables. `repo` is `owner/name` in lower case."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table

from swarmlet.storage.schema import String, metadata

# What has been processed: a delivery, or something that several deliveries report, such as a review.
github_receipts = Table(
    "github_receipts",
    metadata,
    Column("key", String, primary_key=True),
    Column("created_at", String, nullable=False, index=True),
)

# The thread of each task that the webhook created.
github_tasks = Table(
    "github_tasks",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("repo", String, nullable=False),
    Column("number", Integer, nullable=False),
    Column("review_comment_id", BigInteger),
    Column("purpose", String, nullable=False),
    Index(None, "repo", "number"),
)

# The unmerged pull requests that the server opened.
github_pull_requests = Table(
    "github_pull_requests",
    metadata,
    Column("repo", String, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("change_id", String, nullable=False),
)
