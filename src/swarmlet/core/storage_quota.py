"""The limit on what one agent keeps stored.

No write pays for exact accounting. Each adds an upper estimate to a counter in memory, and the database is measured
only when that counter passes the quota. So deletions need no bookkeeping, and nothing can drift.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError
from swarmlet.core.operations import QuotaCharge
from swarmlet.storage.database import Database, Transaction

_ROW_OVERHEAD_BYTES = 256
_MAX_SMALL_UPDATE_BYTES = 1024
_UNMEASURED_FRACTION = 64
"""After a start, an agent may write one such part of its quota before its usage is first measured."""


@dataclass(frozen=True)
class StorageCategory:
    """The rows that count toward an agent's quota, for `Feature.contributions`. Run history is pruned instead."""

    name: str
    """As an error message shows it."""
    owner: ColumnElement[str]
    row_size: ColumnElement[int]
    expires_at: ColumnElement[int] | None = None
    """In milliseconds. An expired row does not count, since an agent cannot delete it."""
    group: str = QuotaCharge.group
    """The categories of one group share one quota."""

    def build_query(self, agent_id: str) -> Select[Any]:
        query = select(func.sum(self.row_size + _ROW_OVERHEAD_BYTES).label("size")).where(self.owner == agent_id)
        if self.expires_at is None:
            return query
        return query.where(self.expires_at.is_(None) | (self.expires_at > clock.now_ms()))


@dataclass(slots=True)
class _Allowance:
    remaining_bytes: int
    """What the agent can write before the next measurement."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class StorageQuota:
    def __init__(self, database: Database, quota_mb: int, categories: Sequence[StorageCategory]) -> None:
        self._database, self._quota_bytes, self._categories = database, quota_mb << 20, categories
        self._allowances = defaultdict[tuple[str, str], _Allowance](
            lambda: _Allowance(self._quota_bytes // _UNMEASURED_FRACTION)
        )

    async def reserve_bytes(self, agent_id: str, charge: QuotaCharge, request_bytes: int) -> None:
        """Raise ConflictError if storing `request_bytes` would take the agent past its quota."""
        allowance = self._allowances[agent_id, charge.group]
        estimate = request_bytes + charge.extra_bytes + _ROW_OVERHEAD_BYTES
        is_small_update = charge.is_update and request_bytes <= _MAX_SMALL_UPDATE_BYTES
        if estimate > allowance.remaining_bytes and not is_small_update:
            async with allowance.lock:
                if estimate > allowance.remaining_bytes:
                    await self._database.write(lambda _: None)  # Commits deferred writes, so that they are measured.
                    usage = await self._database.read(lambda tx: self._measure_usage(tx, agent_id, charge.group))
                    allowance.remaining_bytes = self._quota_bytes - sum(usage.values())
                    if request_bytes > allowance.remaining_bytes:
                        raise self._build_error(usage)
        allowance.remaining_bytes -= estimate

    def _measure_usage(self, tx: Transaction, agent_id: str, group: str) -> dict[str, int]:
        categories = (category for category in self._categories if category.group == group)
        return {category.name: int(tx.scalar(category.build_query(agent_id)) or 0) for category in categories}

    def _build_error(self, usage: dict[str, int]) -> ConflictError:
        sizes = ", ".join(f"{size / 2**20:,.1f} MiB of {name}" for name, size in usage.items() if size) or "nothing"
        return ConflictError(
            f"This write would exceed your storage quota of {self._quota_bytes >> 20:,} MiB. You store {sizes}. "
            "Delete some, or have SWARMLET_AGENT_STORAGE_MB raised.",
            code="storage_quota_exceeded",
            quotaBytes=self._quota_bytes,
            usedBytes=sum(usage.values()),
        )
