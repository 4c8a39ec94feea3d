"""Records the writes of an ordinary run. Nested runs share their parent's write log."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson

from swarmlet.core.context import CallContext, DryRunState
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import AbsentError, SwarmError
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply, ExecutionResult, NondeterministicInputs, SandboxJob, ScriptFailure
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.models import compute_fingerprint
from swarmlet.scripts.journal.pending_write import PendingWrite, RedoHandler, WriteLogContext
from swarmlet.scripts.journal.repository import ResumeRecord
from swarmlet.scripts.journal.resume_matcher import ResumeMatcher
from swarmlet.scripts.journal.summary import EffectSummary, build_effect_fields, format_status_counts
from swarmlet.scripts.journal.tables import ROOT_SCOPE
from swarmlet.scripts.models import ResumeStoppedError, RunEnvelope, build_envelope
from swarmlet.scripts.runner import RunRecorder, SdkHost
from swarmlet.storage.database import Transaction
from swarmlet.storage.errors import UnconfirmedWriteError

_SCRIPT_RUN_TOOL = "script-run"
_MAX_FAILED_RUN_EFFECTS = 50
_MAX_PLANNED_EFFECTS = 200


class WriteLog:
    """The writes of a top-level run and of its nested runs."""

    def __init__(
        self, services: Services, run: RunRecord, record: ResumeRecord, matcher: ResumeMatcher | None = None
    ) -> None:
        is_dry_run = run.caller.is_dry_run
        self.dry_run_state = DryRunState() if is_dry_run else None
        self.stop_error: ResumeStoppedError | None = None
        """Once set, every new write raises this error, even if the script caught it before."""
        self._context = WriteLogContext(services, run, record, is_persisted=matcher is not None and not is_dry_run)
        self.deferred_commit = self._context.deferred_commit
        self._matcher = matcher
        self._numbers = itertools.count(matcher.last_number + 1 if matcher else 1)
        self._summaries: list[EffectSummary] = []
        self._in_flight: set[PendingWrite] = set()
        self._failed: list[PendingWrite] = []
        """Failed writes changed nothing, so their entries are stored with the run's history row."""
        self._scope_counts: dict[str, int] = {}

    def create_root_recorder(self) -> WriteRecorder:
        return self._create_recorder(ROOT_SCOPE, self._context.record.seed)

    def create_nested_recorder(self, parent: str, name: str | None, args: bytes | None) -> WriteRecorder:
        """The scope depends on `name` and `args` only, so a corrected script keeps its clock readings and seed."""
        scope = f"{parent}/{compute_fingerprint(name or '', args or b'')[:12]}"
        self._scope_counts[scope] = self._scope_counts.get(scope, 0) + 1
        scope = f"{scope}#{self._scope_counts[scope]}."
        return self._create_recorder(scope, hashlib.sha256(f"{self._context.record.seed}{scope}".encode()).hexdigest())

    def _create_recorder(self, scope: str, seed: str) -> WriteRecorder:
        inputs = NondeterministicInputs(seed, self._context.record.readings.get(scope, ""))
        self._context.clocks.begin_scope(scope, inputs)
        return WriteRecorder(self, scope, inputs, len(self._summaries))

    def end_script(self, recorder: WriteRecorder) -> list[EffectSummary]:
        """Abandon the script's writes in flight. Return its writes and those of its nested runs."""
        self._context.clocks.end_scope(recorder.scope)
        if recorder.inputs.readings:
            self._context.record.readings[recorder.scope] = recorder.inputs.readings
        if not (self._summaries or self._matcher):
            return []
        for write in [write for write in self._in_flight if write.summary.scope.startswith(recorder.scope)]:
            self._in_flight.remove(write)
            write.abandon_write()
            if write.is_abandoned and self.dry_run_state is None:
                self._failed.append(write)
        summaries = [
            write for write in self._summaries[recorder.first_summary_index :] if write.scope.startswith(recorder.scope)
        ]
        if self._matcher and recorder.scope == ROOT_SCOPE:
            return [write for write in self._matcher.unmatched.values() if write.status != "failed"] + summaries
        return summaries

    def store_final_state(self, tx: Transaction) -> None:
        """Store the failed writes and close the run, in the transaction that inserts its history row."""
        if self.dry_run_state is None and (self._summaries or self._matcher):
            for write in self._failed:
                write.store_failure(tx)
            self._context.close_run(tx)

    def raise_if_written(self) -> None:
        """Raise `run_cut_off` if the run may have written. Called if `store_final_state` cannot commit."""
        if self.dry_run_state is None and (
            self._context.is_persisted
            or isinstance(self.deferred_commit.error, UnconfirmedWriteError)
            or any(summary.status == "unknown" for summary in self._summaries)
        ):
            self._context.raise_interrupted_error()

    async def dispatch_write(
        self, scope: str, operation: Operation, call: CallContext, arguments: Any, fingerprint_arguments: Any
    ) -> OperationResponse:
        if self.deferred_commit.error:  # Dispatch rejects the call with this error, so there is nothing to record.
            return await dispatch(operation, call, arguments)
        write = await run_request_work(lambda: PendingWrite(self._context, scope, operation, fingerprint_arguments))
        previous_entry = None
        if self._matcher and not self.stop_error:
            try:
                previous_entry = await self._matcher.match_write(write)
            except ResumeStoppedError as stop_error:
                self.stop_error = self.stop_error or stop_error
        if previous_entry and previous_entry.status == "completed" and previous_entry.reply:
            write.summary.status, write.summary.reused = "done", True
            self._summaries.append(write.summary)
            return await _replay_response(operation, call, previous_entry.reply, previous_entry.state)
        if self.stop_error:
            raise self.stop_error
        write.entry.number = previous_entry.number if previous_entry else next(self._numbers)
        self._summaries.append(write.summary)
        self._in_flight.add(write)
        execute = self._plan_write if self.dry_run_state else self._perform_write
        response = await execute(write, call, arguments)
        self._in_flight.discard(write)
        return response

    async def _plan_write(self, write: PendingWrite, call: CallContext, arguments: Any) -> OperationResponse:
        response = await dispatch(write.operation, call, arguments)
        is_valid = response.success or response.is_absent
        write.summary.status, write.summary.error = ("planned", None) if is_valid else ("failed", response.message)
        return response

    async def _perform_write(self, write: PendingWrite, call: CallContext, arguments: Any) -> OperationResponse:
        write.readings = self._context.clocks.get_unsaved_chunks()
        if not write.operation.has_only_database_effects:
            await write.record_intent()
        call.commit_callbacks = (write,)
        response = await dispatch(write.operation, call, arguments)
        if response.outcome == "done":
            if not write.is_recorded:
                await call.services.database.write(lambda tx: write.store_response(tx, response))
            write.entry_commit.call_when_committed(write.mark_persisted)
            return response
        write.summary.error = "The remote service returned an error." if response.success else response.message
        # A recorded write failed during or after its commit. A resume decides by whether its entry exists.
        if write.is_recorded or (write.is_sent and response.outcome == "unknown"):
            write.summary.status = "unknown"
        else:
            write.summary.status = "failed"
            self._failed.append(write)
        return response


