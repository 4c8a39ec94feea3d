"""Dispatches one call of a durable run. A database write commits with its entry, so it happens exactly once."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from secrets import token_hex
from typing import Any, Self

from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import ArgumentsError, ConflictError, SwarmError
from swarmlet.core.hooks import GuardFailedError
from swarmlet.core.large_requests import is_large_request, mark_request_size, run_in_thread
from swarmlet.core.models import Result
from swarmlet.core.operations import Access, Operation, SideEffects
from swarmlet.core.responses import OperationResponse
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.journal import Journal
from swarmlet.scripts.journal.models import Entry, StepValue, WaitingStep, is_config_operation
from swarmlet.scripts.journal.repository import reopen_script_journal
from swarmlet.storage.database import Transaction, TransactionFunction

_IDEMPOTENT_METHODS = ("PUT", "DELETE")
_RUN_TOPICS = ("scripts", "durable")
"""A write operation of these topics may look up a nested run whose history row is still buffered."""
_SENT_STATE = {"is_sent": True}


class OutcomeUnknownError(ConflictError):
    default_code = "outcome_unknown"

    def __init__(self, call_name: str) -> None:
        super().__init__(
            f"The run was interrupted during this {call_name} call, which may have taken effect, so it was not sent "
            "again. Check the service: resuming the run sends it. A call with an Idempotency-Key header is resent."
        )


def is_idempotent(arguments: dict[str, Any]) -> bool:
    """Whether the call's validated `arguments` have an idempotent HTTP method or an idempotency key."""
    names = [*dict(arguments.get("headers") or ()), *(name for name, value in arguments.items() if value)]
    has_key = any("idempotency" in name.lower() for name in names)
    return has_key or arguments.get("method", "").upper() in _IDEMPOTENT_METHODS


class _SharedCommitCall(CallContext):
    """A database write whose transaction also stores the entries in its run's write buffer."""

    __slots__ = ()

    async def commit[T](self, work: TransactionFunction[T]) -> T:
        recorder = CallRecorder.from_call(self)
        assert recorder
        return await recorder.journal.write_buffer.share_commit(super().commit, work)


