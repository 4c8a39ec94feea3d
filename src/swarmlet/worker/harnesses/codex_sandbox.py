"""Codex's sandbox: its defaults, limits on a project's configuration, and write access for git."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_SYSTEM_CONFIG_FILE = Path("/etc/codex/config.toml")
_MODE = "sandbox_mode"
_BUILT_IN_PROFILE_RANKS = {":read-only": 0, ":workspace": 1, ":danger-full-access": 2}
_MODE_RANKS = {"read-only": 0, "workspace-write": 1, "danger-full-access": 2} | _BUILT_IN_PROFILE_RANKS
_NETWORK_ACCESS = "sandbox_workspace_write.network_access"
_WORKSPACE_SETTINGS: dict[str, tuple[Any, Callable[[Any, Any], Any]]] = {
    _NETWORK_ACCESS: (False, min),
    "sandbox_workspace_write.exclude_slash_tmp": (False, max),
    "sandbox_workspace_write.exclude_tmpdir_env_var": (False, max),
    "sandbox_workspace_write.writable_roots": ([], lambda allowed, roots: [root for root in roots if root in allowed]),
}
"""By key, Codex's default and a function that returns the narrower of two values."""
# These search the joined arguments, so that they also find an option inside `sh -c "codex …"`.
_MODE_OPTION = re.compile(
    r"(?:\s-s|--sandbox)[\s=\"']*(?:read-only|workspace-write|danger-full-access)"
    r"|--(?:yolo|dangerously-bypass-approvals-and-sandbox|approve-for-me)\b|sandbox_mode|default_permissions"
)
_PROFILE_OPTION = re.compile(r"(?:\s-p|--profile)[\s=\"']*([\w.-]+)")


_FULL_ACCESS_OPTION = re.compile(r"danger-full-access|--yolo|--dangerously-bypass-approvals-and-sandbox")
_NETWORK_OPTION = re.compile(r"network_access[\s=\"']*(\w+)")
_CONFINED_PROFILE = "swarmlet"


class SandboxConfigError(Exception):
    """Codex's sandbox settings cannot be enforced, or cannot be compared with those of a project."""


def get_sandbox_settings(command: Sequence[str], codex_home: Path, cwd: Path) -> dict[str, Any]:
    """Return the `--config` settings: defaults for what the operator has not chosen, and limits on project files.

    A cloned repository can supply a project file, so each of its settings applies only if it is the narrower one.
    """
    arguments = " ".join(command)
    if (operator_config := _read_operator_config(arguments, codex_home)) is None:
        return {}  # The file may choose a mode. If it is invalid, Codex reports that.
    has_mode_option = bool(_MODE_OPTION.search(arguments))
    settings: dict[str, Any] = {}
    if not (has_mode_option or _MODE in operator_config):
        settings[_MODE] = "workspace-write"
        if not (_NETWORK_ACCESS in operator_config or "network_access" in arguments):
            settings[_NETWORK_ACCESS] = True
    has_default_network = _NETWORK_ACCESS in settings
    for file in (directory / ".codex/config.toml" for directory in (cwd, *cwd.parents)):
        if file.parent.resolve() == codex_home.resolve():
            continue
        try:
            project, current = _read_sandbox_config(file), operator_config | settings
            if "permissions" in project and (_uses_named_profile(current) or "default_permissions" in arguments):
                raise ValueError("`permissions` can change the operator's `default_permissions` profile")
            if not has_mode_option:
                settings |= _narrow_mode(current, project, has_default_network=has_default_network)
            for key, (default, select_narrower) in _WORKSPACE_SETTINGS.items():
                if key in project and key.partition(".")[2] not in arguments:  # An option overrides every file.
                    settings[key] = select_narrower(current.get(key, default), project[key])
        except (OSError, TypeError, ValueError) as error:
            raise SandboxConfigError(f"Cannot check that {file} does not widen Codex's sandbox: {error}.") from None
    if settings.get(_MODE) in _BUILT_IN_PROFILE_RANKS:
        settings["default_permissions"] = settings.pop(_MODE)
    return settings


