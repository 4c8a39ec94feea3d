"""A run's idempotency hash, which journal entries wrote, and the fail-closed default of task and tool handlers."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("effect_records", sa.Column("idempotency_hash", STRING))
    op.add_column("journal_entries", sa.Column("has_written", sa.Boolean()))
    is_set = sa.text("idempotency_hash IS NOT NULL")
    op.create_index(
        "ix_effect_records_idempotency_hash",
        "effect_records",
        ["idempotency_hash"],
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
    # A stored "continue" may have been the default. The server restores an explicit one when it loads the extension.
    connection = op.get_bind()
    enabled = connection.execute(sa.text("SELECT id, handlers FROM extensions WHERE status = 'enabled'")).all()
    for extension_id, encoded_handlers in enabled:
        handlers = json.loads(encoded_handlers)
        for handler in handlers:
            if handler["event"] in ("pre.task.create", "pre.tool.call"):
                handler["on_error"] = "block"
        connection.execute(
            sa.text("UPDATE extensions SET handlers = :handlers WHERE id = :id"),
            {"handlers": json.dumps(handlers), "id": extension_id},
        )
