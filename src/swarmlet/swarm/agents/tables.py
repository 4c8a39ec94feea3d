from sqlalchemy import BigInteger, Boolean, Column, ColumnElement, Integer, Table, case, column, func, select, table

from swarmlet.storage.schema import Json, String, create_sequence_column, metadata
from swarmlet.swarm.sql.views import View, build_null_columns, caller_can_manage, label_in_camel_case

agents = Table(
    "agents",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("name", String, nullable=False),
    Column("is_lead", Boolean, nullable=False),
    Column("description", String),
    Column("role", String),
    Column("capabilities", Json, nullable=False),
    Column("max_tasks", Integer, nullable=False),
    Column("last_activity_at", String),
    # Null if the agent has never polled or pinged. Such an agent is not marked offline for inactivity.
    Column("last_seen_at", String),
    Column("offline_since", String),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
    # The `modelTier` values that its worker applies. Null until a worker declares them.
    Column("model_tiers", Json),
    # The steering modes that its worker delivers. Null until a worker declares them.
    Column("steer_modes", Json),
)

agent_tokens = Table(
    "agent_tokens",
    metadata,
    Column("agent_id", String, primary_key=True),
    Column("token_hash", String, nullable=False, index=True, unique=True),
    Column("created_at", String, nullable=False),
    Column("harness_token_hash", String, index=True),
)

# Dashboard sessions and used sign-in links.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", String, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),
)


# The tasks feature imports this one, so its table is referenced by name.
_task = table("tasks", *(column(name, String) for name in ("agent_id", "status", "finished_at"))).c
_is_in_progress = _task.finished_at.is_(None) & (_task.status == "in_progress")
in_progress_count = select(func.count()).where(_is_in_progress, _task.agent_id == agents.c.id).scalar_subquery()
has_capacity = in_progress_count < agents.c.max_tasks
agent_status = case((agents.c.offline_since.is_not(None), "offline"), (in_progress_count > 0, "busy"), else_="idle")

# Likewise for the profiles feature.
_version = table("profile_versions", *(column(name, String) for name in ("agent_id", "field", "version", "content"))).c


def _select_profile_text(field: str) -> ColumnElement[str]:
    versions = select(_version.content).where(_version.agent_id == agents.c.id, _version.field == field)
    return versions.order_by(_version.version.desc()).limit(1).scalar_subquery()


shared_profile_texts = {
    field: _select_profile_text(field) for field in ("soulMd", "identityMd", "claudeMd", "toolsMd", "heartbeatMd")
}

agents_view = View(
    "agents",
    agents,
    [
        *label_in_camel_case(agents, exclude=["last_seen_at", "offline_since", "model_tiers", "steer_modes"]),
        agent_status.label("status"),
        *build_null_columns("emptyPollCount", column_type=Integer),
        *(text.label(field) for field, text in shared_profile_texts.items()),
        case((caller_can_manage(agents.c.id), _select_profile_text("setupScript"))).label("setupScript"),
        *build_null_columns("provider", "harness_provider"),
    ],
)
