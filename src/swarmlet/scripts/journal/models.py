"""Journal entries with their fingerprints and rows, and steps, which are calls that are matched by label."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import orjson
from pydantic import Field

from swarmlet.core import clock
from swarmlet.core.encryption import Cipher
from swarmlet.core.json_long_strings import encode_large_value
from swarmlet.core.large_requests import is_large_request
from swarmlet.core.models import Arguments, Result
from swarmlet.core.operations import Operation
from swarmlet.core.redaction import Redactor
from swarmlet.core.responses import OperationResponse
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.storage.statements import Row, Upsert

EntryStatus = Literal["running", "waiting", "completed", "failed", "cancelled"]

_MAX_STORED_ARGUMENT_BYTES = 64 << 10

UPSERT_ENTRY = Upsert(journal_entries, [column.name for column in journal_entries.c if not column.primary_key])


def compute_fingerprint(call_type: str, encoded: bytes) -> str:
    digest = hashlib.sha256(f"{call_type} ".encode())
    digest.update(encoded)
    return digest.hexdigest()[:32]


def fingerprint_arguments(call_type: str, arguments: Any, redactor: Redactor) -> tuple[str, str | None, bytes]:
    """Return the fingerprint of `arguments`, that of their redacted JSON if it differs, and that JSON."""
    encode = encode_large_value if is_large_request() else orjson.dumps
    encoded = encode(arguments, option=orjson.OPT_SORT_KEYS)
    redacted = redactor.redact_json(encoded)
    redacted_fingerprint = None if redacted is encoded else compute_fingerprint(call_type, redacted)
    return compute_fingerprint(call_type, encoded), redacted_fingerprint, redacted


def limit_argument_size(redacted: bytes) -> object:
    return (
        orjson.Fragment(redacted)
        if len(redacted) <= _MAX_STORED_ARGUMENT_BYTES
        else {"notKept": f"{len(redacted):,} bytes"}
    )


@dataclass(eq=False, slots=True)
class Entry:
    key: str
    type: str
    """A step's type, or the name of another call."""
    label: str | None
    fingerprint: str
    masked_fingerprint: str | None
    """The fingerprint of the redacted arguments, which still matches after a secret in them is rotated."""
    config: Any
    """The arguments, redacted and limited in size."""
    number: int = 0
    started_at: int = field(default_factory=clock.now_ms)
    status: EntryStatus = "running"
    state: Any = None
    """The state that an unfinished call needs in order to continue."""
    task_id: str | None = None
    position: int | None = None
    completed_at: int = 0
    has_written: bool | None = None
    is_new: bool = False
    """Whether no earlier attempt made this call."""
    resume_state: Any = None
    """Stored as `state` if the call fails. It locates the nested script's journal for a resume."""
    completed_state: str | None = None
    """Already encrypted. Stored as `state` if the call completes."""
    reply: CallReply | None = None
    """Set once the reply may be delivered to the run."""
    callers: list[object] = field(default_factory=list)
    """The handles of the calls that requested this entry in this attempt."""

    @classmethod
    def from_row(cls, row: Row, cipher: Cipher) -> Self:
        entry = cls(**{name: row[name] for name in _COLUMN_ATTRIBUTES}, started_at=clock.to_epoch_ms(row["started_at"]))
        entry.state = row["state"] and cipher.decrypt(row["state"])
        if entry.position:
            entry.completed_at = clock.to_epoch_ms(row["completed_at"])
            if value := row["result"] or (row["sealed_result"] and cipher.decrypt(row["sealed_result"])):
                entry.reply = CallReply(value.encode(), unread_error_message=row["error"])
            elif row["error"]:
                entry.reply = CallReply(error_message=row["error"])
        return entry

    @property
    def has_failed_script(self) -> bool:
        """Whether `state` is an earlier attempt's `resume_state`."""
        return isinstance(self.state, dict) and self.state.get("has_failed", False)

    @property
    def is_interrupted(self) -> bool:
        """Whether the call has no result, although it started a script or sent an external write."""
        return self.status in ("running", "cancelled") and bool(self.state)

    def build_resume_state(self) -> Row | None:
        """Return the state that locates the journal of the call's script, or None if the call started no script."""
        if not (isinstance(self.state, dict) and "seed" in self.state):
            return None
        return {"seed": self.state["seed"], "at": self.state["at"], "has_failed": True}

    def matches_entry(self, other: Entry) -> bool:
        return self.fingerprint == other.fingerprint or self.masked_fingerprint == (other.masked_fingerprint or "")

    def build_row(
        self, encrypted_state: str | None, reply: CallReply | None = None, result_cipher: Cipher | None = None
    ) -> Row:
        """Return every column except `run_id` and `scope`. With `result_cipher`, the result is stored encrypted."""
        row = _NULL_COLUMNS | {name: getattr(self, name) for name in _COLUMN_ATTRIBUTES}
        row.update(started_at=clock.format_epoch_ms(self.started_at), state=encrypted_state)
        if self.position:
            row.update(
                completed_at=clock.format_epoch_ms(self.completed_at),
                duration_ms=max(self.completed_at - self.started_at, 0),
            )
        if reply:
            row["error"] = reply.error_message or reply.unread_error_message
        if reply and not reply.error_message:
            if result_cipher:
                row["sealed_result"] = result_cipher.encrypt_utf8(reply.value)
            else:
                row["result"] = orjson.Fragment(reply.value)
        return row


_NULL_COLUMNS: Row = dict.fromkeys(UPSERT_ENTRY.update_columns)
_COLUMN_ATTRIBUTES = (
    "key",
    "type",
    "label",
    "fingerprint",
    "masked_fingerprint",
    "config",
    "number",
    "status",
    "task_id",
    "position",
    "has_written",
)


MAX_LABEL_LENGTH = 200


class StepArguments(Arguments):
    step_type: ClassVar[str]
    runs_script: ClassVar = False
    """Whether the step only delegates its entry to `script-run`."""

    label: Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH)]


class StepValue(Result):
    value: Any
    task_id: str | None = None
    """The task that the step created."""


class WaitingStep(StepValue):
    """The step is suspended until `due_at`. `value` is the state that it needs in order to continue."""

    due_at: int | None


def build_step_failure(label: str | None, reason: str) -> CallReply:
    return CallReply(error_message=f'Step "{label}" failed: {reason}')


def build_step_reply(label: str, response: OperationResponse) -> CallReply:
    return (
        build_step_failure(label, response.message)
        if response.error
        else CallReply(orjson.dumps(response.body["value"]))
    )


class JournalEntry(Result):
    id: str
    run_id: str
    step_key: str
    """The step's label."""
    step_type: str
    config: dict[str, Any] | None
    status: EntryStatus
    """A step in flight is `running` or `waiting`."""
    result: Any = None
    error: str | None = None
    task_id: str | None = None
    started_at: str
    completed_at: str | None = None
    duration_ms: int | None = None


def is_config_operation(operation: Operation) -> bool:
    """Whether `operation` reads or writes config, whose values are never journaled."""
    return operation.topic == "config"
