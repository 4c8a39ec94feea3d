from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, Table, and_, case, func, literal, or_

from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import Json, PassthroughJson, String, create_sequence_column, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, build_null_columns, caller_can_manage, label_in_camel_case

GLOBAL_OWNER = ""

scripts = Table(
    "scripts",
    metadata,
    Column("id", String, primary_key=True),
    # The id of the agent that owns a private script, or GLOBAL_OWNER.
    Column("owner", String, nullable=False),
    Column("name", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("description", String, nullable=False),
    Column("intent", String, nullable=False),
    Column("created_by_agent_id", String),
    Column("created_at", String, nullable=False),
    Column("updated_at", String, nullable=False),
    Index(None, "name", "owner", unique=True),
)

script_versions = Table(
    "script_versions",
    metadata,
    Column("script_id", String, ForeignKey(scripts.c.id, ondelete="CASCADE"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("id", String, nullable=False),
    Column("content_hash", String, nullable=False),
    Column("changed_by_agent_id", String),
    Column("changed_at", String, nullable=False),
    Column("change_reason", String),
    Column("description", String, nullable=False),
    Column("intent", String, nullable=False),
    Column("signature", Json, nullable=False),
    Column("args_json_schema", Json),
    Column("language", String, nullable=False, server_default="typescript"),
    Column("source", String, nullable=False),
)

# The imports of each script's current version, by the name in the import.
script_imports = Table(
    "script_imports",
    metadata,
    Column("script_id", String, ForeignKey(scripts.c.id, ondelete="CASCADE"), primary_key=True),
    Column("imported_name", String, primary_key=True, index=True),
)

script_runs = Table(
    "script_runs",
    metadata,
    create_sequence_column(),
    Column("id", String, nullable=False, index=True, unique=True),
    Column("agent_id", String, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("status", String, nullable=False),
    Column("script_name", String),
    Column("script_scope", String),
    Column("script_version", Integer),
    Column("parent_run_id", String),
    Column("idempotency_key", String),
    Column("started_at", String, nullable=False),
    Column("finished_at", String),
    Column("duration_ms", Integer),
    Column("intent", String),
    Column("error", String),
    Column("stdout", String),
    Column("stderr", String),
    Column("args", Json),
    Column("output", PassthroughJson),
    Column("language", String, nullable=False, server_default="typescript"),
    Column("source", String, nullable=False),
    Column("trigger", Json),
    Column("requested_by_user_id", String),
    Column("api_endpoint_id", String),
    Column("dry_run", Boolean),
    # No foreign key: a run stays in the history after its script is deleted.
    Column("script_id", String),
    # For a dry run: the `effects` and `effect_counts` of its envelope.
    Column("planned_writes", Json),
    Column("error_code", String),
    Column("error_details", Json),
    # The `ModuleGraph` that the run used, redacted. An ordinary run is resumed with it.
    Column("pinned_modules", Json),
)


_version = script_versions.c
_is_global = scripts.c.owner == GLOBAL_OWNER
_script_is_visible = or_(_is_global, caller_can_manage(scripts.c.owner))

scripts_view = View(
    "scripts",
    scripts.join(script_versions, and_(_version.script_id == scripts.c.id, _version.version == scripts.c.version)),
    [
        *label_in_camel_case(scripts, exclude=["owner"]),
        case((_is_global, "global"), else_="agent").label("scope"),
        func.nullif(scripts.c.owner, GLOBAL_OWNER, type_=scripts.c.owner.type).label("scopeId"),
        literal(0).label("isScratch"),
        literal(1).label("typeChecked"),
        literal("none").label("fsMode"),
        _version.content_hash.label("contentHash"),
        _version.signature.label("signatureJson"),
        _version.args_json_schema.label("argsJsonSchema"),
        _version.source,
    ],
    row_filter=_script_is_visible,
    public_columns=["id"],
)

versions_view = View(
    "script_versions",
    script_versions.join(scripts),
    [*label_in_camel_case(script_versions, exclude=["signature"]), _version.signature.label("signatureJson")],
    row_filter=_script_is_visible,
    public_columns=["scriptId", "version"],
)

# The workflows feature adds a column to this view, and contributes it.
runs_view = View(
    "script_runs",
    script_runs,
    [
        *label_in_camel_case(script_runs, exclude=["planned_writes", "error_details", "pinned_modules"]),
        script_runs.c.id.label("sourceHash"),
        *build_null_columns("pid", column_type=Integer),
        *build_null_columns("last_heartbeat_at"),
    ],
    row_filter=caller_can_manage(script_runs.c.agent_id),
    public_columns=["id", "agentId"],
)

scripts_storage = StorageCategory(
    "saved scripts", script_versions.c.changed_by_agent_id, sum_byte_lengths(script_versions.c.source)
)
