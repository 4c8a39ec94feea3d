"""A failed run records the code and the details of its error."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("script_runs", sa.Column("error_code", STRING))
    op.add_column("script_runs", sa.Column("error_details", sa.Text()))
