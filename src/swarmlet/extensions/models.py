from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import Field

from swarmlet.core import clock
from swarmlet.core.events import EventBody
from swarmlet.core.models import Arguments, Id, Result

RunAction = Literal["continue", "modify", "block", "error", "timeout", "load-error", "log"]

Mode = Literal["enforce", "shadow"]
VersionNumber = Annotated[int, Field(ge=1, le=2**31 - 1)]


_SUBJECT_KEYS = ("tool", "description", "text", "runId", "rowId", "requestId")


@dataclass(slots=True)
class HookEvent:
    """One instance of an event. The field names are keys of stored outbox payloads."""

    name: str
    payload: EventBody
    causes: Sequence[str] = ()
    exempt: str | None = None
    """The extension that created the task. Its handlers do not receive the event."""
    id: str = field(default_factory=lambda: str(uuid4()))
    at: str = field(default_factory=clock.now)

    @property
    def subject(self) -> str:
        """The tool name, text or id that identifies the event in the run log."""
        payload = self.payload
        nested_ids = (value.get("id") for value in payload.values() if isinstance(value, dict))
        candidates = (*(payload.get(key) for key in _SUBJECT_KEYS), *nested_ids)
        return str(next(filter(None, candidates), ""))


@dataclass(slots=True)
class HandlerOutcome:
    action: RunAction = "continue"
    message: str | None = None
    changes: EventBody | None = None
    """The changes of a `modify`, as JSON with camelCase keys."""
    values: dict[str, Any] | None = None
    """The same changes, as parsed values by field name."""
    logs: list[dict[str, str]] = field(default_factory=list)
    duration_ms: float = 0

    @property
    def failed(self) -> bool:
        return self.action in ("error", "timeout", "load-error")


class ExtensionArguments(Arguments):
    id: Id
    """The extension's id or name."""


class ExtensionSummary(Result):
    id: str
    name: str
    version: int
    """The newest stored version."""
    active_version: int
    shadow_version: int | None = None
    """A version that runs in shadow mode beside the active one."""
    enabled: bool
    status: Literal["disabled", "enabled", "error", "auto-disabled"]
    mode: Mode
    blocking: bool
    """Whether it was auto-disabled and its fail-closed handlers still run."""
    priority: int
    consecutive_failures: int


class Extension(ExtensionSummary):
    description: str
    runtime: Literal["api"]
    manifest_json: str
    content_hash: str
    config_json: str
    last_error: str | None
    agent_id: str
    created_by_agent_id: str | None
    created_at: str
    updated_at: str


class ExtensionResult(Result):
    extension: Extension


class ExtensionDecision(Result):
    event: str
    action: RunAction
    """`log` is for a line that was logged after its handler had returned."""
    duration_ms: float
    message: str | None
    """The reason of a block, or the error."""
    created_at: str
    event_id: str
    agent_id: str | None = None
    subject: str | None = None
    changes: dict[str, Any] | None = None
    logs: list[dict[str, str]] | None = None
    causes: list[str] | None = None
