"""Parses the team file of `swarmlet up`."""

import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from swarmlet.core.defaults import DEFAULT_WORK_DIRECTORY
from swarmlet.core.errors import format_suggestion
from swarmlet.worker.models import NAME_PATTERN, PathText, Profile, WorkerError
from swarmlet.worker.team_repos import RepoTable

Name = Annotated[str, NAME_PATTERN]


class ServerTable(BaseModel):
    """Has no fields for keys or passwords, because workers may be able to read the team file."""

    model_config = ConfigDict(extra="forbid")

    host: str | None = None
    port: int | None = Field(default=None, ge=0, le=65535)
    data: PathText | None = None


class LeadTable(Profile):
    name: Name = "lead"
    capabilities: list[str] = []
    user: PathText | None = None


class WorkersTable(LeadTable):
    name: Name = "worker"
    count: int = Field(1, ge=0, le=200)


@dataclass(frozen=True)
class TeamMember:
    name: str
    is_lead: bool
    table: LeadTable


class Team(BaseModel):
    model_config = ConfigDict(extra="forbid")

    trust_workers: bool = False
    folder: PathText = str(DEFAULT_WORK_DIRECTORY)
    server: ServerTable = ServerTable()
    lead: LeadTable | None = None
    workers: list[WorkersTable] = []
    repos: list[RepoTable] = []

    def list_members(self) -> list[TeamMember]:
        lead = [TeamMember(self.lead.name, True, self.lead)] if self.lead else []
        return lead + [
            TeamMember(f"{table.name}-{number}", False, table)
            for table in self.workers
            for number in range(1, table.count + 1)
        ]


def parse_team(text: str, path: Path) -> Team:
    try:
        # Strict, so that `trust_workers = "no"` is rejected instead of coerced.
        team = Team.model_validate(tomllib.loads(text), strict=True)
    except tomllib.TOMLDecodeError as error:
        raise WorkerError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise WorkerError("\n".join(f"{path}: {_describe_error(details)}" for details in error.errors())) from None
    names = Counter(member.name.casefold() for member in team.list_members())
    if not names:
        raise WorkerError(f"{path} has no agents. Add a [lead] or a [[workers]] table.")
    if duplicates := [name for name, count in names.items() if count > 1]:
        raise WorkerError(f"{path}: two agents would be named `{duplicates[0]}`. Give each table its own `name`.")
    repo_names = Counter(table.get_name(path.absolute().parent) for table in team.repos)
    if duplicates := [name for name, count in repo_names.items() if count > 1]:
        raise WorkerError(f"{path}: two repositories would be named `{duplicates[0]}`. Give each its own `name`.")
    return team


def _describe_error(error: ErrorDetails) -> str:
    location = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if error["type"] == "extra_forbidden":
        if location[1:] and location[-1] in Team.model_fields:
            return f"`{key}` belongs at the top of the file, before any table."
        tables: dict[object, type[BaseModel]] = {
            "server": ServerTable,
            "lead": LeadTable,
            "workers": WorkersTable,
            "repos": RepoTable,
        }
        known_keys = tables.get(location[0], Team).model_fields
        return f"`{key}` is unknown.{format_suggestion(str(location[-1]), known_keys)}"
    if key in ("workers", "repos", "lead", "server") and error["type"] in ("list_type", "model_type"):
        return f"write `{key}` as {f'[[{key}]]' if key in ('workers', 'repos') else f'[{key}]'}."
    return f"`{key}`: {error['msg'].removeprefix('Value error, ')}."
