"""Key-value entries and files record their last writer, whose storage quota they count toward.

An idempotent answer gets a column for a large result.
"""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for table_name in ("kv_entries", "drive_entries"):
        op.add_column(table_name, sa.Column("written_by", STRING))
    op.add_column("idempotent_answers", sa.Column("large_result", sa.Text()))
