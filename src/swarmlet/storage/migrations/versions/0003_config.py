"""Config, and the fingerprint of the encryption key."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "encryption_keys",
        sa.Column("fingerprint", STRING, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="pk_encryption_keys"),
    )
    op.create_table(
        "config_entries",
        sa.Column("id", STRING, nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("scope_id", STRING, nullable=False),
        sa.Column("key", STRING, nullable=False),
        sa.Column("is_secret", sa.Boolean(), nullable=False),
        sa.Column("export_to_env", sa.Boolean(), nullable=False),
        sa.Column("env_path", STRING),
        sa.Column("description", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_config_entries"),
    )
    op.create_index("ix_config_entries_key_scope_scope_id", "config_entries", ["key", "scope", "scope_id"], unique=True)
