"""Pages, profile texts and their versions."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _build_text_columns(*names: str, nullable: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, STRING, nullable=nullable) for name in names]


def upgrade() -> None:
    op.create_table(
        "pages",
        *_build_text_columns("id", "agent_id", "slug", "key", "title", "content_type", "auth_mode"),
        *_build_text_columns("description", "password_hash", nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("view_count", sa.BigInteger(), nullable=False),
        *_build_text_columns("created_at", "updated_at"),
        sa.PrimaryKeyConstraint("id", name="pk_pages"),
    )
    op.create_index("ix_pages_agent_id_slug", "pages", ["agent_id", "slug"], unique=True)
    op.create_index("ix_pages_updated_at", "pages", ["updated_at"])
    op.create_table(
        "page_versions",
        sa.Column("version", sa.Integer(), nullable=False),
        *_build_text_columns("description", nullable=True),
        *_build_text_columns(
            "page_id", "changed_by_agent_id", "created_at", "title", "content_type", "auth_mode", "body"
        ),
        sa.PrimaryKeyConstraint("page_id", "version", name="pk_page_versions"),
    )
    op.create_index("ix_page_versions_changed_by_agent_id", "page_versions", ["changed_by_agent_id"])
    op.create_table(
        "profile_versions",
        sa.Column("version", sa.Integer(), nullable=False),
        *_build_text_columns("changed_by_agent_id", "change_reason", "previous_version_id", nullable=True),
        *_build_text_columns("id", "agent_id", "field", "change_source", "content_hash", "created_at", "content"),
        sa.PrimaryKeyConstraint("id", name="pk_profile_versions"),
    )
    op.create_index(
        "ix_profile_versions_agent_id_field_version", "profile_versions", ["agent_id", "field", "version"], unique=True
    )
    op.create_table(
        "checklist_tasks",
        *_build_text_columns("agent_id", "created_at"),
        *_build_text_columns("task_id", nullable=True),
        sa.PrimaryKeyConstraint("agent_id", name="pk_checklist_tasks"),
    )
