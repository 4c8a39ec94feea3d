"""Template filters that format values for display, and the dashboard's own messages for some error codes."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import orjson

from swarmlet.core import clock, json_codec
from swarmlet.core.errors import SwarmError
from swarmlet.core.money import format_dollars, format_spend
from swarmlet.swarm.kv.repository import MAX_VALUE_BYTES

_RESUME_ADVICE = "Resuming this run repeats no write that is done."
# For errors whose own message names an API parameter or a tool, which a page does not have.
_TEMPLATES_BY_CODE = {
    "failed_after_writes": f"{{report}}\n\n{_RESUME_ADVICE}",
    "outcome_unknown": (
        "The resume stopped: the earlier run sent {write} and got no response, so it may have been made. "
        "If it was, remove it from the script. If not, select “Repeat unanswered writes” and resume."
    ),
    "write_unmatched": (
        "The resume stopped before {write}, which may be the earlier {earlierWrite} with other arguments. "
        "If it is a new write, select “Make new writes” and resume."
    ),
    "run_cut_off": f"A crash or a database outage ended this run. {_RESUME_ADVICE}",
    "run_interrupted": f"The server shut down before this run ended. {_RESUME_ADVICE}",
    "run_at_passed": "This schedule's time has passed. To enable it, edit it and set a new time.",
    "unknown_script": "There is no script `{name}`. {suggestion}",
    **{
        f"unknown_{kind}": f"This {kind} does not exist, or was deleted."
        for kind in ("agent", "authorization", "binding", "config", "connection", "schedule", "task", "workflow")
    },
}


def format_error(message: str, code: str | None, details: Mapping[str, Any]) -> str:
    """Return the page's message for `code`, or `message` if there is none or `details` lacks one of its fields."""
    try:
        return _TEMPLATES_BY_CODE[code or ""].format_map(details)
    except KeyError:
        return message


def format_run_error(run: Mapping[str, Any]) -> str:
    return format_error(run["error"], run.get("errorCode"), run.get("errorDetails", {}))


_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))
_STATUSES_BY_STYLE = {
    "success": "approved completed done enabled active ok idle merged",
    "error": "failed error timeout load-error auto-disabled aborted_limit block refresh-failed missing revoked "
    "rejected conflict checks_failed",
    "info": "in_progress running busy modify planned queued",
    "warning": "waiting paused offered reviewing pending shadow expiring unknown stalled waiting_for_credentials "
    "awaiting_review changes_requested",
}
_STYLE_BY_STATUS = {status: style for style, statuses in _STATUSES_BY_STYLE.items() for status in statuses.split()}


def get_status_style(status: str) -> str:
    return _STYLE_BY_STATUS.get(status, "plain")


def format_label(status: str) -> str:
    return status.replace("_", " ").replace("-", " ").capitalize()


def format_timestamp(timestamp: str | int) -> str:
    return clock.format_epoch_ms(timestamp) if isinstance(timestamp, int) else timestamp


def format_relative_time(timestamp: str) -> str:
    offset_ms = clock.to_epoch_ms(timestamp) - clock.now_ms()
    for unit, unit_ms in _UNITS[:-1]:
        if abs(offset_ms) >= unit_ms:
            return f"in {round(offset_ms / unit_ms)} {unit}" if offset_ms > 0 else f"{-offset_ms // unit_ms} {unit} ago"
    return "in a moment" if offset_ms > 0 else "just now"


def format_local_time(timestamp: str, zone: str = "UTC") -> str:
    local_time = datetime.fromisoformat(timestamp).astimezone(ZoneInfo(zone))
    seconds = f":{local_time:%S}" if local_time.second else ""
    return f"{local_time:%A} {local_time.day} {local_time:%B %Y at %H:%M}{seconds} {local_time:%Z}"


def format_duration(milliseconds: float) -> str:
    for unit, unit_ms in _UNITS:
        if milliseconds >= unit_ms:
            return f"{round(milliseconds / unit_ms, 1):g} {unit}"
    return f"{round(milliseconds, 1 if milliseconds < 10 else 0):g} ms"


def format_elapsed_time(start: str, end: str | None) -> str:
    return format_duration(max(0, (clock.to_epoch_ms(end) if end else clock.now_ms()) - clock.to_epoch_ms(start)))


def format_count(number: float) -> str:
    return f"{number:,.0f}"


def pluralize_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_byte_size(byte_count: int) -> str:
    power = min(3, int(math.log(max(byte_count, 1), 1024)))
    return f"{round(byte_count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def get_task_title(task: dict[str, Any]) -> str:
    return str(task.get("title") or task["task"]).strip().partition("\n")[0][:160]


def _parse_fragment(value: Any) -> Any:
    """Parse an `orjson.Fragment`, unless it is larger than the maximum size of a key-value entry."""
    if isinstance(value, orjson.Fragment) and len(encoded := orjson.dumps(value)) <= MAX_VALUE_BYTES:
        return orjson.loads(encoded)
    return value


def format_json(value: Any, indent: int | None = 2) -> str:
    if isinstance(value := _parse_fragment(value), orjson.Fragment):
        return orjson.dumps(value).decode()
    return json.dumps(value, indent=indent, ensure_ascii=False)


def format_preview(value: Any) -> str:
    text = value if isinstance(value := _parse_fragment(value), str) else format_json(value, indent=None)
    return text if len(text) <= 200 else f"{text[:199]}…"


def format_value(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value := _parse_fragment(value), str) else format_json(value)


def compute_digest(value: object) -> str:
    """Return a short hash of `repr(value)`, to identify content in an id, a URL or a form."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def try_parse_json(text: str) -> Any:
    """Return the JSON object or array in `text`, or else `text` itself."""
    with suppress(SwarmError):
        if text.startswith(("{", "[")):
            return json_codec.parse_json(text.encode())
    return text


FILTERS: tuple[Callable[..., Any], ...] = (
    *(format_timestamp, format_relative_time, format_local_time, format_duration, format_elapsed_time),
    *(format_count, pluralize_noun, format_dollars, format_spend, format_byte_size, format_label, get_status_style),
    *(get_task_title, format_json, format_preview, format_value, compute_digest, try_parse_json, format_run_error),
)
