"""A worker's directory, and the environment and program path of its harness."""

import fcntl
import os
import re
import shutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TextIO

from swarmlet.worker.api_client import Json
from swarmlet.worker.models import Assignment, Profile, WorkerError
from swarmlet.worker.paths import METADATA_NAME, resolve_inside

_SYSTEM = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_*_HOME")
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
_GIT_IDENTITY = ("GIT_AUTHOR_*", "GIT_COMMITTER_*")
_GIT_CREDENTIALS = ("GIT_CONFIG_*", "GIT_SSH*", "GIT_ASKPASS", "SSH_AUTH_SOCK")
_FORGES = ("GH_TOKEN", "GH_HOST", "GITHUB_TOKEN", "GITLAB_TOKEN")


def get_inherited_variables(
    patterns: Sequence[str], profile_env: Sequence[str], *, include_git_credentials: bool = True
) -> dict[str, str]:
    """Return the variables of this process that a harness inherits, and those that `profile_env` sets."""
    git_patterns = (*_GIT_IDENTITY, *_GIT_CREDENTIALS, *_FORGES) if include_git_credentials else _GIT_IDENTITY
    all_patterns = (*_SYSTEM, *_NETWORK, *_CERTIFICATES, *git_patterns, *patterns, *profile_env)
    inherited = {
        name: value for name, value in os.environ.items() if any(fnmatchcase(name, pattern) for pattern in all_patterns)
    }
    return inherited | dict(entry.split("=", 1) for entry in profile_env if "=" in entry)


def get_system_variables() -> dict[str, str]:
    """Return the inherited variables that name neither a credential nor a directory of the user."""
    variables = get_inherited_variables((), (), include_git_credentials=False)
    return {name: value for name, value in variables.items() if not name.startswith(("HOME", "TMPDIR", "XDG_"))}


def build_swarm_variables(assignment: Assignment, task_id: str) -> dict[str, str]:
    return {
        "MCP_BASE_URL": assignment.url,
        "AGENT_ID": assignment.agent_id,
        "AGENT_SWARM_API_KEY": assignment.token,
        "TASK_ID": task_id,
    }


def resolve_profile_paths(profile: Profile, base_directory: Path) -> Profile:
    """Resolve the program and the paths against `base_directory`, because the harness starts in another directory."""
    paths = {
        name: [os.path.normpath(base_directory.absolute() / Path(path).expanduser()) for path in getattr(profile, name)]
        for name in ("read_paths", "write_paths")
    }
    program, *arguments = profile.command
    path = get_inherited_variables((), profile.env).get("PATH")
    if program_path := shutil.which(base_directory / program if "/" in program else program, path=path):
        return profile.model_copy(update={"command": [str(Path(program_path).absolute()), *arguments], **paths})
    raise WorkerError(f"The program `{program}` was not found. Install it, or pass its path as the command.")


_MAX_NAME_BYTES = 240


class Workspace:
    """A directory locked by one worker. It persists across tasks, so clones and a resumed task's files are reused."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.output_file = self.path / METADATA_NAME / "result" / "output"
        self._task_file = self.path / METADATA_NAME / "task"
        self._lock = self._acquire_lock()

    def _acquire_lock(self) -> TextIO:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            resolve_inside(self._task_file.parent, self.path).mkdir(exist_ok=True)
            # If an agent runs `git init` here, git must ignore the metadata directory.
            resolve_inside(self._task_file.with_name(".gitignore"), self.path).write_text("*\n")
            lock = resolve_inside(self._task_file, self.path).open("a+")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WorkerError(
                f"Another worker is using {self.path}. Give this one its own `--name` or `--folder`."
            ) from None
        except OSError as error:
            raise WorkerError(f"Cannot use the directory {self.path}: {error.strerror or error}.") from None
        return lock

    @property
    def task_id(self) -> str:
        """The id of the running task, or an empty string. An id at start-up means that the worker was killed."""
        self._lock.seek(0)
        return self._lock.read()

    @task_id.setter
    def task_id(self, task_id: str) -> None:
        if not self._task_file.exists():  # A harness has deleted the metadata directory.
            self._lock.close()
            self._lock = self._acquire_lock()
        self._lock.truncate(0)
        self._lock.write(task_id)
        self._lock.flush()

    def keep_output_file(self, task_id: str) -> Path:
        """Move `output_file` to a path that later tasks do not delete, and return that path."""
        return self.output_file.replace(resolve_inside(self._task_file.with_name(f"output-{task_id}"), self.path))

    def get_task_directory(self, task: Json, worktree: Path | None) -> Path:
        root = worktree or self.path
        directory = root.joinpath(task.get("dir") or "").resolve()
        if not directory.is_relative_to(root):
            raise PermissionError(f"The task's `dir`, {directory}, is outside its working directory, {root}.")
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def install_skills(self, skills_directory: str, skills: Sequence[Json]) -> dict[Path, Json]:
        """Replace the skills that this worker installed earlier. Other skills in the directory are unchanged."""
        root = resolve_inside(self.path / skills_directory, self.path)
        for marker in list(root.glob(f"*/{METADATA_NAME}")):
            shutil.rmtree(marker.parent)
        files = {}
        # A skill whose name needs no change goes first, so that it gets the directory of that name.
        for skill in sorted(skills, key=lambda skill: _get_directory_name(skill["name"]) != skill["name"]):
            directory = _create_unique_directory(root, _get_directory_name(skill["name"]))
            (directory / METADATA_NAME).touch()
            (directory / "SKILL.md").write_bytes(skill["content"].encode())
            files[directory / "SKILL.md"] = skill
        return files


def _get_directory_name(skill_name: str) -> str:
    return re.sub(r"[^\w-]", "-", skill_name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _create_unique_directory(parent: Path, name: str) -> Path:
    """Append `-2`, `-3` and so on while `name` exists. The file system decides, because it may ignore case."""
    directory, suffix = parent / name, 1
    while directory.exists(follow_symlinks=False):
        suffix += 1
        directory = parent / f"{name}-{suffix}"
    directory.mkdir(parents=True)
    return directory
