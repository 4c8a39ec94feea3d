"""Routes a durable run's calls through its journal. Steps match by label, other calls by arguments and occurrence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarmlet.core import json_codec
from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError, SwarmError
from swarmlet.core.large_requests import mark_request_size, run_request_work
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.sandbox.models import ExecutionResult, ReplayEvent, SandboxJob
from swarmlet.scripts.history import RunRecord
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.journal.journal import Journal
from swarmlet.scripts.journal.models import (
    MAX_LABEL_LENGTH,
    Entry,
    StepArguments,
    build_step_reply,
    fingerprint_arguments,
    is_config_operation,
    limit_argument_size,
)
from swarmlet.scripts.journal.random_values import record_random_value
from swarmlet.scripts.models import RunEnvelope, build_envelope
from swarmlet.scripts.runner import INFRASTRUCTURE_FAILURES, RunRecorder, SdkHost
from swarmlet.storage.database import Transaction


def restore_redactions(journal: Journal, redactions: RunRedactions) -> None:
    """Restore `redactions` from the latest journaled snapshot, since a replay does not dispatch recorded calls."""
    completed = (entry for entry in journal.entries.values() if entry.status == "completed")
    with_snapshot = (entry for entry in completed if isinstance(entry.state, dict) and "redactions" in entry.state)
    if latest := max(with_snapshot, key=lambda entry: entry.position or 0, default=None):
        redactions.merge_snapshot(latest.state["redactions"])


async def merge_journaled_values[T](call: CallContext, key: str, values: dict[str, T]) -> dict[str, T]:
    """Return the values that earlier attempts journaled under `key`, followed by the new names in `values`."""
    if not (call.run and (journal := call.run.journal)):
        return values
    entry = journal.entries.get(key) or Entry(key, key.partition(" ")[0], None, key, None, None)
    # Stored as pairs, to preserve their order.
    stored_values: dict[str, T] = dict(entry.state or ())
    if new_values := {name: value for name, value in values.items() if name not in stored_values}:
        entry.state = list((stored_values | new_values).items())
        await journal.flush_buffer()
        await journal.services.database.write(lambda tx: journal.record_pending(tx, entry, "completed"))
        journal.entries[key] = entry
    return stored_values | new_values


class JournalEventSource:
    """Produces a durable run's events from its journal, for a sandboxed script or a workflow graph."""

    def __init__(self, journal: Journal, host: SdkHost) -> None:
        self._journal, self._host = journal, host
        self.seed, self.started_at = journal.scope.seed, journal.scope.started_at
        self._occurrences: dict[str, int] = {}
        host.scope.journal = journal
        restore_redactions(journal, host.scope.redactions)

    async def submit_call(self, call: object, method: str, args: bytes) -> None:
        mark_request_size(len(args))
        enqueue = await run_request_work(lambda: self._prepare_call(call, method, args))
        enqueue()

    def _prepare_call(self, call: object, method: str, args: bytes) -> Callable[[], None]:
        """Parse and fingerprint `args`. Return the function that hands the call to the journal, on the event loop."""
        journal, operation = self._journal, self._host.get_operation(method)
        try:
            arguments = json_codec.parse_json(args)
        except InvalidError as error:
            return partial(journal.reject_call, call, f"{method} failed: {error.message}")
        arguments = {} if arguments is None else arguments
        runs_script = False
        if issubclass(operation.arguments, StepArguments):
            runs_script = operation.arguments.runs_script
            label = arguments.get("label") if isinstance(arguments, dict) else None
            if not (isinstance(label, str) and 0 < len(label) <= MAX_LABEL_LENGTH and "\0" not in label):
                return partial(
                    journal.reject_call, call, f"A step's label must be text of 1 to {MAX_LABEL_LENGTH} characters."
                )
            config = {name: value for name, value in arguments.items() if name != "label"}
            requested = self._create_entry(operation.arguments.step_type, label, config)
            build_reply = partial(build_step_reply, label)
        else:
            if operation is record_random_value and isinstance(arguments, dict):
                requested = self._create_entry(method, None, {"index": arguments.get("index")})
            else:
                requested = self._create_entry(method, None, arguments)
            build_reply = partial(self._host.build_reply, method)
        if is_config_operation(operation):
            requested.config = None

        byte_count = len(args)

        async def execute_call(entry: Entry) -> None:
            mark_request_size(byte_count)
            await CallRecorder(journal, entry, operation, arguments, build_reply, runs_script).execute_call(
                self._host.create_call()
            )

        return partial(journal.submit_call, call, requested, execute_call)

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        return await self._journal.wait_for_event(timer_due, returned=returned)

    def _create_entry(self, call_type: str, label: str | None, arguments: Any) -> Entry:
        digest, redacted_digest, redacted = fingerprint_arguments(call_type, arguments, self._journal.services.redactor)
        fingerprint = self._append_occurrence(digest, label)
        masked_fingerprint = redacted_digest and self._append_occurrence(redacted_digest, label)
        key = f"step:{label}" if label else fingerprint
        return Entry(key, call_type, label, fingerprint, masked_fingerprint, limit_argument_size(redacted))

    def _append_occurrence(self, digest: str, label: str | None) -> str:
        """Number the calls that have equal arguments. Steps are not numbered, since `label` identifies them."""
        count = self._occurrences[digest] = self._occurrences.get(digest, 0) + (label is None)
        return f"{digest}#{count}"


@dataclass(frozen=True, slots=True)
class DurableRecorder(RunRecorder):
    """Replays the calls that `journal` holds and appends new ones. Ignore the outcome if the journal is halted."""

    journal: Journal

    def attach_run(self, job: SandboxJob, host: SdkHost) -> None:
        job.event_source = JournalEventSource(self.journal, host)

    async def detach_run(self, outcome: ExecutionResult | None) -> None:
        await self.journal.close()
        if outcome and outcome.failure and outcome.failure.kind in INFRASTRUCTURE_FAILURES:
            self.journal.halt_run(SwarmError(outcome.failure.message))

    def build_result(self, run: RunRecord, outcome: ExecutionResult, duration_ms: int) -> tuple[RunEnvelope, None]:
        if self.journal.halt_error:
            raise self.journal.halt_error
        return build_envelope(outcome, run.id, run.script.identity, duration_ms), None

    def store_final_state(self, tx: Transaction) -> None:
        """Do nothing: the journal stored each entry with its call."""

    def handle_database_error(self) -> None:
        """Do nothing: the next attempt replays the journal."""
