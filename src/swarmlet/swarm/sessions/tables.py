from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text, case, false, literal

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

active_sessions = Table(
    "active_sessions",
    metadata,
    Column("id", String, primary_key=True),
    Column("agent_id", String, nullable=False),
    Column("task_id", String, index=True, unique=True),
    Column("trigger_type", String, nullable=False),
    Column("inbox_message_id", String),
    Column("task_description", String),
    Column("runner_session_id", String),
    Column("provider_session_id", String),
    Column("runtime_instance_id", String),
    Column("started_at", String, nullable=False),
    Column("last_heartbeat_at", String, nullable=False),
)

session_logs = Table(
    "session_logs",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False),
    Column("agent_id", String, nullable=False),
    Column("task_id", String),
    Column("session_id", String, nullable=False),
    Column("iteration", Integer, nullable=False),
    Column("cli", String, nullable=False),
    Column("line_number", Integer, nullable=False),
    Column("created_at", String, nullable=False, index=True),
    Column("content", String, nullable=False),
    Index(None, "task_id", "seq"),
    Index(None, "session_id", "line_number"),
)

session_costs = Table(
    "session_costs",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False),
    Column("session_id", String, nullable=False),
    Column("task_id", String, index=True),
    Column("agent_id", String, nullable=False),
    Column("total_cost_usd", Double),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cache_read_tokens", BigInteger, nullable=False),
    Column("cache_write_tokens", BigInteger, nullable=False),
    Column("reasoning_output_tokens", BigInteger, nullable=False),
    Column("thinking_tokens", BigInteger, nullable=False),
    Column("duration_ms", BigInteger, nullable=False),
    Column("num_turns", BigInteger),
    Column("model", String),
    Column("provider", String),
    Column("is_error", Boolean, nullable=False),
    Column("created_at", String, nullable=False, index=True),
    Column("is_estimated", Boolean, nullable=False, server_default=false()),
    Column("is_running", Boolean, nullable=False, server_default=false()),
)


active_view = View("active_sessions", active_sessions, label_in_camel_case(active_sessions))
_cost_source = case(
    (session_costs.c.total_cost_usd.is_(None), literal("unpriced", Text)),
    (session_costs.c.is_estimated, "pricing-table"),
    else_="harness",
)
costs_view = View(
    "session_costs",
    session_costs,
    [
        *label_in_camel_case(session_costs, exclude=["is_estimated"]),
        _cost_source.label("costSource"),
        session_costs.c.provider.label("harness"),
    ],
)
# A transcript contains what its agent read, including private memories.
logs_view = View(
    "session_logs",
    session_logs,
    [*label_in_camel_case(session_logs), session_logs.c.seq.label("rowid")],
    row_filter=caller_can_manage(session_logs.c.agent_id),
    public_columns=["taskId", "sessionId", "createdAt"],
)

# A quota of their own: an agent cannot delete transcripts, so they must not block its other writes.
logs_storage = StorageCategory(
    "transcripts", session_logs.c.agent_id, sum_byte_lengths(session_logs.c.content), group="transcripts"
)
