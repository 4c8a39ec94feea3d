"""The types that the engine shares with the resource kinds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swarmlet.apply.layout import Document
from swarmlet.core.errors import ConflictError, InvalidError, SwarmError
from swarmlet.core.models import Result
from swarmlet.core.operations import Operation

_MAX_LISTED_PROBLEMS = 50


class ResourceKey(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True)
class Secret:
    """A secret in a document. A file has only `key`, the config key that holds `value` or should hold it."""

    value: str = field(repr=False)
    key: str
    is_in_config: bool = True


@dataclass(frozen=True)
class StoredResource:
    id: str
    document: Document
    owner: str | None = None
    """The agent whose rights the resource runs with."""
    is_builtin: bool = False
    export_warning: str | None = None


class OperationCall(NamedTuple):
    operation: Operation
    arguments: dict[str, Any]


class Problem(Result):
    file: str
    line: int
    code: str
    message: str

    def format_text(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@dataclass(frozen=True)
class ResourceSource:
    """A resource as its files declare it."""

    document: Document
    path: str
    """The YAML file with its fields. If there is none, the source file."""
    text: str
    """The content of `path`."""
    source_path: str | None = None
    """A script's file, or the directory of the resource's other files."""


class InvalidResourcesError(InvalidError):
    default_code = "invalid_resources"


class ApplyConflictError(ConflictError):
    default_code = "apply_conflict"


def raise_problems(error_type: type[SwarmError], problems: Iterable[Problem]) -> None:
    """Raise `error_type` with the `problems`, if there are any."""
    if problems := sorted(problems, key=lambda problem: (problem.file, problem.line)):
        listed = problems[:_MAX_LISTED_PROBLEMS]
        lines = [f"Nothing was applied. Problems: {len(problems)}.", *(problem.format_text() for problem in listed)]
        raise error_type("\n".join(lines), problems=[problem.to_body() for problem in listed])