async def _replay_response(operation: Operation, call: CallContext, reply: CallReply, state: Any) -> OperationResponse:
    stored = orjson.loads(reply.value)
    if call.run:
        call.run.redactions.record_write(operation)
    try:
        if stored["status"] == AbsentError.status:
            raise AbsentError(stored["message"], **stored["body"])
        if state and state["remains"]:
            redo_handler = next(
                handler
                for handler in call.services.registry.list_contributions(RedoHandler)
                if handler.operation is operation
            )
            await redo_handler.redo_write(call, state["remains"])
    except SwarmError as error:
        return OperationResponse.from_error(operation, error)
    return OperationResponse(operation, stored["status"], stored["body"], True, stored["message"])


@dataclass(slots=True)
class WriteRecorder(RunRecorder):
    """The `RunRecorder` of one script in an ordinary run."""

    log: WriteLog
    scope: str
    inputs: NondeterministicInputs
    first_summary_index: int
    _writes: Sequence[EffectSummary] = ()

    def attach_run(self, job: SandboxJob, host: SdkHost) -> None:
        job.inputs, host.scope.write_recorder = self.inputs, self
        if self.log.dry_run_state:
            host.scope.dry_run_state = self.log.dry_run_state
        else:
            host.deferred_commit = self.log.deferred_commit

    async def detach_run(self, outcome: ExecutionResult | None) -> None:
        self._writes = self.log.end_script(self)

    def build_result(
        self, run: RunRecord, outcome: ExecutionResult, duration_ms: int
    ) -> tuple[RunEnvelope, SwarmError | None]:
        stop_error = self.log.stop_error
        result = build_envelope(
            _fail_outcome(outcome, stop_error) if stop_error else outcome, run.id, run.script.identity, duration_ms
        )
        cause: SwarmError | None = stop_error
        if self.log.dry_run_state:
            fields = build_effect_fields(self._writes, _MAX_PLANNED_EFFECTS) | {"dry_run": True}
        elif result.error:
            fields = build_effect_fields(self._writes, _MAX_FAILED_RUN_EFFECTS)
            if self.scope == ROOT_SCOPE and (hint := _format_resume_hint(run, self._writes)):
                fields["message"] = f"{result.message}\n\n{hint}"
                cause = cause or SwarmError(fields["message"], code="failed_after_writes", report=result.message)
        else:
            return result, cause
        return result.model_copy(update=fields), cause

    def store_final_state(self, tx: Transaction) -> None:
        self.log.deferred_commit.raise_if_failed()
        if self.scope == ROOT_SCOPE:
            self.log.store_final_state(tx)

    def handle_database_error(self) -> None:
        if self.scope == ROOT_SCOPE:
            self.log.raise_if_written()

    async def dispatch_write(self, operation: Operation, call: CallContext, arguments: Any) -> OperationResponse:
        """Dispatch an operation that may write. Raise ResumeStoppedError if the resume was stopped."""
        fingerprint_arguments = arguments
        if operation.writes_if is not Operation.writes_if:
            try:
                args = operation.parser.parse(arguments)
            except SwarmError:
                return await dispatch(operation, call, arguments)
            if not operation.is_write(args):
                return await dispatch(operation, call, arguments)
            fingerprint_arguments = args.get_fingerprint_arguments() or arguments
        elif operation.tool == _SCRIPT_RUN_TOOL and not self._has_own_log(arguments):
            # `script-run` is not a write: the nested script's writes are recorded in this log.
            return await dispatch(operation, call, arguments)
        return await self.log.dispatch_write(self.scope, operation, call, arguments, fingerprint_arguments)

    def _has_own_log(self, run_arguments: Any) -> bool:
        """A nested run with an `idempotencyKey` records its writes itself, and is one write of its parent."""
        has_key = isinstance(run_arguments, dict) and bool(run_arguments.get("idempotencyKey"))
        return has_key and self.log.dry_run_state is None and not run_arguments.get("dryRun")


