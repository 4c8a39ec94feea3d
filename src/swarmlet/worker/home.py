"""The private home directory of a confined harness.

A coding agent stores transcripts and shell snapshots under HOME, and runs hooks that are configured there, so agents
cannot share it with each other or with the user. Settings and logins are symbolic links to the user's files.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarmlet.worker.models import Assignment, HarnessName
from swarmlet.worker.paths import METADATA_NAME, create_empty_directory, is_inside, resolve_inside
from swarmlet.worker.workspace import get_inherited_variables

_DIRECTORY_VARIABLES = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
"""The variables that move a directory out of HOME, and each one's default."""


@dataclass(frozen=True)
class _SharedFiles:
    variable: str
    """The key of `_DIRECTORY_VARIABLES`, or HOME, for the directory that the patterns are relative to."""
    read_patterns: Sequence[str] = ()
    write_patterns: Sequence[str] = ()
    """A login is writable, because its token is refreshed."""


_GIT_FILES = (_SharedFiles("HOME", [".gitconfig"]), _SharedFiles("XDG_CONFIG_HOME", ["git/config", "git/ignore"]))
_CLAUDE_FILES = _SharedFiles(
    "CLAUDE_CONFIG_DIR", ["settings.json", "CLAUDE.md", "agents", "commands", "rules", "skills"], [".credentials.json"]
)
_CODEX_FILES = _SharedFiles("CODEX_HOME", ["config.toml", "*.config.toml", "AGENTS.md", "rules"], ["auth.json"])
_OPENCODE_FILES = (
    _SharedFiles("XDG_CONFIG_HOME", ["opencode/opencode.json*", "opencode/AGENTS.md"]),
    _SharedFiles("XDG_DATA_HOME", write_patterns=["opencode/auth.json"]),
)
_HARNESS_FILES: Mapping[HarnessName, Sequence[_SharedFiles]] = {
    "claude": [_CLAUDE_FILES],
    "codex": [_CODEX_FILES],
    "acp": [_CLAUDE_FILES, _CODEX_FILES, *_OPENCODE_FILES],
    "command": [],
}


@dataclass(frozen=True)
class HomeLink:
    path: Path
    """Relative to the private home directory."""
    target: Path
    is_writable: bool


def get_home_directory(assignment: Assignment) -> Path:
    """Return the harness's HOME, which persists across tasks. It is created if it does not exist."""
    home = resolve_inside(assignment.directory / METADATA_NAME / "home", assignment.directory)
    home.mkdir(parents=True, exist_ok=True)
    return home


def get_temporary_directory(assignment: Assignment) -> Path:
    return assignment.directory / METADATA_NAME / "tmp"


def list_home_links(assignment: Assignment) -> list[HomeLink]:
    """Return the user's files that the harness finds in its home."""
    profile = assignment.profile
    variables = get_inherited_variables(tuple(_DIRECTORY_VARIABLES), profile.env)
    user_home = Path(variables.get("HOME") or Path.home())
    links = []
    for files in (*_GIT_FILES, *_HARNESS_FILES[profile.harness]):
        default = Path(_DIRECTORY_VARIABLES.get(files.variable, ""))
        directory = Path(variables.get(files.variable) or user_home / default).absolute()
        links += [
            HomeLink(default / target.relative_to(directory), target, pattern in files.write_patterns)
            for pattern in (*files.read_patterns, *files.write_patterns)
            for target in directory.glob(pattern)
        ]
    links += [
        HomeLink(target.relative_to(user_home), target, path in profile.write_paths)
        for path in (*profile.read_paths, *profile.write_paths)
        if user_home in (target := Path(path)).parents
    ]
    private_paths = (assignment.directory, assignment.repos_directory, *assignment.private_paths)
    return [
        link
        for link in links
        if not any(link.target.is_relative_to(path) or is_inside(link.target, path) for path in private_paths)
    ]


def store_refreshed_logins(assignment: Assignment) -> None:
    """Copy a file that has replaced a writable link to the link's target, unless the target is newer.

    Claude Code saves a refreshed login by renaming a new file over the link, so the target's token is revoked.
    """
    if not assignment.is_confined:
        return
    for link in list_home_links(assignment):
        with suppress(OSError):
            path = get_home_directory(assignment) / link.path
            is_replaced = link.is_writable and path.resolve() == path and path.is_file()
            if is_replaced and path.stat().st_mtime_ns >= link.target.stat().st_mtime_ns:
                shutil.copyfile(path, link.target)


def prepare_home(assignment: Assignment, variables: Mapping[str, str]) -> dict[str, str]:
    """Link the user's files and empty the temporary directory. Return `variables`, changed to use these directories."""
    if not assignment.is_confined:
        return dict(variables)
    home = get_home_directory(assignment)
    store_refreshed_logins(assignment)  # The worker may have been killed before it could.
    for link in list_home_links(assignment):
        path = home / link.path
        # If a parent directory is a link to the user's, the file is already visible.
        if path.parent.resolve() == path.parent and not path.is_dir(follow_symlinks=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(link.target)
    temporary_directory = str(create_empty_directory(get_temporary_directory(assignment), assignment.directory))
    retained = {name: value for name, value in variables.items() if name not in _DIRECTORY_VARIABLES}
    return retained | {"HOME": str(home), "TMPDIR": temporary_directory}