@dataclass(slots=True)
class CallRecorder:
    """Executes one call of a durable run and records its entry. It is that call's commit callback."""

    journal: Journal
    entry: Entry
    operation: Operation
    arguments: Any
    build_reply: Callable[[OperationResponse], CallReply]
    runs_script: bool = False
    """Whether the call writes only through `record_start` and `commit_script_result`."""
    _is_recorded: bool = False
    _reply: CallReply | None = None
    _is_direct_write: bool = False
    _nested_journal: Journal | None = None
    _redactions: RunRedactions | None = None

    @classmethod
    def from_call(cls, call: CallContext) -> Self | None:
        """Return the recorder of `call`, or None if no durable run made the call."""
        return next((callback for callback in call.commit_callbacks if isinstance(callback, cls)), None)

    async def execute_call(self, call: CallContext) -> OperationResponse:
        """Dispatch the operation with the caller and run scope of `call`, record the result and deliver it."""
        journal, entry, caller = self.journal, self.entry, call.caller
        self._redactions = call.run.redactions if call.run else None
        if entry.position:  # A replay reads config again, as a dry call: guards apply, but no event is emitted.
            caller = replace(caller, is_dry_run=True)
        is_read = self.operation.access is not Access.WRITE
        if not is_read and entry.label is None and self._is_write():
            self._is_direct_write = self.operation.tool != "script-run"  # That script's writes are in its own journal.
            journal.require_no_unmatched_write(entry)
        shares_commit = not (is_read or caller.is_dry_run) and self._can_share_commit()
        if not (shares_commit or self._can_skip_flush(is_read)):
            await journal.flush_buffer()
        call_class = _SharedCommitCall if shares_commit else CallContext
        recorded_call = call_class(caller, call.via, call.services, commit_callbacks=(self,), run=call.run)
        if is_read or shares_commit:
            recorded_call.deferred_commit = journal.write_buffer.deferred_commit
        try:
            response = await self._dispatch_once(recorded_call)
        except asyncio.CancelledError:
            # Its transaction may still commit, so a resume of the enclosing script must read this journal.
            entry.has_written = entry.has_written or self._is_direct_write
            raise
        if isinstance(response.error, GuardFailedError) and entry.state == _SENT_STATE:
            await self.record_start()  # Nothing was sent, so the next attempt may send it.
        if response.error and response.error.is_server_fault:
            raise response.error  # An internal error is not journaled. The attempt is retried.
        if entry.reply:  # The operation delegated its entry to another operation.
            return response
        if response.error or not self._is_recorded:
            is_large = response.is_large or is_large_request()
            reply = await run_in_thread(lambda: self.build_reply(response)) if is_large else self.build_reply(response)
            self._reply, is_large = reply, is_large and mark_request_size(len(reply.value))
            is_secret = not response.error and self._may_be_secret()
            self._mark_writes(response)
            self._attach_redactions()
            if is_read and is_config_operation(self.operation):
                if not entry.position:
                    await self._flush_and_write(lambda tx: journal.record_result(tx, entry, None))
            elif is_read and not (self._is_recorded or is_large):
                journal.buffer_result(entry, reply, is_secret=is_secret)
            else:
                await self._flush_and_write(lambda tx: journal.record_result(tx, entry, reply, is_secret=is_secret))
        if self._reply:
            journal.deliver_result(entry, self._reply)
        return response

    def __call__(self, tx: Transaction, result: Result) -> None:
        journal, entry = self.journal, self.entry
        if isinstance(result, StepValue):
            entry.task_id = result.task_id
        if isinstance(result, WaitingStep):
            entry.state = result.value
            journal.record_pending(tx, entry, "waiting", result.due_at)
        else:
            journal.record_result(tx, entry, self._prepare_reply(result), is_secret=self._may_be_secret())
        self._is_recorded = True

    async def _dispatch_once(self, call: CallContext) -> OperationResponse:
        """An external write is journaled before it is sent, so that a later attempt does not send it again."""
        operation = self.operation
        if self._is_direct_write and operation.side_effects is SideEffects.EXTERNAL:
            try:
                if not is_idempotent(vars(operation.parser.parse(self.arguments))):
                    await self.record_sending()
            except (ArgumentsError, OutcomeUnknownError) as error:
                return OperationResponse.from_error(operation, error).redact_secrets(call.services.redactor)
        return await dispatch(operation, call, self.arguments)

    async def record_sending(self) -> None:
        """Journal an external write before it is sent. Raise `outcome_unknown` if an earlier attempt did."""
        if self.entry.state:
            raise OutcomeUnknownError(self.entry.type)
        await self.record_start(_SENT_STATE)

    def _attach_redactions(self) -> None:
        if self._redactions and (snapshot := self._redactions.create_snapshot()):
            self.entry.completed_state = self.journal.services.cipher.encrypt({"redactions": snapshot})

    def _is_write(self) -> bool:
        operation = self.operation
        if operation.writes_if is Operation.writes_if:
            return True
        try:
            return operation.is_write(operation.parser.parse(self.arguments))
        except SwarmError:
            return False  # Dispatch rejects it for the same reason.

    def _mark_writes(self, response: OperationResponse) -> None:
        """Mark the entry with the writes that a resume must not repeat."""
        entry, nested = self.entry, self._nested_journal
        nested_entries = nested.entries.values() if nested else ()
        has_nested_writes = any(
            call.has_written or call.resume_state or call.has_failed_script or call.is_interrupted
            for call in nested_entries
        )
        entry.has_written = response.outcome == "done" and (self._is_direct_write or has_nested_writes)
        if has_nested_writes or nested is None:  # A journal that was not opened may have an earlier attempt's writes.
            entry.resume_state = entry.build_resume_state()

    async def commit_script_result[R: Result](
        self, call: CallContext, result: R, store_run: TransactionFunction[R]
    ) -> R:
        """Like `call.commit(store_run)`, but buffered if a replay of the script's journal can produce it again."""
        if self._nested_journal is None or len(call.commit_callbacks) > 1 or is_large_request():
            await self.journal.flush_buffer()
            return await call.commit(store_run)
        self.journal.write_buffer.add_write(store_run, store_run, is_visible=True)
        self.journal.buffer_result(self.entry, self._prepare_reply(result))
        self._is_recorded = True
        return result

    async def record_start(self, state: Any = None) -> None:
        """Record the call as `running`. After an interruption, the next attempt finds `state` on its entry."""
        self.entry.state = state
        await self._flush_and_write(lambda tx: self.journal.record_pending(tx, self.entry, "running"))

    async def pin_script(self, resolve: Callable[[], Awaitable[Any]]) -> Any:
        """Return the script that `resolve` returned in the first attempt, which is pinned in the entry's state."""
        entry = self.entry
        entry.state = entry.state or {"chosen": await resolve(), "seed": token_hex(32), "at": entry.started_at}
        if "chosen" not in entry.state:  # A script that failed is resumed in its current version.
            entry.state["chosen"] = await resolve()
        return entry.state["chosen"]

    async def open_nested_journal(self, resolve: Callable[[], Awaitable[Any]]) -> tuple[Any, Journal]:
        """Return the pinned script and its nested journal.

        The call's entry is buffered, so it is committed no later than the script's first write.
        """
        outer, entry = self.journal, self.entry
        is_new = entry.state is None
        script = await self.pin_script(resolve)
        seed, started_at = entry.state["seed"], entry.state["at"]
        scope = replace(outer.scope, seed=seed, started_at=started_at, name=seed[:16])
        if entry.has_failed_script:

            def reopen_journal(tx: Transaction) -> int:
                scope.check_fencing(tx)
                return reopen_script_journal(tx, scope.run_id, scope.name)

            last_position = await outer.services.database.write(reopen_journal)
            entry.state |= {"optional_through": last_position, "has_failed": False}
        scope.optional_through = entry.state.get("optional_through", 0)
        outer.buffer_start(entry)
        rows = [] if is_new else await outer.services.database.read(scope.read_entries)
        self._nested_journal = Journal(outer.services, scope, rows, outer)
        return script, self._nested_journal

    def delegate_call(
        self, operation: Operation, arguments: Any, build_reply: Callable[[OperationResponse], CallReply]
    ) -> CallRecorder:
        """Return a recorder that executes `operation` and records its result on this recorder's entry."""
        return CallRecorder(self.journal, self.entry, operation, arguments, build_reply, self.runs_script)

    def _can_share_commit(self) -> bool:
        """Whether the write has no effect outside its one transaction. A waiting step is looked up once it commits."""
        operation = self.operation
        if operation.is_async or self.entry.label or operation.topic in _RUN_TOPICS:
            return False
        return not self.journal.services.hooks.has_tool_hooks

    def _can_skip_flush(self, is_read: bool) -> bool:
        """Whether the call may run before the write buffer is flushed."""
        if self.journal.services.hooks.has_tool_hooks:
            return False
        return self.runs_script or (is_read and not self.journal.write_buffer.has_visible_writes)

    async def _flush_and_write(self, function: TransactionFunction[None]) -> None:
        await self.journal.flush_buffer()
        await self.journal.services.database.write(function)

    def _prepare_reply(self, result: Result) -> CallReply:
        response = OperationResponse.from_result(self.operation, result)
        self._mark_writes(response)
        redactor = self.journal.services.redactor
        redacted = response if self._returns_secrets() else response.redact_secrets(redactor)
        self._reply = self.build_reply(redacted)
        if self._redactions:  # Dispatch records the result only after this commit.
            is_redacted = redacted.body is not response.body
            self._redactions.record_result(redactor, self.operation, self._reply.value, is_redacted=is_redacted)
        self._attach_redactions()
        return self._reply

    def _returns_secrets(self) -> bool:
        flag = self.operation.returns_secrets
        return flag(self.operation.parser.parse(self.arguments)) if callable(flag) else flag

    def _may_be_secret(self) -> bool:
        return self._returns_secrets() or is_config_operation(self.operation)
