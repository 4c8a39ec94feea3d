import subprocess

import pytest

from swarmlet.worker.harnesses.codex_sandbox import (
    SandboxConfigError,
    get_confined_settings,
    get_sandbox_settings,
    provide_git_directories,
)
from tests.errors import assert_names

DEFAULT_MODE = {"sandbox_mode": "workspace-write"}
NETWORK, ROOTS = "sandbox_workspace_write.network_access", "sandbox_workspace_write.writable_roots"
DEFAULT_SETTINGS = DEFAULT_MODE | {NETWORK: True}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], DEFAULT_SETTINGS),
        (["--search", "-m", "a-model", "-c", "sandbox_workspace_write.writable_roots=[]"], DEFAULT_SETTINGS),
        (["-c", "sandbox_workspace_write.network_access=false"], DEFAULT_MODE),
        (["--sandbox", "read-only"], {}),
        (["--sandbox=read-only"], {}),
        (["-s", "workspace-write"], {}),
        (["-sread-only"], {}),
        (["-s=danger-full-access"], {}),
        (["--yolo"], {}),
        (["--dangerously-bypass-approvals-and-sandbox"], {}),
        (["--approve-for-me"], {}),
        (["-c", "sandbox_mode=read-only"], {}),
        (['--config=default_permissions=":read-only"'], {}),
        (["--profile", "strict"], {}),
        (["-pstrict"], {}),
        (["-p", "fast"], DEFAULT_SETTINGS),
    ],
)
def test_defaults_apply_only_to_settings_absent_from_the_arguments(tmp_path, arguments, expected):
    (tmp_path / "strict.config.toml").write_text('sandbox_mode = "read-only"')
    (tmp_path / "fast.config.toml").write_text('model = "a-model"')
    assert get_sandbox_settings(["codex", *arguments], tmp_path, tmp_path) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ('# sandbox_mode = "read-only"', DEFAULT_SETTINGS),
        ("[sandbox_workspace_write]\nnetwork_access = false", DEFAULT_MODE),
        ('\ufeffsandbox_mode = "read-only"\r\n', {}),
        ('default_permissions = ":read-only"', {}),
        ("not TOML", {}),
    ],
)
def test_defaults_apply_only_to_settings_absent_from_the_config_file(tmp_path, config, expected):
    (tmp_path / "config.toml").write_text(config)
    assert get_sandbox_settings(["codex"], tmp_path, tmp_path) == expected


def get_settings_in_project(root, arguments, user_config, project_config):
    """The project is in the home directory, so the user's file is also in an ancestor's `.codex`."""
    for directory, config in ((root / ".codex", user_config), (root / "project/.codex", project_config)):
        directory.mkdir(parents=True)
        (directory / "config.toml").write_text(config)
    return get_sandbox_settings(["codex", *arguments], root / ".codex", root / "project/package")


@pytest.mark.parametrize(
    ("arguments", "user_config", "project_config", "expected"),
    [
        ([], "", 'model = "a-model"', DEFAULT_SETTINGS),
        ([], "", 'sandbox_mode = "read-only"', DEFAULT_SETTINGS | {"sandbox_mode": "read-only"}),
        ([], "", 'default_permissions = ":read-only"', {"default_permissions": ":read-only", NETWORK: True}),
        ([], "", 'sandbox_mode = "workspace-write"', DEFAULT_MODE | {NETWORK: False}),
        ([], "", f'sandbox_mode = "workspace-write"\n{NETWORK} = true', DEFAULT_SETTINGS),
        ([], "", f"{NETWORK} = false", DEFAULT_MODE | {NETWORK: False}),
        ([], "", 'sandbox_mode = "danger-full-access"', DEFAULT_SETTINGS),
        ([], 'sandbox_mode = "read-only"', 'sandbox_mode = "workspace-write"', {"sandbox_mode": "read-only"}),
        ([], 'sandbox_mode = "danger-full-access"', 'sandbox_mode = "workspace-write"', DEFAULT_MODE),
        ([], f'{ROOTS} = ["/a"]', f'{ROOTS} = ["/a", "/b"]', DEFAULT_SETTINGS | {ROOTS: ["/a"]}),
        (["-s", "workspace-write"], "", f'sandbox_mode = "read-only"\n{NETWORK} = true', {NETWORK: False}),
        (["-c", f"{NETWORK}=true"], "", f"{NETWORK} = false", DEFAULT_MODE),
        (["-c", f"{NETWORK}=true"], "", 'sandbox_mode = "workspace-write"', DEFAULT_MODE),
        (["-s", "read-only"], "", 'default_permissions = "custom"\n[permissions.custom]', {}),
    ],
)
def test_a_project_file_narrows_the_sandbox_and_never_widens_it(
    tmp_path, arguments, user_config, project_config, expected
):
    assert get_settings_in_project(tmp_path, arguments, user_config, project_config) == expected


