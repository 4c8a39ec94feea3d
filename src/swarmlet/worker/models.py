"""A worker's configuration, from the command line or a team file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from swarmlet.core.models import Pattern
from swarmlet.worker.paths import get_repos_directory

HarnessName = Literal["claude", "codex", "acp", "command"]
ModelTier = Literal["smol", "regular", "smart", "ultra"]

_VARIABLE_PATTERN = Pattern(
    r"^[A-Za-z_][A-Za-z0-9_]*(=[^\x00]*)?$",
    "`NAME` or `NAME=value`, where the name has ASCII letters, digits and `_`, and does not start with a digit",
)


PathText = Annotated[str, Field(min_length=1), Pattern(r"^[^\x00]*$", "a path without NUL characters")]


class WorkerError(Exception):
    """A fatal error that the operator can correct."""


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    harness: HarnessName
    command: list[str] = []
    """The program and the operator's own arguments."""
    model: str | None = None
    model_tiers: dict[ModelTier, Annotated[str, Field(min_length=1)]] = {}
    """The model for each `modelTier` of a task."""
    env: list[Annotated[str, _VARIABLE_PATTERN]] = []
    """`NAME` passes on one of the worker's environment variables, and `NAME=VALUE` sets one."""
    heartbeat_seconds: float = Field(30, gt=0, le=55)
    read_paths: list[PathText] = []
    write_paths: list[PathText] = []
    """Files and directories that a confined harness may access, in addition to the defaults."""

    @model_validator(mode="after")
    def _set_default_command(self) -> Self:
        if not self.command:
            if self.harness in ("acp", "command"):
                raise ValueError(f"the harness `{self.harness}` requires a command")
            self.command = [self.harness]
        return self


class Assignment(BaseModel):
    """The configuration and identity of one worker process."""

    profile: Profile
    url: str
    agent_id: str
    token: str
    directory: Path
    is_confined: bool = True
    private_paths: list[Path] = []
    """The server's data and the directories of the team's other agents."""

    @property
    def repos_directory(self) -> Path:
        return get_repos_directory(self.directory)


NAME_PATTERN = Pattern(
    r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$", "up to 100 ASCII letters, digits and `_.-`, starting with a letter or digit"
)
