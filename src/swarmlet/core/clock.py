"""Timestamps in the API's format: ISO 8601 in UTC, with milliseconds."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache


def to_utc(value: datetime) -> datetime:
    """Convert `value` to UTC. A naive datetime is interpreted as UTC, not as local time."""
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def format_timestamp(value: datetime) -> str:
    """Format `value` as `2025-01-31T12:00:00.000Z`. These strings sort chronologically."""
    return to_utc(value).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def get_past_timestamp(*, days: float = 0, minutes: float = 0) -> str:
    """Return the time that long ago, clamped to 100,000 days so that no retention setting overflows a date."""
    current_time = datetime.fromtimestamp(now_ms() / 1000, UTC)
    return format_timestamp(current_time - timedelta(days=min(days + minutes / (24 * 60), 100_000)))


def now() -> str:
    return format_epoch_ms(now_ms())


def format_epoch_ms(epoch_ms: int) -> str:
    seconds, milliseconds = divmod(epoch_ms, 1000)
    return f"{_format_epoch_seconds(seconds)}.{milliseconds:03}Z"


def to_epoch_ms(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000)


@lru_cache(maxsize=1)
def _format_epoch_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def now_ms() -> int:
    return time.time_ns() // 1_000_000