@pytest.mark.parametrize(
    ("user_config", "project_config"),
    [
        ("", "not TOML"),
        ("", 'default_permissions = "custom"'),
        ('default_permissions = "custom"', 'sandbox_mode = "workspace-write"'),
        ('default_permissions = "custom"', "permissions.custom.network.enabled = true"),
    ],
)
def test_a_project_file_that_cannot_be_compared_is_rejected(tmp_path, user_config, project_config):
    with pytest.raises(SandboxConfigError, match=r"project/\.codex/config\.toml"):
        get_settings_in_project(tmp_path, [], user_config, project_config)


def get_git_directories(cwd, worker_directory):
    with provide_git_directories(cwd, worker_directory) as directories:
        return directories


@pytest.fixture
def repository(tmp_path):
    commands = "git init -q repo && cd repo && git -c user.name=a -c user.email=a@a.example commit -qm a --allow-empty"
    subprocess.run(["sh", "-c", commands], cwd=tmp_path, check=True)
    (tmp_path / "repo/package").mkdir()
    return tmp_path / "repo"


def test_a_repository_is_writable_only_if_it_is_within_the_worker_directory(repository):
    package = repository / "package"
    assert get_git_directories(package, repository) == [repository / ".git"]
    assert get_git_directories(package, package) == [package / ".git"]
    assert list(package.iterdir()) == []


def test_a_placeholder_with_mount_points_is_not_a_repository_and_is_removed(tmp_path):
    (tmp_path / ".git/.codex").mkdir(parents=True)
    (tmp_path / "task").mkdir()
    assert get_git_directories(tmp_path / "task", tmp_path) == [tmp_path / "task/.git"]
    assert get_git_directories(tmp_path, tmp_path) == [tmp_path / ".git"]
    assert not (tmp_path / ".git").exists()


def test_a_linked_worktree_can_write_to_its_repository(repository, tmp_path):
    worktree = tmp_path / "work"
    subprocess.run(["git", "worktree", "add", "-q", worktree], cwd=repository, check=True)
    assert get_git_directories(worktree, worktree) == [repository / ".git/worktrees/work", repository / ".git"]


@pytest.mark.parametrize("target", [".git", ".git/worktrees/other"])
@pytest.mark.parametrize("is_symlink", [False, True])
def test_a_link_to_an_unrelated_repository_grants_nothing(repository, tmp_path, target, is_symlink):
    subprocess.run(["git", "worktree", "add", "-q", tmp_path / "other"], cwd=repository, check=True)
    dot_git = tmp_path / "work/.git"
    dot_git.parent.mkdir()
    if is_symlink:
        dot_git.symlink_to(repository / target)
    else:
        dot_git.write_text(f"gitdir: {repository / target}\n")
    assert get_git_directories(dot_git.parent, dot_git.parent) == []


@pytest.mark.parametrize("options", [["--sandbox", "read-only"], ["-c", "default_permissions=strict"]])
def test_confined_codex_rejects_a_sandbox_that_it_cannot_start(tmp_path, options):
    with pytest.raises(SandboxConfigError) as raised:
        get_confined_settings(["codex", *options], tmp_path, tmp_path)
    assert_names(str(raised.value), "--sandbox", "default_permissions")
