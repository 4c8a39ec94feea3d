"""An index for reports on each agent's tasks within a time window."""

import sqlalchemy as sa
from alembic import op

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    has_agent = sa.text("agent_id IS NOT NULL")
    op.create_index(
        "ix_tasks_agent_id_created_at",
        "tasks",
        ["agent_id", "created_at"],
        sqlite_where=has_agent,
        postgresql_where=has_agent,
    )
