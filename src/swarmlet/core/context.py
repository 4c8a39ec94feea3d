"""The context of one operation call: its caller, its surface and its script run."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, cast

from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.storage.database import Database, DeferredCommit, Transaction, TransactionFunction

if TYPE_CHECKING:
    from swarmlet.core.run_redactions import RunRedactions
    from swarmlet.scripts.files.service import Mounts
    from swarmlet.scripts.files.volumes import PlannedFiles
    from swarmlet.scripts.journal.journal import Journal
    from swarmlet.scripts.journal.write_recorder import WriteRecorder
    from swarmlet.swarm.kv.dry_run import DryRunEntryStore


Via = Literal["rest", "mcp", "script"]
CommitCallback = Callable[[Transaction, Any], None]

commit_causes: ContextVar[tuple[str, ...]] = ContextVar("commit_causes", default=())
"""The caller's `causes` during `CallContext.commit`, for event listeners, which do not receive the call."""


@contextmanager
def use_causes(causes: Sequence[str]) -> Iterator[None]:
    """Set `commit_causes`. Use it inside a transaction function, which may run in another task or thread."""
    token = commit_causes.set(tuple(causes))
    try:
        yield
    finally:
        commit_causes.reset(token)


@dataclass(slots=True)
class DryRunState:
    """The uncommitted changes of a dry run, which its later reads see. Nested runs share it."""

    kv_entries: DryRunEntryStore | None = None
    files: PlannedFiles | None = None
    polled_task_count: int = 0
    """Each claim was rolled back, so the next poll repeats this many claims first."""


@dataclass(slots=True)
class RunScope:
    """State that lasts for one script run."""

    redactions: RunRedactions
    depth: int = 0
    """The number of runs that this one is nested in."""
    dry_run_state: DryRunState = field(default_factory=DryRunState)
    journal: Journal | None = None
    """Set in a durable run."""
    write_recorder: WriteRecorder | None = None
    """Set in an ordinary run."""
    mounts: Mounts | None = None
    """Set by the first file operation."""
    fetch_aborts: defaultdict[int, asyncio.Future[None]] = field(default_factory=lambda: defaultdict(asyncio.Future))
    """By fetch handle. An abort can arrive before its request."""


@dataclass(frozen=True, slots=True)
class HttpRequest:
    headers: Mapping[str, str]
    """Keyed by lower-case name."""
    body: bytes
    """The unmodified bytes, for signature verification."""


@dataclass(slots=True)
class CallContext:
    caller: Caller
    via: Via
    services: Services
    source_task_id: str | None = None
    """The task that the caller is working on, from `X-Source-Task-Id`."""
    commit_callbacks: tuple[CommitCallback, ...] = ()
    """Called by `commit` with the transaction and its result. They store records such as a journal entry."""
    run: RunScope | None = None
    """Set for a call that comes from a sandbox."""
    wait_for_disconnect: Callable[[], Awaitable[None]] | None = None
    """Returns when the client has closed its connection."""
    request: HttpRequest | None = None
    """Set for an operation with `Role.ANYONE`, whose arguments come only from the path and the query string."""
    traceparent: str | None = None
    """The W3C `traceparent` header, which links the call to the client's trace."""
    idempotency_key: str | None = None
    """From the surface, for a write operation that has no `idempotencyKey` argument."""
    is_from_dashboard: bool = False
    """Whether the operator made the call in the dashboard. `caller` may still be an agent."""
    audit_callback: TransactionFunction[None] | None = None
    """Inserts the audit trail entry, if the call is privileged."""
    defers_commit: bool = False
    """Whether `commit` raises `CommitDeferredError`, so that several calls can share one transaction."""
    deferred_commit: DeferredCommit | None = None
    """Set for a script's call that may return before its commit, which it then shares with the script's next calls."""

    def get_dry_run_state(self) -> DryRunState:
        return self.run.dry_run_state if self.run else DryRunState()

    async def commit[T](self, work: TransactionFunction[T]) -> T:
        """Run `work`, the transaction that produces the operation's result.

        `commit_callbacks` and `audit_callback` run in the same transaction, so their records are atomic with the write.
        In a dry run, the transaction is rolled back.
        """

        def run_with_callbacks(tx: Transaction) -> T:
            result = work(tx)
            for callback in self.commit_callbacks:
                callback(tx, result)
            if self.audit_callback:
                self.audit_callback(tx)
            return result

        def run_with_causes(tx: Transaction) -> T:
            with use_causes(self.caller.causes):
                return run_with_callbacks(tx)

        transaction = work if self.caller.is_dry_run else run_with_causes if self.caller.causes else run_with_callbacks
        if self.defers_commit:
            raise CommitDeferredError(transaction)
        if self.caller.is_dry_run:
            return await run_and_roll_back(self.services.database, work)
        if self.deferred_commit:
            return await self.services.database.write_deferred(transaction, self.deferred_commit)
        return await self.services.database.write(transaction)


class CommitDeferredError(Exception):
    """Ends a handler at its commit. Its argument is the transaction function, which has not run."""


class _RollbackError(Exception):
    """Rolls back a transaction. Its argument is the transaction's result."""


async def run_and_roll_back[T](database: Database, work: TransactionFunction[T]) -> T:
    def run_and_raise(tx: Transaction) -> T:
        raise _RollbackError(work(tx))

    try:
        return await database.write(run_and_raise)
    except _RollbackError as rollback:
        return cast(T, rollback.args[0])
