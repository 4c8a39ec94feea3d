"""Attempts to post a Slack message, so that a retry can check whether one succeeded."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "slack_post_attempts",
        sa.Column("post_id", STRING, nullable=False),
        sa.Column("started_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("post_id", name="pk_slack_post_attempts"),
    )
    op.create_index("ix_slack_post_attempts_started_at", "slack_post_attempts", ["started_at"])
