"""Argument types of scripts, the envelope that a run returns, and the models of the run history."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import MISSING, AfterValidator, BeforeValidator, Field

from swarmlet.core import json_codec
from swarmlet.core.errors import ConflictError, InvalidError, UnsupportedError
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.sandbox.models import (
    MODULE_FILE_PREFIX,
    ExecutionResult,
    FailureKind,
    Language,
    ModuleGraph,
    ScriptFailure,
    UserFrame,
)

DEFAULT_TIMEOUT_MS = 30_000
_EXIT_CODES = {"timeout": 124, "oom": 137, "killed": 137}

Scope = Literal["agent", "global"]


def _validate_name(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError("must be printable, without leading or trailing whitespace")
    return name


def _normalize_source(source: str) -> str:
    if "\0" in source:
        raise ValueError(r"contains a NUL character; write it as \0")
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


ScriptName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_validate_name)]
Source = Annotated[str, Field(min_length=1, max_length=1_000_000), AfterValidator(_normalize_source)]


EffectStatus = Literal["done", "failed", "unknown", "planned"]


class Effect(Result):
    op: str
    args: Any
    """Redacted, and truncated if long."""
    status: EffectStatus
    """`unknown` means that the write was sent and got no response."""
    error: str | None = None
    reused: bool = False
    """Whether the write was made by the run that this one resumed."""


class ScriptReference(Result):
    kind: str
    """The type of the referencing resource, such as `schedule`."""
    id: str
    name: str


class BrokenScript(Result):
    name: str
    scope: Scope
    scope_id: str | None
    diagnostics: list[str]


OnUnknown = Literal["stop", "repeat"]
OnUnmatched = Literal["stop", "continue"]


class ResumeStoppedError(ConflictError):
    """The resume was stopped because continuing could repeat a write."""


class Truncated(Result):
    stdout: bool
    stderr: bool


class ScriptError(Result):
    name: str
    message: str
    stack: str
    user_frames: list[UserFrame]
    user_script_line: int | None = None
    user_script_column: int | None = None


class ScriptIdentity(Result):
    id: str | None = Field(None, exclude=True)
    """Stored in the history, and excluded from the envelope."""
    name: str
    scope: Scope
    version: int
    notice: str | None = None
    """Set if your private script ran although a global script of the same name is newer."""


class RunEnvelope(Result):
    result: Any = MISSING
    """The script's return value. Absent if the run failed."""
    run_id: str
    script: ScriptIdentity | None = None
    """The saved script that ran."""
    duration_ms: int
    exit_code: int
    stdout: str
    stderr: str
    truncated: Truncated
    error: FailureKind | None = None
    runtime_error: ScriptError | None = None
    message: str | None = None
    """The failure report: its source location, its causes and the last log lines."""
    warnings: list[str] = []
    """Up to 10 paths at which the result had an object that serializes to `{}`, such as a RegExp."""
    dry_run: bool = False
    effects: list[Effect] | None = None
    """The writes of a failed run or of a dry run."""
    effect_counts: dict[str, dict[str, int]] | None = None
    """The number of writes by operation and status. Set only if `effects` is truncated."""

    def get_failure_message(self) -> str | None:
        if self.message and self.script and self.script.notice:
            return f"{self.message}\n\n{self.script.notice}"
        return self.message

    def format_summary(self) -> str:
        if self.dry_run:
            return "The dry run completed, and nothing was written. `effects` lists the planned writes."
        if self.script is None:
            return "The script ran."
        summary = f"The {self.script.scope} script `{self.script.name}`, version {self.script.version}, ran."
        return f"{summary} {self.script.notice}" if self.script.notice else summary


