"""The log of handler calls, and the recent events for backtests. Both are written asynchronously, in batches."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import orjson
from sqlalchemy import Column, Delete, bindparam, delete, insert, select

from swarmlet.core.services import Services
from swarmlet.extensions import repository
from swarmlet.extensions.handlers import LoadedExtension
from swarmlet.extensions.models import HandlerOutcome, HookEvent
from swarmlet.extensions.tables import extension_events, extension_runs
from swarmlet.scripts.journal.models import is_config_operation
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

MAX_STORED_RUNS = 500
"""Per extension."""
MAX_STORED_EVENTS = 1000
"""Per event name."""
_MAX_EVENT_BYTES = 64 << 10
_MAX_CHANGES_BYTES = 8 << 10
_MAX_SUBJECT_LENGTH = 120
_FLUSH_DELAY_SECONDS = 1
"""Entries that are evicted within this time are never written, which bounds the cost under load."""


def _build_trim_statement(group: Column[Any], max_row_count: int) -> Delete:
    table, in_group = group.table, group == bindparam("group")
    newest_dropped = select(table.c.seq).where(in_group).order_by(table.c.seq.desc()).offset(max_row_count).limit(1)
    return delete(table).where(in_group, table.c.seq <= newest_dropped.correlate(None).scalar_subquery())


_INSERT_RUN, _TRIM_RUNS = insert(extension_runs), _build_trim_statement(extension_runs.c.extension_id, MAX_STORED_RUNS)
_INSERT_EVENT = insert(extension_events)
_TRIM_EVENTS = _build_trim_statement(extension_events.c.name, MAX_STORED_EVENTS)


def _is_config_event(services: Services, event: HookEvent) -> bool:
    """Return whether `event` is a call of a config tool, whose values must not be stored."""
    tool = services.registry.tools.get(event.payload.get("tool", ""))
    return tool is not None and is_config_operation(tool)


def _redact_strings(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {redact(key): _redact_strings(member, redact) for key, member in value.items()}
    if isinstance(value, list):
        return [_redact_strings(member, redact) for member in value]
    return redact(value) if isinstance(value, str) else value


def build_run_details(
    services: Services, extension: LoadedExtension, event: HookEvent, outcome: HandlerOutcome
) -> dict[str, Any]:
    """Return the `details` column. It is redacted before truncation, which could split a secret."""
    details = {
        "event_id": event.id,
        "subject": event.subject,
        "agent_id": event.payload.get("requestInfo", {}).get("agentId"),
        "message": outcome.message,
        "changes": _redact_strings(outcome.changes, extension.runtime.redact_text),
        "logs": outcome.logs,
        "causes": event.causes,
    }
    details = services.redactor.redact_value({key: value for key, value in details.items() if value})
    if subject := details.get("subject"):
        details["subject"] = " ".join(subject[:_MAX_SUBJECT_LENGTH].split())
    if outcome.changes and _is_config_event(services, event):
        details["changes"] = dict.fromkeys(outcome.changes, "(not kept)")
    elif outcome.changes and len(orjson.dumps(outcome.changes)) > _MAX_CHANGES_BYTES:
        details["changes"] = dict.fromkeys(outcome.changes, "(too long to keep)")
    return details


class RunLog:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._runs: dict[str, deque[tuple[LoadedExtension, HookEvent, HandlerOutcome]]] = defaultdict(
            lambda: deque(maxlen=MAX_STORED_RUNS)
        )
        self._events: dict[str, deque[HookEvent]] = defaultdict(lambda: deque(maxlen=MAX_STORED_EVENTS))
        self._has_pending, self._flush_lock = asyncio.Event(), asyncio.Lock()

    def record_run(self, extension: LoadedExtension, event: HookEvent, outcome: HandlerOutcome) -> None:
        self._runs[extension.id].append((extension, event, outcome))
        self._has_pending.set()

    def record_event(self, event: HookEvent) -> None:
        self._events[event.name].append(event)
        self._has_pending.set()

    async def run_flush_loop(self) -> None:
        while await self._has_pending.wait():
            await asyncio.sleep(_FLUSH_DELAY_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        async with self._flush_lock:
            if not self._has_pending.is_set():
                return
            await self._services.redactor.refresh()
            self._has_pending.clear()
            runs = {key: [self._build_run_row(*run) for run in batch] for key, batch in self._runs.items()}
            events = {key: list(filter(None, map(self._build_event_row, batch))) for key, batch in self._events.items()}
            self._runs.clear()
            self._events.clear()

            def insert_rows(tx: Transaction) -> None:
                tx.acquire_lock("extension run log")
                for extension_id, rows in runs.items():
                    for row in rows if repository.find_extension(tx, extension_id) else ():
                        tx.run(_INSERT_RUN, **row)
                    tx.run(_TRIM_RUNS, group=extension_id)
                for name, rows in events.items():
                    for row in rows:
                        tx.run(_INSERT_EVENT, **row)
                    tx.run(_TRIM_EVENTS, group=name)

            await self._services.database.write(insert_rows)

    def _build_run_row(self, extension: LoadedExtension, event: HookEvent, outcome: HandlerOutcome) -> Row:
        details = build_run_details(self._services, extension, event, outcome)
        return {
            "extension_id": extension.id,
            "version": extension.version,
            "event": event.name,
            "action": outcome.action,
            "duration_ms": outcome.duration_ms,
            "details": details | {"shadow": True} if extension.shadow else details,
            "created_at": event.at,
        }

    def _build_event_row(self, event: HookEvent) -> Row | None:
        encoded = orjson.dumps(event.payload)
        if len(encoded) > _MAX_EVENT_BYTES or _is_config_event(self._services, event):
            return None
        payload = self._services.cipher.encrypt(orjson.Fragment(encoded))
        return {"id": event.id, "name": event.name, "payload": payload, "exempt": event.exempt, "created_at": event.at}
