from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import AbsentError
from swarmlet.core.identity import Role
from swarmlet.core.models import Arguments, Offset, Result
from swarmlet.core.operations import Access, ArgumentPolicy, Shape, operation
from swarmlet.storage.database import Transaction
from swarmlet.swarm.kv import repository
from swarmlet.swarm.kv.dry_run import DryRunEntryStore
from swarmlet.swarm.kv.models import KvEntry, KvName, ValueType, require_printable
from swarmlet.swarm.kv.repository import EntryStore
from swarmlet.swarm.kv.service import resolve_readable_namespace, resolve_writable_namespace

_MAX_TTL_SECONDS = 100 * 365 * 24 * 3600


def _get_store(call: CallContext) -> EntryStore:
    if call.caller.is_dry_run:
        state = call.get_dry_run_state()
        state.kv_entries = state.kv_entries or DryRunEntryStore()
        return state.kv_entries
    return repository


def _build_routes(method: str, suffix: str = "") -> tuple[str, str]:
    return f"{method} /api/kv/{{key:path}}{suffix}", f"{method} /api/kv/_/{{namespace}}/{{key:path}}{suffix}"


class NamespaceArguments(Arguments):
    namespace: KvName | None = None
    """Defaults to your private namespace. Any other namespace is shared with the swarm."""


class KeyArguments(NamespaceArguments):
    key: KvName
    """Any printable characters."""


@operation(
    *_build_routes("GET"),
    name="get_entry",
    topic="kv",
    access=Access.LOOKUP,
    tool="kv-get",
    sdk={"kv_get": Shape.BODY, "kv_getOrNull": Shape.BARE},
    mcp_result_key="entry",
    mcp_top_level_keys=("namespace",),
    format_message=lambda entry: f"Found `{entry.key}`.",
)
def get_entry(call: CallContext, args: KeyArguments, tx: Transaction) -> KvEntry:
    """Read one entry of the key-value store."""
    namespace = resolve_readable_namespace(tx, call, args.namespace)
    if entry := _get_store(call).find_entry(tx, namespace, args.key):
        return entry
    raise AbsentError(f"`{namespace}` has no key `{args.key}`.", namespace=namespace, entry=None)


class SetArguments(KeyArguments):
    aliases: ClassVar = {"ttlSeconds": "expiresInSec"}

    value: Any
    """Any JSON value, up to 2 MiB."""
    value_type: ValueType = "json"
    """Only an `integer` can be incremented."""
    expires_in_sec: float | None = Field(None, gt=0, le=_MAX_TTL_SECONDS)
    """If omitted, the entry never expires, even if it had an expiry."""


@operation(
    *_build_routes("PUT"),
    name="set_entry",
    topic="kv",
    access=Access.WRITE,
    allows_quoted_masks=True,
    tool="kv-set",
    sdk={"kv_set": Shape.BODY},
    mcp_result_key="entry",
    mcp_top_level_keys=("namespace",),
    format_message=lambda entry: f"Stored `{entry.key}`.",
)
def set_entry(call: CallContext, args: SetArguments, tx: Transaction) -> KvEntry:
    """Store a value under a key, replacing any existing value."""
    expires_at = clock.now_ms() + round(args.expires_in_sec * 1000) if args.expires_in_sec else None
    namespace = resolve_writable_namespace(tx, call, args.namespace)
    call.services.redactor.reject_write_back(
        args.value, lambda: (entry := _get_store(call).find_entry(tx, namespace, args.key)) and entry.value
    )
    return _get_store(call).put_entry(tx, namespace, args.key, args.value, args.value_type, expires_at, call.caller.id)


class IncrementArguments(KeyArguments):
    by: int = 1


@operation(
    *_build_routes("POST", "/incr"),
    name="increment_entry",
    topic="kv",
    access=Access.WRITE,
    tool="kv-incr",
    sdk={"kv_incr": Shape.BODY},
    mcp_result_key="entry",
    mcp_top_level_keys=("namespace",),
    format_message=lambda entry: f"`{entry.key}` is now {entry.value}.",
)
def increment_entry(call: CallContext, args: IncrementArguments, tx: Transaction) -> KvEntry:
    """Increment a counter atomically. A missing key starts at 0. An existing expiry is preserved."""
    return _get_store(call).increment_entry(
        tx, resolve_writable_namespace(tx, call, args.namespace), args.key, args.by, call.caller.id
    )


class KvDeletion(Result):
    namespace: str
    deleted: bool


@operation(
    *_build_routes("DELETE"),
    name="delete_entry",
    topic="kv",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="kv-delete",
    sdk={"kv_delete": Shape.BODY, "kv_del": Shape.BODY},
    status=204,
    format_message=lambda _: "Deleted.",
)
def delete_entry(call: CallContext, args: KeyArguments, tx: Transaction) -> KvDeletion:
    """Delete one entry."""
    namespace = resolve_writable_namespace(tx, call, args.namespace)
    if _get_store(call).delete_entry(tx, namespace, args.key):
        return KvDeletion(namespace=namespace, deleted=True)
    raise AbsentError(f"`{namespace}` has no key `{args.key}`.", namespace=namespace, deleted=False)


class ListArguments(NamespaceArguments):
    prefix: Annotated[str, Field(max_length=512), AfterValidator(require_printable)] = ""
    """Case-sensitive."""
    limit: int = Field(100, ge=1, le=1000)
    offset: Offset = 0


class KvListData(Result):
    entries: list[KvEntry]
    total: int
    """The number of matching entries on all pages."""
    namespace: str


@operation(
    "GET /api/kv",
    "GET /api/kv/_/{namespace}",
    name="list_entries",
    topic="kv",
    access=Access.READ,
    tool="kv-list",
    sdk={"kv_list": Shape.BODY},
    format_message=lambda page: f"Entries: {len(page.entries)} of {page.total}.",
)
def list_entries(call: CallContext, args: ListArguments, tx: Transaction) -> KvListData:
    """List a namespace's entries in key order."""
    namespace = resolve_readable_namespace(tx, call, args.namespace)
    entries, total = _get_store(call).list_entries(tx, namespace, args.prefix, args.limit, args.offset)
    return KvListData(entries=entries, total=total, namespace=namespace)


class NamespacesArguments(Arguments):
    limit: int = Field(100, ge=1, le=1000)
    offset: Offset = 0


class Namespaces(Result):
    namespaces: dict[str, int]
    """The number of entries in each namespace."""


@operation("GET /api/kv-namespaces", name="list_namespaces", topic="kv", access=Access.READ, role=Role.OPERATOR)
def list_namespaces(call: CallContext, args: NamespacesArguments, tx: Transaction) -> Namespaces:
    """List the namespaces that have entries."""
    return Namespaces(namespaces=repository.count_entries_by_namespace(tx, args.limit, args.offset))
