"""Runs `git` in one repository, with none of the user's or the system's configuration."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from swarmlet.swarm.repos.git import decode_text, run_git

_TIMEOUT_SECONDS = 1800
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
"""Objects arrive only as bundles, so no transport is allowed."""


@dataclass(frozen=True)
class Git:
    git_directory: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    confine_command: Callable[[Sequence[str], Mapping[str, str]], Sequence[str]] = lambda command, env: command

    async def run(self, *arguments: str, stdin: str = "", expected_statuses: Collection[int] = (0,)) -> str:
        """Return the output of `git ARGUMENTS` without its final newline. Raise GitError if it fails."""
        output = await self.read_bytes(*arguments, stdin=stdin, expected_statuses=expected_statuses)
        return decode_text(output).removesuffix("\n")

    async def read_bytes(
        self, *arguments: str, stdin: str = "", expected_statuses: Collection[int] = (0,), max_bytes: int = 64 << 20
    ) -> bytes:
        def wrap_command(command: Sequence[str], env: Mapping[str, str]) -> Sequence[str]:
            options = [part for key, value in self.settings.items() for part in ("-c", f"{key}={value}")]
            # The worker's own working directory may be deleted, or inaccessible to a confined process.
            return self.confine_command([command[0], "-C", "/", *options, *command[1:]], env)

        _, output = await run_git(
            self.git_directory,
            *arguments,
            stdin=stdin.encode(),
            variables={**_VARIABLES, **self.variables},
            expected_statuses=expected_statuses,
            max_output_bytes=max_bytes,
            timeout_seconds=_TIMEOUT_SECONDS,
            wrap_command=wrap_command,
        )
        return output

    async def resolve_commits(self, *names: str) -> list[str | None]:
        """Return the commit id for each of `names`, or None if it names no commit."""
        lines = "".join(f"{name}^{{commit}}\n" for name in names)
        output = await self.run("cat-file", "--batch-check=%(objectname)", stdin=lines)
        return [None if " " in line else line for line in output.split("\n")]

    async def create_repository(self, *, alternates: Sequence[Path] = (), is_bare: bool = True) -> None:
        """Create an empty repository that also reads the objects in the directories `alternates`."""
        self.git_directory.mkdir(parents=True, exist_ok=True)
        await self.run("init", "-q", "--template=", "--object-format=sha1", *(["--bare"] * is_bare))
        objects_directory = self.git_directory / "objects"
        relative_paths = [path.relative_to(objects_directory, walk_up=True) for path in alternates]
        (objects_directory / "info/alternates").write_text("".join(f"{path}\n" for path in relative_paths))


def quote_value(text: str) -> str:
    """Quote `text` for a git configuration file, or for a list of paths that colons separate."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
