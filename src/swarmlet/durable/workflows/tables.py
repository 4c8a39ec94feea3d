from sqlalchemy import Boolean, Column, ForeignKey, Index, Table, case, func

from swarmlet.core.encryption import Encrypted
from swarmlet.core.identity import OPERATOR_ID
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.schema import Json, String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

workflows = Table(
    "workflows",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, index=True, unique=True),
    Column("owner", String, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("triggers", Json, nullable=False),
    Column("webhook_secret", Encrypted),
    Column("cooldown", Json),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
    Column("last_run_at", String),
    Column("description", String),
    Column("trigger_schema", Json),
    Column("input", Json),
    Column("definition", Json, nullable=False),
)

# The columns that a workflow run has in addition to its `script_runs` row. It outlives its workflow.
workflow_runs = Table(
    "workflow_runs",
    metadata,
    create_sequence_column(),
    Column("id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), nullable=False, index=True, unique=True),
    Column("workflow_id", String, nullable=False),
    Column("skipped", Boolean, nullable=False),
    Column("delivery_id", String),
    # The run whose `sub-workflow` node started this one.
    Column("parent_run_id", String, index=True),
    Index(None, "workflow_id", "seq"),
    Index(None, "workflow_id", "delivery_id", unique=True),
)

# The `wait` nodes that await an event. It indexes their journal entries, whose state is encrypted.
workflow_waits = Table(
    "workflow_waits",
    metadata,
    Column("run_id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("label", String, primary_key=True),
    Column("event_name", String, nullable=False, index=True),
    Column("owner", String, nullable=False),
    Column("is_global", Boolean, nullable=False),
    Column("filter", Json),
)

# The events that were sent to a run before one of its nodes awaited them.
workflow_events = Table(
    "workflow_events",
    metadata,
    create_sequence_column(),
    Column("run_id", String, ForeignKey(script_runs.c.id, ondelete="CASCADE"), nullable=False, index=True),
    Column("name", String, nullable=False),
    Column("payload", Json, nullable=False),
)

workflows_view = View(
    "workflows",
    workflows,
    [
        *label_in_camel_case(workflows, exclude=["owner", "webhook_secret", "definition", "input"]),
        *(
            case((caller_can_manage(workflows.c.owner), workflows.c[name])).label(name)
            for name in ("definition", "input")
        ),
        func.nullif(workflows.c.owner, OPERATOR_ID, type_=workflows.c.owner.type).label("createdByAgentId"),
    ],
)

workflows_storage = StorageCategory("workflows", workflows.c.owner, sum_byte_lengths(workflows.c.definition))
