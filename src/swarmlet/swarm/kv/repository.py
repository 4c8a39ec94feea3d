"""Key-value queries. They ignore expired rows, which a periodic job deletes later."""

import re
from typing import Any, Protocol

import orjson
from sqlalchemy import bindparam, delete, func, select

from swarmlet.core import clock, json_codec
from swarmlet.core.errors import ConflictError, InvalidError, TooLargeError
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.response_size import check_response_size
from swarmlet.storage.database import Transaction
from swarmlet.storage.schema import sum_byte_lengths
from swarmlet.storage.statements import Row, Upsert
from swarmlet.swarm.kv.models import KvEntry, ValueType
from swarmlet.swarm.kv.tables import is_unexpired, kv_entries

MAX_VALUE_BYTES = 2 * 1024 * 1024


class EntryStore(Protocol):
    """Implemented by this module and by `DryRunEntryStore`."""

    def find_entry(self, tx: Transaction, namespace: str, key: str) -> KvEntry | None: ...

    def put_entry(
        self,
        tx: Transaction,
        namespace: str,
        key: str,
        value: Any,
        value_type: ValueType,
        expires_at: int | None,
        writer_id: str,
    ) -> KvEntry: ...

    def increment_entry(self, tx: Transaction, namespace: str, key: str, by: int, writer_id: str) -> KvEntry: ...

    def delete_entry(self, tx: Transaction, namespace: str, key: str) -> bool: ...

    def list_entries(
        self, tx: Transaction, namespace: str, prefix: str, limit: int, offset: int
    ) -> tuple[list[KvEntry], int]: ...


_c = kv_entries.c
_IN_NAMESPACE = _c.namespace == bindparam("namespace")
_IS_ENTRY = (_IN_NAMESPACE, _c.key == bindparam("key"))
_IS_UNEXPIRED = is_unexpired(bindparam("now"))
# Text sorts by bytes and no key contains U+10FFFF, so a prefix is a range of the primary key.
_HAS_PREFIX = (_IN_NAMESPACE, _c.key >= bindparam("prefix"), _c.key < bindparam("prefix") + "\U0010ffff", _IS_UNEXPIRED)

_SELECT_ENTRY = select(kv_entries).where(*_IS_ENTRY, _IS_UNEXPIRED)
_DELETE = delete(kv_entries).where(*_IS_ENTRY, _IS_UNEXPIRED)
_DELETE_EXPIRED = delete(kv_entries).where(*_IS_ENTRY, _c.expires_at <= bindparam("now"))
_UPSERT = Upsert(kv_entries, update_columns=("value", "value_type", "expires_at", "updated_at", "written_by"))
_COUNT = select(func.count().label("total")).where(*_HAS_PREFIX)
_SELECT_KEYS = select(_c.key).where(*_HAS_PREFIX).order_by(_c.key)
_SELECT_PAGE = (
    select(kv_entries).where(*_HAS_PREFIX).order_by(_c.key).limit(bindparam("limit")).offset(bindparam("offset"))
)
_SELECT_PAGE_BYTES = select(func.sum(sum_byte_lengths(_SELECT_PAGE.subquery().c.value)).label("size"))


def find_entry(tx: Transaction, namespace: str, key: str) -> KvEntry | None:
    row = tx.first(_SELECT_ENTRY, namespace=namespace, key=key, now=clock.now_ms())
    return _build_entry(row) if row else None


def put_entry(
    tx: Transaction, namespace: str, key: str, value: Any, value_type: ValueType, expires_at: int | None, writer_id: str
) -> KvEntry:
    encoded = orjson.dumps(_coerce_value(value, value_type))
    if len(encoded) > MAX_VALUE_BYTES:
        raise TooLargeError(
            f"The value is {len(encoded):,} bytes as JSON; the limit is 2 MiB. Split it across several keys."
        )
    now = clock.now_ms()
    lock_entry(tx, namespace, key)
    tx.run(_DELETE_EXPIRED, namespace=namespace, key=key, now=now)
    row = tx.one(
        _UPSERT,
        namespace=namespace,
        key=key,
        value=encoded.decode(),
        value_type=value_type,
        expires_at=expires_at,
        created_at=now,
        updated_at=now,
        written_by=writer_id,
    )
    return _build_entry(row)


def increment_entry(tx: Transaction, namespace: str, key: str, by: int, writer_id: str) -> KvEntry:
    lock_entry(tx, namespace, key)
    entry = find_entry(tx, namespace, key)
    if entry is None:
        return put_entry(tx, namespace, key, by, "integer", None, writer_id)
    if entry.value_type != "integer":
        raise ConflictError(
            f'`{key}` has a {entry.value_type} value. Only an entry with valueType "integer" can be incremented.',
            code="not_an_integer",
        )
    return put_entry(tx, namespace, key, entry.value + by, "integer", entry.expires_at, writer_id)


def delete_entry(tx: Transaction, namespace: str, key: str) -> bool:
    lock_entry(tx, namespace, key)
    return tx.run(_DELETE, namespace=namespace, key=key, now=clock.now_ms()) > 0


def list_entries(tx: Transaction, namespace: str, prefix: str, limit: int, offset: int) -> tuple[list[KvEntry], int]:
    """Return one page of the entries with `prefix`, in key order, and the total number of them."""
    parameters = {"namespace": namespace, "prefix": prefix, "now": clock.now_ms()}
    check_response_size(
        page_bytes := tx.scalar(_SELECT_PAGE_BYTES, **parameters, limit=limit, offset=offset) or 0, "entries"
    )
    rows = tx.all(_SELECT_PAGE, **parameters, limit=limit, offset=offset)
    return [_build_entry(row, page_bytes) for row in rows], tx.scalar(_COUNT, **parameters)


def list_keys(tx: Transaction, namespace: str, prefix: str) -> list[str]:
    return [row["key"] for row in tx.all(_SELECT_KEYS, namespace=namespace, prefix=prefix, now=clock.now_ms())]


def lock_entry(tx: Transaction, namespace: str, key: str) -> None:
    tx.acquire_lock(f"kv:{namespace}:{key}")


def _coerce_value(value: Any, value_type: ValueType) -> Any:
    if value_type == "string" and not isinstance(value, str):
        raise InvalidError('With valueType "string", the value must be a string.')
    if value_type == "integer":
        if type(value) is int or (type(value) is str and re.fullmatch(r"-?[0-9]+", value)):
            return json_codec.require_exact_integer(value)
        raise InvalidError('With valueType "integer", the value must be a whole number.')
    return value


def _build_entry(row: Row, page_bytes: int = 0) -> KvEntry:
    """A large value, or any value of a large page, is returned as an unparsed `orjson.Fragment`."""
    is_large = max(len(row["value"]), page_bytes) > LARGE_PAYLOAD_BYTES
    value = orjson.Fragment(row["value"].encode()) if is_large else orjson.loads(row["value"])
    return KvEntry.model_validate({**row, "value": value})


def count_entries_by_namespace(tx: Transaction, limit: int, offset: int) -> dict[str, int]:
    name = kv_entries.c.namespace
    query = select(name, func.count().label("total")).where(_IS_UNEXPIRED).group_by(name).order_by(name)
    return {row["namespace"]: row["total"] for row in tx.all(query.limit(limit).offset(offset), now=clock.now_ms())}
