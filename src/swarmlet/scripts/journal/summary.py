"""Summarizes a run's writes for its envelope, limited in count and size."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import orjson

from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.scripts.models import Effect, EffectStatus

EFFECT_STATUSES: dict[str, EffectStatus] = {"completed": "done", "running": "unknown", "failed": "failed"}
"""By entry status, in the order in which equal writes are matched."""

_MAX_UNTRUNCATED_BYTES = 600
_MAX_TEXT_LENGTH, _MAX_ITEMS, _MAX_DEPTH = 160, 12, 2


@dataclass(eq=False, slots=True)
class EffectSummary:
    op: str
    args: bytes
    status: EffectStatus
    scope: str = ""
    """Identifies the nested script that made the write."""
    error: str | None = None
    reused: bool = False

    def build_effect(self) -> Effect:
        error = self.error and self.error[: 2 * _MAX_TEXT_LENGTH]
        return Effect(op=self.op, args=orjson.loads(self.args), status=self.status, error=error, reused=self.reused)


def truncate_arguments(redacted: bytes, parsed: Any = None) -> bytes:
    """Truncate JSON that is already redacted, since a partial secret would no longer be recognized.

    `parsed` is the value of `redacted`, if the caller has it. It avoids parsing a large payload again.
    """
    if len(redacted) <= _MAX_UNTRUNCATED_BYTES:
        return redacted
    value = parsed if parsed is not None and len(redacted) > LARGE_PAYLOAD_BYTES else orjson.loads(redacted)
    truncated = orjson.dumps(_truncate_value(value, _MAX_DEPTH))
    return truncated if len(truncated) <= 2 * _MAX_UNTRUNCATED_BYTES else orjson.dumps(_truncate_value(value, 1))


def _truncate_value(value: Any, depth: int) -> Any:
    if isinstance(value, str) and len(value) > _MAX_TEXT_LENGTH:
        return f"{value[:_MAX_TEXT_LENGTH]}… ({len(value):,} characters)"
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return f"… ({len(value):,} items)"
    remainder = f"… ({len(value) - _MAX_ITEMS:,} more)" if len(value) > _MAX_ITEMS else None
    if isinstance(value, list):
        return [_truncate_value(item, depth - 1) for item in value[:_MAX_ITEMS]] + ([remainder] if remainder else [])
    items = {
        name[:_MAX_TEXT_LENGTH]: _truncate_value(item, depth - 1) for name, item in list(value.items())[:_MAX_ITEMS]
    }
    return items | ({"…": remainder} if remainder else {})


def format_status_counts(counts: Counter[EffectStatus]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in get_args(EffectStatus) if counts[status])


def build_effect_fields(writes: Sequence[EffectSummary], limit: int) -> dict[str, Any]:
    """Return at most `limit` effects: unknown ones, failed ones, then the first and last. If truncated, add counts."""
    if len(writes) <= limit:
        return {"effects": [write.build_effect() for write in writes]}

    def get_sort_key(index: int) -> tuple[bool, bool, int]:
        status = writes[index].status
        return status != "unknown", status != "failed", min(index, len(writes) - 1 - index)

    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for write in writes:
        counts[write.op][write.status] += 1
    indexes = sorted(sorted(range(len(writes)), key=get_sort_key)[:limit])
    return {
        "effects": [writes[index].build_effect() for index in indexes],
        "effect_counts": {op: dict(by_status) for op, by_status in counts.items()},
    }
