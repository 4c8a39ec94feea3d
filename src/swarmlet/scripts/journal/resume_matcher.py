"""Matches a resumed run's writes to the earlier run's, by operation, arguments and occurrence."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

from swarmlet.core.encryption import Cipher
from swarmlet.scripts.journal.models import Entry
from swarmlet.scripts.journal.pending_write import PendingWrite
from swarmlet.scripts.journal.summary import EFFECT_STATUSES, EffectSummary, truncate_arguments
from swarmlet.scripts.models import OnUnknown, OnUnmatched, ResumeStoppedError
from swarmlet.storage.statements import Row

_BATCH_TIMEOUT_SECONDS = 0.2


class ResumeMatcher:
    def __init__(self, rows: Sequence[Row], cipher: Cipher, on_unknown: OnUnknown, on_unmatched: OnUnmatched) -> None:
        self._on_unknown, self._on_unmatched = on_unknown, on_unmatched
        self.last_number: int = max((row["number"] for row in rows), default=0)
        self.unmatched = {
            Entry.from_row(row, cipher): EffectSummary(
                row["type"],
                truncate_arguments(row["config"].encode()),
                EFFECT_STATUSES[row["status"]],
                error=row["error"],
                reused=True,
            )
            for row in rows
        }
        self._unmatched_counts = Counter(entry.type for entry in self.unmatched if entry.status != "failed")
        """By operation: the number of unmatched writes that completed or whose outcome is unknown."""
        self._matched = asyncio.Event()
        self._by_fingerprint: defaultdict[str, deque[Entry]] = defaultdict(deque)
        for entry in sorted(self.unmatched, key=lambda entry: list(EFFECT_STATUSES).index(entry.status)):
            for fingerprint in filter(None, (entry.fingerprint, entry.masked_fingerprint)):
                self._by_fingerprint[fingerprint].append(entry)

    async def match_write(self, write: PendingWrite) -> Entry | None:
        """Return the earlier entry that matches `write`, if any. Raise ResumeStoppedError if the run must stop."""
        op, arguments = write.summary.op, write.summary.args
        if entry := self._find_next_match(write):
            if entry.status == "running" and self._on_unknown == "stop":
                raise ResumeStoppedError(
                    f"The earlier run sent {op} {arguments.decode()} and got no response, so it may have taken effect. "
                    'If it did, remove it from the script; if not, resume with `onUnknown: "repeat"`.',
                    code="outcome_unknown",
                    write=f"{op} {arguments.decode()}",
                )
            del self.unmatched[entry]
            self._unmatched_counts[entry.type] -= entry.status != "failed"
            self._matched.set()
        elif self._on_unmatched == "stop" and await self._has_unmatched_writes(op):
            unmatched_write = next(
                summary for summary in self.unmatched.values() if summary.op == op and summary.status != "failed"
            )
            raise ResumeStoppedError(
                f"{op} {arguments.decode()} matches no earlier write, while the earlier run's {unmatched_write.op} "
                f"{unmatched_write.args.decode()} is unmatched. It may be the same write with different arguments, "
                'so it was not made. If it is a new write, resume with `onUnmatched: "continue"`.',
                code="write_unmatched",
                write=f"{op} {arguments.decode()}",
                earlierWrite=f"{unmatched_write.op} {unmatched_write.args.decode()}",
            )
        return entry

    def _find_next_match(self, write: PendingWrite) -> Entry | None:
        for fingerprint in (write.entry.fingerprint, write.entry.masked_fingerprint):
            candidates = self._by_fingerprint.get(fingerprint or "", deque())
            while candidates and candidates[0] not in self.unmatched:
                candidates.popleft()
            if candidates:
                return candidates[0]
        return None

    async def _has_unmatched_writes(self, op: str) -> bool:
        """Concurrent calls arrive one at a time, so wait up to `_BATCH_TIMEOUT_SECONDS` for each further match."""
        with suppress(TimeoutError):
            while self._unmatched_counts[op]:
                self._matched.clear()
                async with asyncio.timeout(_BATCH_TIMEOUT_SECONDS):
                    await self._matched.wait()
        return self._unmatched_counts[op] > 0
