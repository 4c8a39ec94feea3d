"""Skills, apps, and the record of what was shipped."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "shipped_items",
        sa.Column("kind", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("content_hash", STRING, nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name="pk_shipped_items"),
    )
    op.create_table(
        "skills",
        sa.Column("id", STRING, nullable=False),
        sa.Column("shelf", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("description", STRING, nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("owner_agent_id", STRING),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("is_enabled", sa.Boolean(), nullable=False),
        sa.Column("system_default", sa.Boolean(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.Column("content", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_skills"),
    )
    op.create_index("ix_skills_shelf_name", "skills", ["shelf", "name"], unique=True)
    op.create_table(
        "agent_skills",
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("skill_id", STRING, nullable=False),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("installed_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "skill_id", name="pk_agent_skills"),
    )
    op.create_table(
        "apps",
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("description", STRING, nullable=False),
        sa.Column("revision", STRING, nullable=False),
        sa.Column("created_by_agent_id", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.Column("layout", STRING, nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_apps"),
    )
    op.create_table(
        "app_models",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("app_id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("row_count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_app_models"),
    )
    op.create_index("ix_app_models_app_id_name", "app_models", ["app_id", "name"], unique=True)
    op.create_table(
        "app_rows",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("model_seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.Column("created_by", STRING, nullable=False),
        sa.Column("updated_by", STRING, nullable=False),
        sa.Column("cells", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_app_rows"),
    )
    op.create_index("ix_app_rows_id", "app_rows", ["id"], unique=True)
    op.create_index("ix_app_rows_model_seq_seq", "app_rows", ["model_seq", "seq"])
    op.create_table(
        "app_row_keys",
        sa.Column("model_seq", SERIAL, nullable=False),
        sa.Column("column_name", STRING, nullable=False),
        sa.Column("number", sa.Double(), nullable=False),
        sa.Column("text", STRING, nullable=False),
        sa.Column("row_seq", SERIAL, nullable=False),
        sa.PrimaryKeyConstraint("model_seq", "column_name", "number", "text", "row_seq", name="pk_app_row_keys"),
    )
    op.create_index("ix_app_row_keys_row_seq", "app_row_keys", ["row_seq"])