def build_envelope(
    outcome: ExecutionResult, run_id: str, script: ScriptIdentity | None, duration_ms: int
) -> RunEnvelope:
    fields: dict[str, Any] = {
        "run_id": run_id,
        "script": script,
        "duration_ms": duration_ms,
        "stdout": outcome.stdout,
        "truncated": {"stdout": outcome.stdout_truncated, "stderr": outcome.stderr_truncated},
    }
    if (failure := outcome.failure) is None:
        fields.update(result=outcome.result, exit_code=0, stderr=outcome.stderr, warnings=outcome.warnings)
    else:
        fields.update(
            exit_code=_EXIT_CODES.get(failure.kind, 1),
            stderr=f"{outcome.stderr}{failure.name}: {failure.message}\n",
            error=failure.kind,
            runtime_error=_build_script_error(failure),
            message=failure.report,
        )
    return RunEnvelope.model_validate(fields)


def _build_script_error(failure: ScriptFailure) -> ScriptError:
    frames = failure.frames
    script_frame = next((frame for frame in frames if not frame.file.startswith(MODULE_FILE_PREFIX)), None)
    return ScriptError(
        name=failure.name,
        message=failure.message,
        stack=failure.stack,
        user_frames=frames,
        user_script_line=script_frame.line if script_frame else None,
        user_script_column=script_frame.column if script_frame else None,
    )


def _validate_fs_mode(mode: str) -> str:
    if mode != "none":
        raise UnsupportedError("`fsMode` must be `none`: scripts have no access to the server's file system.")
    return mode


FsMode = Annotated[
    Literal["none", "workspace-rw"], AfterValidator(_validate_fs_mode), Field(description="Only `none` is supported.")
]
DescriptionText = Annotated[str, Field(max_length=4000)]
SourceLanguage = Annotated[
    Language, Field(description="The language of `source`. In Python the entry is `async def main(args, ctx)`.")
]
Version = Annotated[int, Field(ge=1, le=2**31 - 1)]


RunStatus = Literal["running", "paused", "completed", "failed", "cancelled", "aborted_limit"]


class RunSummary(Result):
    id: str
    agent_id: str
    kind: Literal["inline", "workflow"]
    """`workflow` is a durable run."""
    status: RunStatus
    awaits_answer: bool = False
    """Whether the run is `running` and has an open question for the operator."""
    script_id: str | None = None
    script_name: str | None = None
    script_scope: Scope | None = None
    script_version: int | None = None
    parent_run_id: str | None = None
    trigger: dict[str, Any] | None = None
    """The trigger that started the run, if it was not started by a call."""
    requested_by_user_id: str | None = None
    api_endpoint_id: str | None = None
    """The public endpoint that started the run."""
    dry_run: bool | None = None
    intent: str
    idempotency_key: str | None = None
    started_at: str
    finished_at: str | None = None
    duration_ms: int | None = None
    error: str | None = None
    error_code: str | None = None
    """Set if the server stopped the run (such as `write_unmatched`) or it is resumable (`failed_after_writes`)."""
    error_details: dict[str, Any] | None = None
    """The values that `error` names."""


class ImportedModule(Result):
    name: str
    scope: Scope
    version: int


class ScriptRun(RunSummary):
    source: str
    modules: list[ImportedModule] = []
    """The saved scripts that `source` imports, directly or indirectly."""
    language: Language
    args: Any
    output: Any = None
    stdout: str | None = None
    stderr: str | None = None
    resumed_from: str | None = None
    """The run that this one resumed with `resumeFrom`."""
    resumed_by: str | None = None
    """The run that resumed this one."""
    effects: list[Effect] | None = None
    """The planned writes of a dry run."""
    effect_counts: dict[str, dict[str, int]] | None = None
    """The number of writes by operation and status. Set only if `effects` is truncated."""


class RunIdArguments(Arguments):
    aliases: ClassVar = {"runId": "id"}

    id: Id


class RunPage(Result):
    runs: list[RunSummary]
    total: int


def _parse_if_json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json_codec.parse_json(value.encode(), framing=-1)
    except InvalidError as error:
        if error.code == "invalid_json" and not value.lstrip().startswith("{"):
            return value
        raise


ScriptArgs = Annotated[Any, BeforeValidator(_parse_if_json)]


class ResolvedScript(NamedTuple):
    source: str
    language: Language
    identity: ScriptIdentity | None
    """The saved script that `source` belongs to, or None for inline source."""
    modules: ModuleGraph | None
