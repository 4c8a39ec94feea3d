from sqlalchemy import Boolean, Column, Index, Table, false, func

from swarmlet.core.encryption import Encrypted
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_can_manage, label_in_camel_case

config_entries = Table(
    "config_entries",
    metadata,
    Column("id", String, primary_key=True),
    Column("scope", String, nullable=False),
    # Empty in the global scope, because a unique index allows duplicate NULLs.
    Column("scope_id", String, nullable=False),
    Column("key", String, nullable=False),
    Column("is_secret", Boolean, nullable=False),
    Column("export_to_env", Boolean, nullable=False),
    Column("env_path", String),
    Column("description", String),
    Column("created_at", String, nullable=False),
    Column("last_updated_at", String, nullable=False),
    Column("value", Encrypted, nullable=False),
    Column("readable_by_scripts", Boolean, nullable=False, server_default=false()),
    # False until `classify_existing_rows` has checked a row that an earlier release wrote.
    Column("is_classified", Boolean, nullable=False, server_default=false()),
    Index(None, "key", "scope", "scope_id", unique=True),
)

retired_secrets = Table(
    "retired_secrets",
    metadata,
    Column("id", String, primary_key=True),
    Column("key", String, nullable=False, index=True),
    Column("retired_at", String, nullable=False),
    Column("value", Encrypted, nullable=False),
)

_entry = config_entries.c
config_view = View(
    "swarm_config",
    config_entries,
    [
        *label_in_camel_case(config_entries, exclude=["scope_id", "value", "is_classified"]),
        func.nullif(_entry.scope_id, "", type_=String).label("scopeId"),
    ],
    row_filter=(_entry.scope != "agent") | caller_can_manage(_entry.scope_id),
)

config_storage = StorageCategory("config", config_entries.c.scope_id, sum_byte_lengths(config_entries.c.value))
