"""Credential bindings, with the built-in one, OAuth, and connections."""

import uuid
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _bindings()
    _oauth()
    _connections()


def _bindings() -> None:
    bindings = op.create_table(
        "credential_bindings",
        sa.Column("id", STRING, nullable=False),
        sa.Column("source", STRING, nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("scope_id", STRING),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("config_key", STRING),
        sa.Column("oauth_authorization_id", STRING),
        sa.Column("header_template", STRING),
        sa.Column("query_template", STRING),
        sa.Column("allowed_hosts", sa.Text(), nullable=False),
        sa.Column("vouched_hosts", sa.Text(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_credential_bindings"),
    )
    op.create_index("ix_credential_bindings_config_key", "credential_bindings", ["config_key"])
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    github = {
        "id": str(uuid.uuid4()),
        "source": "default",
        "scope": "global",
        "active": True,
        "config_key": "GITHUB_TOKEN",
        "header_template": "Authorization: Bearer [REDACTED:GITHUB_TOKEN]",
        "allowed_hosts": '["api.github.com"]',
        "vouched_hosts": "[]",
        "created_at": now,
        "updated_at": now,
    }
    op.bulk_insert(bindings, [github])


def _oauth() -> None:
    op.create_table(
        "oauth_apps",
        sa.Column("provider", STRING, nullable=False),
        sa.Column("client_id", STRING, nullable=False),
        sa.Column("client_secret", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("provider", name="pk_oauth_apps"),
    )
    op.create_table(
        "oauth_requests",
        sa.Column("state_hash", STRING, nullable=False),
        sa.Column("provider", STRING, nullable=False),
        sa.Column("label", STRING, nullable=False),
        sa.Column("redirect_uri", STRING, nullable=False),
        sa.Column("code_verifier", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("state_hash", name="pk_oauth_requests"),
    )
    op.create_table(
        "oauth_authorizations",
        sa.Column("id", STRING, nullable=False),
        sa.Column("provider", STRING, nullable=False),
        sa.Column("label", STRING, nullable=False),
        sa.Column("account_email", STRING),
        sa.Column("scope", STRING),
        sa.Column("status", STRING, nullable=False),
        sa.Column("last_error", STRING),
        sa.Column("access_token", sa.Text()),
        sa.Column("refresh_token", sa.Text()),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("refresh_due_at", sa.BigInteger()),
        sa.Column("refresh_tried_at", sa.BigInteger()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_oauth_authorizations"),
    )
    op.create_index(
        "ix_oauth_authorizations_provider_label", "oauth_authorizations", ["provider", "label"], unique=True
    )


def _connections() -> None:
    op.create_table(
        "script_connections",
        sa.Column("id", STRING, nullable=False),
        sa.Column("slug", STRING, nullable=False),
        sa.Column("display_name", STRING),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("scope", STRING, nullable=False),
        sa.Column("scope_id", STRING),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("given_url", STRING),
        sa.Column("given_hosts", sa.Text(), nullable=False),
        sa.Column("spec_url", STRING),
        sa.Column("spec_server", STRING),
        sa.Column("auth", sa.Text(), nullable=False),
        sa.Column("shared_binding_id", STRING),
        sa.Column("catalog_id", STRING),
        sa.Column("operation_count", sa.Integer(), nullable=False),
        sa.Column("generated_at", STRING),
        sa.Column("generation_error", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_script_connections"),
    )
    op.create_table(
        "connection_catalogs",
        sa.Column("connection_id", STRING, sa.ForeignKey("script_connections.id", ondelete="CASCADE"), nullable=False),
        sa.Column("plans", STRING, nullable=False),
        sa.Column("types", STRING, nullable=False),
        sa.PrimaryKeyConstraint("connection_id", name="pk_connection_catalogs"),
    )
