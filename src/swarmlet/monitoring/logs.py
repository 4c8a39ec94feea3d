"""The server log: one JSON object per line, with the ids of the current call."""

import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from pythonjsonlogger.orjson import OrjsonFormatter

from swarmlet.core.context import CallContext
from swarmlet.core.operations import Operation
from swarmlet.storage.errors import DatabaseUnavailableError

current_call: ContextVar[tuple[Operation, CallContext, Any] | None] = ContextVar("current_call", default=None)


def configure_logging(level: str) -> None:
    """`level` applies to Swarmlet's loggers. Libraries log only warnings, since they may log URLs and statements."""
    handler = logging.StreamHandler()
    handler.addFilter(_add_call_ids)
    handler.addFilter(_shorten_database_errors)
    field_names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
    if sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    else:
        handler.setFormatter(
            OrjsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=field_names, timestamp=True)
        )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("swarmlet").setLevel(level.upper())


def get_call_ids(
    operation: Operation, call: CallContext, raw_arguments: Any, body: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """Return the log fields of a call. `runId` and `taskId` identify its target, or else its origin."""
    arguments, body = raw_arguments if isinstance(raw_arguments, dict) else {}, body or {}
    target_id = body.get("id") or arguments.get("id")
    run_id = body.get("runId") or arguments.get("runId") or (target_id if operation.topic == "durable" else None)
    task_id = arguments.get("taskId") or (target_id if operation.topic == "tasks" else None)
    ids = {
        "operation": operation.name,
        "via": call.via,
        "agentId": call.caller.id,
        "runId": run_id or call.caller.run_id,
        "parentRunId": run_id and call.caller.run_id,
        "taskId": task_id or call.source_task_id,
    }
    return {name: value[:200] for name, value in ids.items() if value and isinstance(value, str)}


def _shorten_database_errors(record: logging.LogRecord) -> bool:
    """Replace the traceback of a `DatabaseUnavailableError` with its message, since every call fails in an outage."""
    error = record.exc_info and record.exc_info[1]
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, DatabaseUnavailableError):
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        record.msg, record.args, record.exc_info = f"{record.getMessage()}: {error}{cause}", None, None
    return True


def _add_call_ids(record: logging.LogRecord) -> bool:
    if call_details := current_call.get():
        for name, value in get_call_ids(*call_details).items():
            vars(record).setdefault(name, value)
    return True
