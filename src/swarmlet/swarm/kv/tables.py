from sqlalchemy import BigInteger, Column, ColumnElement, Index, Table, Text, and_, case, func, or_, text

from swarmlet.core.identity import Role
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.storage.schema import String, metadata, sum_byte_lengths
from swarmlet.swarm.sql.views import View, caller_has_role, caller_id, now_ms

AGENT_PREFIX = "task:agent:"
PRIVATE_PREFIXES = {AGENT_PREFIX: Role.LEAD, "mcp:overflow:": Role.OPERATOR}
"""A namespace made of one of these prefixes and an agent id is accessible to that agent and to this role."""


kv_entries = Table(
    "kv_entries",
    metadata,
    Column("namespace", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("value_type", String, nullable=False),
    Column("expires_at", BigInteger),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    # JSON text for every value type, so that null can be stored as a value.
    Column("value", String, nullable=False),
    # The agent whose storage quota the entry counts toward.
    Column("written_by", String),
    Index(
        None,
        "expires_at",
        sqlite_where=text("expires_at IS NOT NULL"),
        postgresql_where=text("expires_at IS NOT NULL"),
    ),
)


def is_unexpired(now: ColumnElement[int]) -> ColumnElement[bool]:
    return or_(kv_entries.c.expires_at.is_(None), kv_entries.c.expires_at > now)


_kv = kv_entries.c
_access_conditions = [
    or_(
        caller_has_role(role), func.substr(_kv.namespace, 1, len(prefix)) != prefix, _kv.namespace == prefix + caller_id
    )
    for prefix, role in PRIVATE_PREFIXES.items()
]
# SQLite truncates text at NUL. Escaped backslashes are rewritten first, so that they cannot match a NUL escape.
_json_without_nul = func.replace(func.replace(_kv.value, r"\\", r"\u005c"), r"\u0000", r"\ufffd")
_value = case((_kv.value_type == "string", func.json_extract(_json_without_nul, "$", type_=Text)), else_=_kv.value)

kv_view = View(
    "kv_entries",
    kv_entries,
    [_kv.namespace, _kv.key, _value.label("value"), _kv.value_type, _kv.expires_at, _kv.created_at, _kv.updated_at],
    row_filter=and_(*_access_conditions, is_unexpired(now_ms)),
    public_columns=["namespace"],
)

# `written_by` is NULL in rows from before migration 0019. A private one counts toward its owner.
_namespace_owner = case((_kv.namespace.startswith(AGENT_PREFIX), func.substr(_kv.namespace, len(AGENT_PREFIX) + 1)))
kv_storage = StorageCategory(
    "key-value entries",
    func.coalesce(_kv.written_by, _namespace_owner),
    sum_byte_lengths(_kv.key, _kv.value),
    expires_at=_kv.expires_at,
)