def create_write_recorder(call: CallContext, run: RunRecord) -> WriteRecorder:
    parent = call.run.write_recorder if call.run else None
    # A nested run with an idempotency key has its own write log, since another parent may retry it.
    if (
        parent
        and call.caller.is_dry_run == run.caller.is_dry_run
        and (run.caller.is_dry_run or not run.idempotency_key)
    ):
        identity = run.script.identity
        return parent.log.create_nested_recorder(parent.scope, identity.name if identity else None, run.args)
    return WriteLog(call.services, run, ResumeRecord.from_run(run)).create_root_recorder()


def _fail_outcome(outcome: ExecutionResult, stop_error: ResumeStoppedError) -> ExecutionResult:
    """Return `outcome` as a failure, also if the script caught `stop_error`."""
    failure = outcome.failure
    if not (failure and stop_error.message in failure.message):
        failure = ScriptFailure("eval_error", "", stop_error.message, report=stop_error.message)
    return replace(outcome, result=None, failure=replace(failure, name="ResumeStopped"))


def _format_resume_hint(run: RunRecord, writes: Sequence[EffectSummary]) -> str | None:
    counts = Counter(write.status for write in writes)
    if not (counts["done"] or counts["unknown"]):
        return None
    # A retry by key runs a saved script's earlier version, so a corrected version needs `resumeFrom`.
    can_retry_by_key = run.idempotency_key and not run.script.identity
    option = "the same `idempotencyKey`" if can_retry_by_key else f'`resumeFrom: "{run.id}"`'
    return (
        f"Its writes are in `effects`: {format_status_counts(counts)}. Run the script again, corrected if necessary, "
        f"with {option}, so that completed writes are not repeated."
    )
