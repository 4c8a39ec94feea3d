from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table, and_, text

from swarmlet.core.encryption import Encrypted
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata
from swarmlet.swarm.sql.views import View, caller_can_manage

_WAS_RESUMED = text("resumed_by IS NOT NULL")
_HAS_KEY = text("idempotency_hash IS NOT NULL")

# One row for each run that has written. Its writes are in `journal_entries`.
effect_records = Table(
    "effect_records",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("started_at", String, nullable=False, index=True),
    Column("seed", String, nullable=False),
    # A JSON object: the clock readings of the run and of each nested script, by scope.
    Column("readings", String),
    Column("resumed_by", String),
    # The hash of the caller's id and `idempotencyKey`. A resume inherits it.
    Column("idempotency_hash", String),
    Index(None, "idempotency_hash", sqlite_where=_HAS_KEY, postgresql_where=_HAS_KEY),
    Index(None, "resumed_by", sqlite_where=_WAS_RESUMED, postgresql_where=_WAS_RESUMED),
)

# One row for each unfinished run that has written. If its server dies, its history row is built from this one.
open_runs = Table(
    "open_runs",
    metadata,
    Column("run_id", String, primary_key=True),
    # The lease id of the run's server.
    Column("server", String, nullable=False),
    # The `script_runs` columns that are known at the start, redacted.
    Column("start", Json, nullable=False),
)


# The changes that a durable run made to its scratch files, which a replay reapplies.
scratch_changes = Table(
    "scratch_changes",
    metadata,
    create_sequence_column(),
    Column("run_id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), nullable=False),
    Column("scope", String, nullable=False),
    Column("changes", Encrypted, nullable=False),
    Index(None, "run_id", "scope"),
)


ROOT_SCOPE = ""
"""The scope of a run's own calls. Each nested script has a different scope."""

_HAS_DUE_TIME = text("due_at IS NOT NULL")
_HAS_TASK = text("task_id IS NOT NULL")

journal_entries = Table(
    "journal_entries",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("scope", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("type", String, nullable=False),
    Column("label", String),
    Column("fingerprint", String, nullable=False),
    Column("masked_fingerprint", String),
    Column("status", String, nullable=False),
    # `number` is the order of the calls, and `position` the delivery order of their results.
    Column("number", Integer, nullable=False),
    Column("position", Integer),
    Column("started_at", String, nullable=False),
    Column("completed_at", String),
    Column("duration_ms", BigInteger),
    # When a waiting step is due, in epoch milliseconds. The awaited event moves it earlier.
    Column("due_at", BigInteger),
    Column("task_id", String),
    Column("error", String),
    Column("config", Json),
    Column("state", Encrypted),
    # `result` is redacted. A result that may contain a secret is in `sealed_result` instead.
    Column("result", Json),
    Column("sealed_result", Encrypted),
    # In a durable run: the call made a write, which a resume must not repeat.
    Column("has_written", Boolean),
    Index(None, "run_id", "due_at", sqlite_where=_HAS_DUE_TIME, postgresql_where=_HAS_DUE_TIME),
    Index(None, "task_id", sqlite_where=_HAS_TASK, postgresql_where=_HAS_TASK),
)

_entry = journal_entries.c
ENTRY_ID = _entry.run_id + ":" + _entry.scope + ":" + _entry.key
IS_STEP = _entry.label.is_not(None)

journal_view = View(
    "script_run_journal",
    journal_entries.join(script_runs, and_(script_runs.c.id == _entry.run_id, IS_STEP)),
    [
        ENTRY_ID.label("id"),
        _entry.run_id.label("runId"),
        _entry.label.label("stepKey"),
        _entry.type.label("stepType"),
        *(_entry[name] for name in ("config", "status", "result", "error")),
        _entry.task_id.label("taskId"),
        _entry.started_at.label("startedAt"),
        _entry.completed_at.label("completedAt"),
        _entry.duration_ms.label("durationMs"),
    ],
    row_filter=caller_can_manage(script_runs.c.agent_id),
    public_columns=["runId"],
)
