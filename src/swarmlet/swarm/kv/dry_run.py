"""The key-value store of a dry run. Each write is rolled back, and recorded in memory for later reads."""

import heapq
import threading
from collections import defaultdict
from typing import Any

from swarmlet.core import clock
from swarmlet.core.errors import TooLargeError
from swarmlet.core.response_size import check_response_size
from swarmlet.storage.database import Transaction
from swarmlet.swarm.kv import repository
from swarmlet.swarm.kv.models import KvEntry, ValueType

MAX_PLANNED_BYTES = 64 << 20


class DryRunEntryStore:
    def __init__(self) -> None:
        self._changes: defaultdict[str, dict[str, KvEntry | None]] = defaultdict(dict)
        """By namespace and key. None represents a deletion."""
        self._byte_count = 0
        self._lock = threading.RLock()

    def find_entry(self, tx: Transaction, namespace: str, key: str) -> KvEntry | None:
        changes = self._changes[namespace]
        return _filter_expired(changes[key]) if key in changes else repository.find_entry(tx, namespace, key)

    def put_entry(
        self,
        tx: Transaction,
        namespace: str,
        key: str,
        value: Any,
        value_type: ValueType,
        expires_at: int | None,
        writer_id: str,
    ) -> KvEntry:
        return self._record_entry(repository.put_entry(tx, namespace, key, value, value_type, expires_at, writer_id))

    def increment_entry(self, tx: Transaction, namespace: str, key: str, by: int, writer_id: str) -> KvEntry:
        repository.lock_entry(tx, namespace, key)
        if previous := self.find_entry(tx, namespace, key):
            repository.put_entry(
                tx, namespace, key, previous.value, previous.value_type, previous.expires_at, writer_id
            )
        else:
            repository.delete_entry(tx, namespace, key)
        return self._record_entry(repository.increment_entry(tx, namespace, key, by, writer_id))

    def delete_entry(self, tx: Transaction, namespace: str, key: str) -> bool:
        with self._lock:
            if exists := self.find_entry(tx, namespace, key) is not None:
                self._record_change(namespace, key, None)
        return exists

    def list_entries(
        self, tx: Transaction, namespace: str, prefix: str, limit: int, offset: int
    ) -> tuple[list[KvEntry], int]:
        with self._lock:
            changes = {key: entry for key, entry in self._changes[namespace].items() if key.startswith(prefix)}
        if not changes:
            return repository.list_entries(tx, namespace, prefix, limit, offset)
        stored_keys = (key for key in repository.list_keys(tx, namespace, prefix) if key not in changes)
        keys = list(heapq.merge(stored_keys, sorted(key for key, entry in changes.items() if _filter_expired(entry))))
        entries, byte_count = [], 0
        for entry in filter(None, (self.find_entry(tx, namespace, key) for key in keys[offset : offset + limit])):
            check_response_size(byte_count := byte_count + _measure_entry(entry), "entries")
            entries.append(entry)
        return entries, len(keys)

    def _record_entry(self, entry: KvEntry) -> KvEntry:
        self._record_change(entry.namespace, entry.key, entry)
        return entry

    def _record_change(self, namespace: str, key: str, entry: KvEntry | None) -> None:
        with self._lock:
            byte_count = self._byte_count + _measure_entry(entry) - _measure_entry(self._changes[namespace].get(key))
            if byte_count > MAX_PLANNED_BYTES:
                raise TooLargeError(f"A dry run can write at most {MAX_PLANNED_BYTES >> 20} MiB of key-value entries.")
            self._byte_count, self._changes[namespace][key] = byte_count, entry


def _filter_expired(entry: KvEntry | None) -> KvEntry | None:
    return None if entry and entry.expires_at and entry.expires_at <= clock.now_ms() else entry


def _measure_entry(entry: KvEntry | None) -> int:
    return len(entry.model_dump_json()) if entry else 0
