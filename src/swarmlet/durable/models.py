"""Types shared by durable runs, schedules and workflows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from swarmlet.core.identity import Caller
from swarmlet.sandbox.models import Language, ModuleGraph
from swarmlet.scripts.models import ScriptIdentity, ScriptName
from swarmlet.storage.database import Transaction

FinalStatus = Literal["completed", "failed", "cancelled", "aborted_limit"]

_YEAR_MS = 366 * 24 * 3600 * 1000
DurationMs = Annotated[float, Field(ge=0, le=_YEAR_MS)]
DefinitionName = Annotated[ScriptName, Field(max_length=100)]


@dataclass(frozen=True, kw_only=True)
class NewRun:
    owner: Caller
    """The run has this caller's permissions."""
    driver: str
    source: str
    """The code or workflow plan that `driver` executes."""
    language: Language = "typescript"
    modules: ModuleGraph | None = None
    args: Any = None
    script: ScriptIdentity | None = None
    name: str | None = None
    trigger: dict[str, Any] | None = None
    """The schedule or workflow trigger that started the run. It has a `type` key."""
    intent: str = ""
    idempotency_key: str | None = None
    requested_by_user_id: str | None = None


class AttemptKey(NamedTuple):
    run_id: str
    number: int


@dataclass(frozen=True)
class ScheduleAuthorizer:
    """Contributed by the schedules feature, which imports workflows and so cannot be imported by them."""

    authorize: Callable[[Transaction, Caller, str], object]
    """Raises unless the caller may manage the schedule with this id."""