def get_confined_settings(command: Sequence[str], codex_home: Path, cwd: Path) -> tuple[dict[str, Any], bool]:
    """Return the `--config` settings for a confined Codex, and whether the task's files must be read-only.

    Codex restricts files with mounts, which confinement denies. So the worker's policy restricts files instead, and
    Codex gets a profile that restricts only the network.
    """
    arguments = " ".join(command)
    settings = get_sandbox_settings(command, codex_home, cwd)
    config = (_read_operator_config(arguments, codex_home) or {}) | settings
    mode = config.get("default_permissions", config.get(_MODE))
    if _FULL_ACCESS_OPTION.search(arguments):
        return settings, False
    if _MODE_OPTION.search(arguments) or (mode and mode not in _MODE_RANKS):
        raise SandboxConfigError(
            "Codex cannot start the sandbox of a `--sandbox` option or a named `default_permissions` profile in a "
            "confined worker. Set `sandbox_mode` in its config.toml instead, or run the worker unconfined."
        )
    if not mode or _MODE_RANKS[mode] == _MODE_RANKS["danger-full-access"]:
        return settings, False
    is_read_only = _MODE_RANKS[mode] == _MODE_RANKS["read-only"]
    network_option = _NETWORK_OPTION.search(arguments)
    has_network = network_option[1] == "true" if network_option else config.get(_NETWORK_ACCESS) is True
    profile_settings = {
        "default_permissions": _CONFINED_PROFILE,
        f"permissions.{_CONFINED_PROFILE}.filesystem.:root": "write",
        f"permissions.{_CONFINED_PROFILE}.network.enabled": has_network and mode == "workspace-write",
        # With write access to `:root`, the policy `never` grants every MCP tool's approval. This one rejects them.
        **{f"approval_policy.granular.{kind}": False for kind in ("sandbox_approval", "rules", "mcp_elicitations")},
    }
    return profile_settings, is_read_only


def _read_operator_config(arguments: str, codex_home: Path) -> dict[str, Any] | None:
    """Return the sandbox settings in the system, user and profile files, or None if one is invalid."""
    profile_files = [codex_home / f"{name}.config.toml" for name in _PROFILE_OPTION.findall(arguments)]
    files = (_SYSTEM_CONFIG_FILE, codex_home / "config.toml", *profile_files)
    try:
        return {key: value for file in files for key, value in _read_sandbox_config(file).items()}
    except OSError, TypeError, ValueError:
        return None


def _narrow_mode(current: dict[str, Any], project: dict[str, Any], *, has_default_network: bool) -> dict[str, Any]:
    if _MODE not in project:
        return {}
    if _uses_named_profile(current) or _uses_named_profile(project):
        raise ValueError(f"`{project[_MODE]}` cannot be compared with `{current[_MODE]}`. Choose one with an option")
    settings = {_MODE: min(current[_MODE], project[_MODE], key=_MODE_RANKS.__getitem__)}
    if has_default_network and _MODE_RANKS[project[_MODE]] == _MODE_RANKS["workspace-write"]:
        settings[_NETWORK_ACCESS] = False  # Codex's default for that mode, unless the file sets the key.
    return settings


def _uses_named_profile(config: dict[str, Any]) -> bool:
    return _MODE in config and config[_MODE] not in _MODE_RANKS


def _read_sandbox_config(file: Path) -> dict[str, Any]:
    """Return `file`'s sandbox settings by dotted key. `default_permissions` is returned as `sandbox_mode`."""
    config = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    workspace_table = dict(config.get("sandbox_workspace_write", {}))
    settings = {f"sandbox_workspace_write.{key}": value for key, value in workspace_table.items()}
    if mode := config.get("default_permissions", config.get(_MODE)):
        settings[_MODE] = str(mode)
    return settings | ({"permissions": config["permissions"]} if "permissions" in config else {})


@contextmanager
def provide_git_directories(cwd: Path, worker_directory: Path) -> Iterator[list[Path]]:
    """Yield the directories that a commit in `cwd` writes to. Under `workspace-write` they are read-only by default.

    Codex makes only an existing directory writable, so without a repository this creates an empty `.git` for
    `git init`, and removes it afterwards if it is still empty. A repository above `worker_directory` is ignored.
    """
    candidates = (directory / ".git" for directory in (cwd, *cwd.parents) if directory.is_relative_to(worker_directory))
    if dot_git := next(filter(_is_repository_entry, candidates), None):
        yield _resolve_git_directories(dot_git, worker_directory)
        return
    (cwd / ".git").mkdir(exist_ok=True)
    try:
        yield [cwd / ".git"]
    finally:
        if not _is_repository_entry(cwd / ".git"):
            with suppress(OSError):
                # Codex leaves empty mount points in a writable directory when it is killed.
                for directory in (*(cwd / ".git").iterdir(), cwd / ".git"):
                    directory.rmdir()


def _is_repository_entry(dot_git: Path) -> bool:
    return dot_git.is_symlink() or dot_git.is_file() or (dot_git / "HEAD").exists()


def _resolve_git_directories(dot_git: Path, worker_directory: Path) -> list[Path]:
    """The agent can write `dot_git`, so a link that leaves `worker_directory` counts only if its target links back."""
    git_directory = _resolve_link_file(dot_git) if dot_git.is_file() else dot_git.resolve()
    back_link = git_directory / "gitdir"
    is_worktree = git_directory.parent.name == "worktrees" and back_link.is_file()
    directories = [git_directory, git_directory.parent.parent] if is_worktree else [git_directory]
    if is_worktree and not git_directory.is_relative_to(worker_directory) and _resolve_link_file(back_link) == dot_git:
        return directories
    return [directory for directory in directories if directory.is_relative_to(worker_directory)]


def _resolve_link_file(file: Path) -> Path:
    return (file.parent / file.read_text(errors="replace").removeprefix("gitdir:").strip()).resolve()
