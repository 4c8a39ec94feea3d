from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table

from swarmlet.storage.schema import String, metadata
from swarmlet.swarm.approvals.tables import approval_requests

# Accepted messages, for deduplicating redeliveries. `requested_at` is set if the message created tasks.
slack_messages = Table(
    "slack_messages",
    metadata,
    Column("channel_id", String, primary_key=True),
    Column("ts", String, primary_key=True),
    Column("user_id", String, nullable=False),
    Column("requested_at", BigInteger),
    Column("created_at", String, nullable=False, index=True),
    Index(None, "user_id", "requested_at"),
)

# The latest task created from each thread.
slack_threads = Table(
    "slack_threads",
    metadata,
    Column("channel_id", String, primary_key=True),
    Column("thread_ts", String, primary_key=True),
    Column("task_id", String, nullable=False),
)

# Tasks whose agent has called `slack-reply`.
slack_replies = Table(
    "slack_replies",
    metadata,
    Column("task_id", String, primary_key=True),
    Column("created_at", String, nullable=False, index=True),
)

# Posts that may have reached Slack. `started_at` is the time of the latest attempt.
slack_post_attempts = Table(
    "slack_post_attempts",
    metadata,
    Column("post_id", String, primary_key=True),
    Column("started_at", String, nullable=False, index=True),
)

# The messages in which the server showed an approval request. Only their buttons can answer it.
slack_approval_posts = Table(
    "slack_approval_posts",
    metadata,
    Column("request_id", String, ForeignKey(approval_requests.c.id, ondelete="CASCADE"), primary_key=True),
    Column("ts", String, primary_key=True),
    Column("channel_id", String, primary_key=True),
)
