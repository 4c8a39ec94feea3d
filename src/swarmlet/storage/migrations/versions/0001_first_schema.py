"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

STRING = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "agent_tokens",
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("token_hash", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("agent_id", name="pk_agent_tokens"),
    )
    op.create_index("ix_agent_tokens_token_hash", "agent_tokens", ["token_hash"], unique=True)
    op.create_table(
        "agents",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("is_lead", sa.Boolean(), nullable=False),
        sa.Column("description", STRING),
        sa.Column("role", STRING),
        sa.Column("capabilities", sa.Text(), nullable=False),
        sa.Column("max_tasks", sa.Integer(), nullable=False),
        sa.Column("last_activity_at", STRING),
        sa.Column("last_seen_at", STRING),
        sa.Column("offline_since", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_agents"),
    )
    op.create_index("ix_agents_id", "agents", ["id"], unique=True)
    op.create_table(
        "idempotent_answers",
        sa.Column("id", STRING, nullable=False),
        sa.Column("fingerprint", STRING, nullable=False),
        sa.Column("status", sa.Integer(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("message", STRING, nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_idempotent_answers"),
    )
    op.create_index("ix_idempotent_answers_created_at", "idempotent_answers", ["created_at"])
    op.create_table(
        "kv_entries",
        sa.Column("namespace", STRING, nullable=False),
        sa.Column("key", STRING, nullable=False),
        sa.Column("value_type", STRING, nullable=False),
        sa.Column("expires_at", sa.BigInteger()),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("value", STRING, nullable=False),
        sa.PrimaryKeyConstraint("namespace", "key", name="pk_kv_entries"),
    )
    op.create_index(
        "ix_kv_entries_expires_at",
        "kv_entries",
        ["expires_at"],
        sqlite_where=sa.text("expires_at IS NOT NULL"),
        postgresql_where=sa.text("expires_at IS NOT NULL"),
    )
    op.create_table(
        "outbox",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("lane", STRING),
        sa.Column("held_by", STRING),
        sa.PrimaryKeyConstraint("seq", name="pk_outbox"),
    )
    for name, keys, rows in (
        ("ix_outbox_kind_due_at_seq", ["kind", "due_at", "seq"], "held_by IS NULL"),
        ("ix_outbox_held_by", ["held_by"], "held_by <> ''"),
        ("ix_outbox_lane_seq", ["lane", "seq"], "lane IS NOT NULL"),
    ):
        op.create_index(name, "outbox", keys, sqlite_where=sa.text(rows), postgresql_where=sa.text(rows))
    op.create_table(
        "script_runs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("kind", STRING, nullable=False),
        sa.Column("status", STRING, nullable=False),
        sa.Column("script_name", STRING),
        sa.Column("script_scope", STRING),
        sa.Column("script_version", sa.Integer()),
        sa.Column("parent_run_id", STRING),
        sa.Column("idempotency_key", STRING),
        sa.Column("started_at", STRING, nullable=False),
        sa.Column("finished_at", STRING),
        sa.Column("duration_ms", sa.Integer()),
        sa.Column("intent", STRING),
        sa.Column("error", STRING),
        sa.Column("stdout", STRING),
        sa.Column("stderr", STRING),
        sa.Column("args", sa.Text()),
        sa.Column("output", sa.Text()),
        sa.Column("language", STRING, nullable=False, server_default="typescript"),
        sa.Column("source", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_script_runs"),
    )
    op.create_index("ix_script_runs_agent_id", "script_runs", ["agent_id"])
    op.create_index("ix_script_runs_id", "script_runs", ["id"], unique=True)
    op.create_table(
        "scripts",
        sa.Column("id", STRING, nullable=False),
        sa.Column("owner", STRING, nullable=False),
        sa.Column("name", STRING, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("description", STRING, nullable=False),
        sa.Column("intent", STRING, nullable=False),
        sa.Column("created_by_agent_id", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("updated_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_scripts"),
    )
    op.create_index("ix_scripts_name_owner", "scripts", ["name", "owner"], unique=True)
    op.create_table(
        "task_attachments",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("attachment", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_task_attachments"),
    )
    op.create_index("ix_task_attachments_task_id", "task_attachments", ["task_id"])
    op.create_table(
        "task_dependencies",
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("depends_on", STRING, nullable=False),
        sa.PrimaryKeyConstraint("task_id", "depends_on", name="pk_task_dependencies"),
    )
    op.create_index("ix_task_dependencies_depends_on", "task_dependencies", ["depends_on"])
    op.create_table(
        "task_logs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("event_type", STRING, nullable=False),
        sa.Column("agent_id", STRING),
        sa.Column("old_value", STRING),
        sa.Column("new_value", STRING),
        sa.Column("created_at", STRING, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_task_logs"),
    )
    op.create_index("ix_task_logs_task_id", "task_logs", ["task_id"])
    op.create_table(
        "task_tags",
        sa.Column("tag", STRING, nullable=False),
        sa.Column("task_id", STRING, nullable=False),
        sa.PrimaryKeyConstraint("tag", "task_id", name="pk_task_tags"),
    )
    op.create_table(
        "tasks",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("status", STRING, nullable=False),
        sa.Column("agent_id", STRING),
        sa.Column("creator_agent_id", STRING),
        sa.Column("is_heartbeat", sa.Boolean(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("created_at", STRING, nullable=False),
        sa.Column("last_updated_at", STRING, nullable=False),
        sa.Column("finished_at", STRING),
        sa.Column("key", STRING, nullable=False),
        sa.Column("source", STRING, nullable=False),
        sa.Column("task_type", STRING),
        sa.Column("tags", sa.Text(), nullable=False),
        sa.Column("depends_on", sa.Text(), nullable=False),
        sa.Column("parent_task_id", STRING),
        sa.Column("superseded_by", STRING),
        sa.Column("offered_to", STRING),
        sa.Column("offered_at", STRING),
        sa.Column("accepted_at", STRING),
        sa.Column("required_capabilities", sa.Text()),
        sa.Column("routing_reason", STRING),
        sa.Column("routing_note", STRING),
        sa.Column("schedule_id", STRING),
        sa.Column("workflow_run_id", STRING),
        sa.Column("workflow_run_step_id", STRING),
        sa.Column("context_key", STRING),
        sa.Column("slack_channel_id", STRING),
        sa.Column("slack_thread_ts", STRING),
        sa.Column("slack_user_id", STRING),
        sa.Column("requested_by_user_id", STRING),
        sa.Column("dir", STRING),
        sa.Column("vcs_repo", STRING),
        sa.Column("model", STRING),
        sa.Column("model_tier", STRING),
        sa.Column("effort", STRING),
        sa.Column("title", STRING),
        sa.Column("rejection_reason", STRING),
        sa.Column("failure_reason", STRING),
        sa.Column("progress", STRING),
        sa.Column("follow_up_config", sa.Text()),
        sa.Column("output_schema", sa.Text()),
        sa.Column("task", STRING, nullable=False),
        sa.Column("output", STRING),
        sa.PrimaryKeyConstraint("seq", name="pk_tasks"),
    )
    op.create_index("ix_tasks_created_at", "tasks", ["created_at"])
    op.create_index("ix_tasks_id", "tasks", ["id"], unique=True)
    op.create_index("ix_tasks_last_updated_at", "tasks", ["last_updated_at"])
    op.create_index("ix_tasks_status_last_updated_at", "tasks", ["status", "last_updated_at"])
    op.create_index(
        "ix_tasks_open",
        "tasks",
        ["status", "agent_id", sa.text("priority DESC"), "seq", "is_heartbeat", "source", "task_type", "finished_at"],
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    for name, columns, condition in (
        ("status_created_at", ["status", "created_at"], "finished_at IS NOT NULL"),
        ("agent_id_status_last_updated_at", ["agent_id", "status", "last_updated_at"], "finished_at IS NOT NULL"),
        ("agent_id_last_updated_at", ["agent_id", "last_updated_at"], "agent_id IS NOT NULL"),
        ("task_type_last_updated_at", ["task_type", "last_updated_at"], "task_type IS NOT NULL"),
        ("offered_to_status", ["offered_to", "status"], "offered_to IS NOT NULL"),
        ("parent_task_id", ["parent_task_id"], "parent_task_id IS NOT NULL"),
        ("schedule_id", ["schedule_id"], "schedule_id IS NOT NULL"),
    ):
        where = sa.text(condition)
        op.create_index(f"ix_tasks_{name}", "tasks", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "task_tallies",
        sa.Column("agent_id", STRING, nullable=False),
        sa.Column("status", STRING, nullable=False),
        sa.Column("source", STRING, nullable=False),
        sa.Column("task_type", STRING, nullable=False),
        sa.Column("is_heartbeat", sa.Boolean(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "status", "source", "task_type", "is_heartbeat", name="pk_task_tallies"),
    )
    op.create_table(
        "task_trigrams",
        sa.Column("slot", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False, autoincrement=False),
        sa.Column("bits", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("slot", name="pk_task_trigrams"),
    )
    op.create_table(
        "task_capabilities",
        sa.Column("task_id", STRING, nullable=False),
        sa.Column("capability", STRING, nullable=False),
        sa.PrimaryKeyConstraint("task_id", "capability", name="pk_task_capabilities"),
    )
    op.create_table(
        "script_versions",
        sa.Column("script_id", STRING, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("id", STRING, nullable=False),
        sa.Column("content_hash", STRING, nullable=False),
        sa.Column("changed_by_agent_id", STRING),
        sa.Column("changed_at", STRING, nullable=False),
        sa.Column("change_reason", STRING),
        sa.Column("description", STRING, nullable=False),
        sa.Column("intent", STRING, nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("args_json_schema", sa.Text()),
        sa.Column("language", STRING, nullable=False, server_default="typescript"),
        sa.Column("source", STRING, nullable=False),
        sa.ForeignKeyConstraint(["script_id"], ["scripts.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("script_id", "version", name="pk_script_versions"),
    )
