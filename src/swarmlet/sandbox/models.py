"""The sandbox's inputs, outputs and callback protocols."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict

Language = Literal["typescript", "python"]
FailureKind = Literal["eval_error", "import_violation", "timeout", "oom", "killed", "executor_error"]
MODULE_FILE_PREFIX = "script:"


class SharedModule(TypedDict):
    """One version of a saved script that is imported."""

    file: str
    """Its name in stack traces. It starts with `MODULE_FILE_PREFIX`, and is unique in its graph."""
    name: str
    scope: Literal["agent", "global"]
    version: int
    source: str
    imports: dict[str, str]
    """The `file` of each module that it imports, by the name in the import. A name that has no module is omitted."""


class ModuleGraph(TypedDict):
    """The modules that a script imports, directly or indirectly. It is stored as JSON."""

    imports: dict[str, str]
    """Those of the script itself, as in `SharedModule`."""
    modules: list[SharedModule]


@dataclass(slots=True)
class SandboxJob:
    identity: str
    """The agent id. A process is never reassigned to another identity."""
    source: str
    args: bytes | None
    """JSON. The script receives None as `undefined`."""
    timeout_seconds: float
    """Excludes the wait for a process, which has its own timeout."""
    language: Language = "typescript"
    modules: ModuleGraph | None = None
    """None if `source` imports no saved script."""
    config: dict[str, str] = field(default_factory=dict)
    """The members of `ctx.swarm.config`, which the script receives as Redacted values."""
    script_id: str | None = None
    """The id of the saved script, which the runs that it starts see in `ctx.caller`."""
    invoker: dict[str, str] | None = None
    """`ctx.caller`."""
    parent: object | None = None
    """For a nested run, the `SandboxHost` of the parent run."""
    event_source: ReplayEventSource | None = None
    """Receives the run's calls instead of the host, and supplies its clock and seed."""
    durable: Mapping[str, Any] | None = None
    """The guest's `DurableOptions`. Requires `event_source`. `timeout_seconds` then applies to each turn."""
    inputs: NondeterministicInputs | None = None
    """Used only if `event_source` is None."""
    validates_args: bool = False
    """Without a host: validate `args` against `argsSchema` instead of returning the schema."""


@dataclass(slots=True)
class NondeterministicInputs:
    """The random seed and clock readings of an ordinary run, which a resumed run replays."""

    seed: str
    """64 hexadecimal digits."""
    readings: str
    """Clock readings, each as `timestamp,count,`. The run replays these, and its new readings are appended."""


@dataclass(slots=True)
class CallReply:
    """The server's reply to one `ctx.swarm` call."""

    value: bytes = b"null"
    """The JSON that the call resolves to."""
    error_message: str | None = None
    """If set, the call rejects with an Error that has this message."""
    unread_error_message: str | None = None
    """Set for a failed write: the run fails with this message if the script never reads `value`."""


class SandboxHost(Protocol):
    """Handles the calls of one run."""

    async def handle_call(self, method: str, args: bytes) -> CallReply:
        """Execute `ctx.swarm.<method>(args)`. `args` is untrusted, and may be invalid JSON."""


@dataclass(slots=True)
class ReplayEvent:
    """The reply to a call or, if `reply` is None, the expiry of a timer."""

    timestamp_ms: int
    """The new value of the run's clock, in epoch milliseconds."""
    call_key: object = None
    reply: CallReply | None = None


class ReplayEventSource(Protocol):
    """Determines the order and timestamps of a run's events, so that the run can be replayed."""

    seed: str
    """64 hexadecimal digits."""
    started_at: int

    async def submit_call(self, call_key: object, method: str, args: bytes) -> None:
        """Start a call. The event that delivers its reply has `call_key`."""

    async def wait_for_event(self, timer_due: int | None = None, *, returned: bool = False) -> ReplayEvent | None:
        """Return the idle run's next event, or None to end the run. `returned` is whether it has its result."""


@dataclass(frozen=True, slots=True)
class UserFrame:
    file: str
    line: int
    column: int
    raw: str


@dataclass(frozen=True, slots=True)
class ScriptFailure:
    """Why a run failed. The guest sends all fields but `frames` and `report`, which `add_report` derives."""

    kind: FailureKind
    name: str
    message: str
    stack: str = ""
    causes: list[str] = field(default_factory=list)
    """The stack of each exception that caused this one."""
    arity: int | None = None
    """The number of parameters that the entry function declares."""
    frames: list[UserFrame] = field(default_factory=list)
    report: str = ""
    """The text for the agent: message, code frame, causes, last log lines and a hint."""


@dataclass(slots=True)
class ExecutionResult:
    result: Any = None
    """A JSON value. A large one is an `orjson.Fragment`."""
    failure: ScriptFailure | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    warnings: list[str] = field(default_factory=list)
