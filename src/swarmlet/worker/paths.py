"""The layout of a worker's files, and checks on paths that its harness can replace with symbolic links.

The worker is not confined, so it must not follow such a link out of its directory.
"""

import shutil
from pathlib import Path

METADATA_NAME = ".swarmlet"
"""The name of the worker's metadata directory, and of the marker file in each skill that it installed."""


def get_repos_directory(worker_directory: Path) -> Path:
    """Return the directory for clones and worktrees. It is outside `worker_directory`, which any task can write."""
    return worker_directory.with_name(f"{worker_directory.name}-repos")


def is_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is `directory` or below it, after resolving symbolic links."""
    return path.resolve().is_relative_to(directory.resolve())


def resolve_inside(path: Path, directory: Path) -> Path:
    """Return `path` without symbolic links. Raises PermissionError if the result is outside `directory`."""
    if not is_inside(path, directory):
        raise PermissionError(f"{path} resolves to a path outside {directory}")
    return path.resolve()


def create_empty_directory(path: Path, worker_directory: Path) -> Path:
    """Replace whatever a harness has left at `path` with an empty directory."""
    path = resolve_inside(path.parent, worker_directory) / path.name
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
    path.mkdir(parents=True, exist_ok=True)
    return path
