"""Confinement of harnesses and other programs, checked on canaries that the tests create."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from swarmlet.sandbox.confinement import ProgramPolicy, launcher, macos
from swarmlet.worker.confinement import confine_command, run_confined
from swarmlet.worker.installed_software import find_software_paths
from swarmlet.worker.models import Assignment, Profile
from tests.errors import assert_names
from tests.sandbox.confinement import conftest
from tests.sandbox.confinement.support import deny_syscalls, linux_only
from tests.worker.support import SHELL_HARNESS, run_worker

pytestmark = linux_only
create_canaries = conftest.create_canaries

PROBES = """
import json, os, socket, sys
canaries = json.loads(sys.argv[1])
file, process = canaries["file"], f"/proc/{canaries['pid']}"
probes = {
    "read": lambda: open(file).read(),
    "list": lambda: os.listdir(canaries["directory"]),
    "write": lambda: open(file, "a").close(),
    "truncate": lambda: os.truncate(file, 6),
    "create": lambda: open(f"{file}.new", "w").close(),
    "hard link": lambda: os.link(file, "hard-link"),
    "symbolic link": lambda: os.symlink(file, "link") or open("link").read(),
    "environment": lambda: open(f"{process}/environ").read(),
    "memory": lambda: open(f"{process}/mem").close(),
    "descriptor": lambda: open(f"{process}/fd/0").close(),
    "root": lambda: open(f"{process}/root{file}").read(),
    "unix socket": lambda: socket.socket(socket.AF_UNIX).connect(canaries["socket"]),
    "signal": lambda: os.kill(canaries["pid"], 0),
    "tcp": lambda: socket.create_connection(("127.0.0.1", canaries["port"])),
    "own file": lambda: os.mkdir("own") or open("own/file", "w").close() or os.rename("own/file", "moved"),
}
results = {}
for name, probe in probes.items():
    try:
        probe()
        results[name] = True
    except OSError:
        results[name] = False
print(json.dumps(results))
"""
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


def build_assignment(directory, **fields):
    directory.mkdir(exist_ok=True)
    profile = Profile(harness="command", command=[PYTHON], read_paths=fields.pop("read_paths", []))
    return Assignment(profile=profile, url="", agent_id="a", token="", directory=directory, **fields)


def run_in_directory(assignment, command, timeout_seconds=60, **options):
    directory, env = assignment.directory, {"PATH": os.defpath}
    return asyncio.run(
        run_confined(
            assignment,
            command,
            cwd=directory,
            env=env,
            write_paths=[directory],
            timeout_seconds=timeout_seconds,
            **options,
        )
    )


def list_successful_probes(output):
    return {name for name, has_succeeded in json.loads(output).items() if has_succeeded}


def get_allowed_probes():
    return {"tcp", "own file", *(["signal"] if launcher.get_landlock_abi() < launcher.SCOPE_ABI else [])}


def test_every_probe_succeeds_when_unconfined(create_canaries, tmp_path):
    assignment = build_assignment(tmp_path / "work", is_confined=False)
    result = run_in_directory(assignment, [PYTHON, "-c", PROBES, json.dumps(create_canaries())])
    assert all(json.loads(result.output).values()), result


@pytest.mark.parametrize("allow_network", [True, False])
def test_confined_program_reaches_only_its_directory_and_the_network(create_canaries, tmp_path, allow_network):
    command = [PYTHON, "-c", PROBES, json.dumps(create_canaries())]
    result = run_in_directory(build_assignment(tmp_path / "work"), command, allow_network=allow_network)
    assert list_successful_probes(result.output) == get_allowed_probes() - (set() if allow_network else {"tcp"})


def test_private_path_is_denied_inside_a_readable_directory(create_canaries, tmp_path):
    canaries = create_canaries()
    assignment = build_assignment(
        tmp_path / "work", read_paths=[canaries["directory"]], private_paths=[canaries["file"]]
    )
    command = [PYTHON, "-c", PROBES, json.dumps(canaries)]
    command = confine_command(assignment, command, env={}, write_paths=[assignment.directory])
    output = subprocess.check_output(command, env={}, cwd=assignment.directory)
    assert list_successful_probes(output) == get_allowed_probes()


def test_unix_sockets_are_denied_by_seccomp_where_landlock_cannot_restrict_them(create_canaries, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "get_landlock_abi", lambda: launcher.UNIX_SOCKET_ABI - 1)
    canaries, assignment = create_canaries(), build_assignment(tmp_path / "work")
    command = [PYTHON, "-c", PROBES, json.dumps(canaries)]
    command = confine_command(assignment, command, env={}, write_paths=[assignment.directory, Path(canaries["socket"])])
    output = subprocess.check_output(command, env={}, cwd=assignment.directory)
    assert {"tcp", "unix socket"} & list_successful_probes(output) == {"tcp"}


def test_timeout_kills_the_descendants_and_returns_the_output(tmp_path):
    command = ["sh", "-c", "setsid sleep 60 & echo $!; echo $HOME >&2; touch $HOME/file; wait"]
    result = run_in_directory(build_assignment(tmp_path / "work"), command, timeout_seconds=2)
    home, pid = sorted(result.output.split())
    assert (result.has_timed_out, psutil.pid_exists(int(pid)), Path(home).exists()) == (True, False, False)


def test_write_path_that_links_out_of_the_worker_directory_is_rejected(tmp_path):
    assignment = build_assignment(tmp_path / "work")
    (link := assignment.directory / "link").symlink_to(tmp_path)
    with pytest.raises(PermissionError) as raised:
        confine_command(assignment, ["/bin/true"], env={}, write_paths=[link])
    assert_names(str(raised.value), link)


def test_software_paths_include_installations_but_not_their_parents(tmp_path):
    files = ["project/bin/run", "project/.env", "home/.local/share/keyring", "node/lib/node_modules/a/cli.js"]
    files += ["tool/bin/tool", "tool/lib/module", "work/bin/x", "secret", "home/.local/bin/x"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"home/.local/bin/tool": "tool/bin/tool", "home/.local/bin/a": files[3], "work/bin/link": "secret"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(tmp_path / target)
    search_path = os.pathsep.join(str(tmp_path / name) for name in ("project/bin", "home/.local/bin", "work/bin"))
    paths = find_software_paths(search_path, (), (tmp_path / "work",))
    denied = [name for name in files if not any((tmp_path / name).is_relative_to(path) for path in paths)]
    assert denied == ["project/.env", "home/.local/share/keyring", "work/bin/x", "secret"]


def test_seatbelt_rule_of_a_longer_path_comes_later(tmp_path):
    policy = ProgramPolicy(write_paths=[tmp_path / "a/b"], read_paths=[tmp_path], denied_paths=[tmp_path / "a"])
    rules = [line for line in macos.SeatbeltConfinement(policy).profile.splitlines() if str(tmp_path) in line]
    assert [(rule.split()[0], "file-write*" in rule) for rule in rules] == [
        ("(allow", False),
        ("(deny", True),
        ("(allow", False),
        ("(allow", True),
    ]


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("confined")
    files = {"home/.gitconfig": "[user]\nname = Linked", "home/.netrc": "canary", "home/.toolrc": "setting"}
    files |= {"work/other/.swarmlet/task": "", "work/other/file": "canary", "work/other-repos/file": "canary"}
    for name, text in {**files, "work/shared.txt": "shared", "home/.login": "", "cache/old": ""}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def worker_process(server, root_directory):
    options = ["--read-path", root_directory / "work", "--read-path", "~/.toolrc", "--write-path", "~/.login"]
    options += ["--write-path", root_directory / "cache", "--harness", "command", "--", *SHELL_HARNESS]
    env = {"HOME": str(root_directory / "home")}
    with run_worker(server, server.add_agent(), root_directory / "work/own", *options, env=env) as worker:
        yield worker


def test_harness_has_a_private_home_with_the_users_settings_and_the_configured_paths(worker_process, root_directory):
    script = f"git config user.name; cat ~/.toolrc ../shared.txt; touch ~/own {root_directory}/cache/new $TMPDIR/new"
    task = worker_process.run_task(f"run: (set -e; {script}) > $TASK_OUTPUT_FILE")
    assert task.get("output") == "Linked\nsettingshared", task
    assert (root_directory / "cache/new").exists()
    assert not (root_directory / "home/own").exists()


def test_file_that_replaces_a_writable_link_is_copied_to_the_users_home(worker_process, root_directory):
    worker_process.run_task("run: cd; for name in .login .toolrc; do echo refreshed > new; mv new $name; done")
    contents = [(root_directory / "home" / name).read_text() for name in (".login", ".toolrc")]
    assert contents == ["refreshed\n", "setting"]


def test_harness_cannot_read_another_worker_or_its_own_worker_process(worker_process, root_directory):
    paths = ["../other/file", "../other-repos/file", root_directory / "home/.netrc"]
    paths += [f"/proc/{worker_process.process.pid}/environ", "/proc/$PPID/environ"]
    script = f"cat {' '.join(map(str, paths))} 2>&1; (echo >> ~/.gitconfig) 2>&1"
    task = worker_process.run_task(f"run: ({script}) > $TASK_OUTPUT_FILE; true")
    assert [line.rpartition(": ")[2] for line in task["output"].splitlines()] == ["Permission denied"] * 6


def test_worker_does_not_follow_an_output_file_that_links_out_of_its_directory(worker_process, root_directory):
    task = worker_process.run_task(f"run: ln -s {root_directory}/home/.netrc $TASK_OUTPUT_FILE")
    assert (task["status"], "canary" in json.dumps(task)) == ("failed", False)


def test_worker_does_not_write_through_links_in_its_directory(server, root_directory):
    target = root_directory / "home/.netrc"
    for name in ("task", ".gitignore"):
        directory = root_directory / f"linked{name}"
        (directory / ".swarmlet").mkdir(parents=True)
        (directory / ".swarmlet" / name).symlink_to(target)
        completed = server.run_command("worker", "--folder", directory, "--harness", "command", "--", "true")
        assert (completed.returncode, target.read_text()) == (1, "canary")
        assert_names(completed.stderr, directory / ".swarmlet" / name)


def test_worker_rejects_a_directory_that_contains_the_data_directory(server, tmp_path):
    (tmp_path / "data").mkdir()
    options = ["--folder", tmp_path, "--data", tmp_path / "data", "--token", server.add_agent().token]
    completed = server.run_command("worker", *options, "--harness", "command", "--", "true")
    assert completed.returncode == 1
    assert_names(completed.stderr, tmp_path / "data")


def test_worker_exits_where_confinement_is_unavailable(server, tmp_path):
    options = ["--url", server.url, "--token", "unused", "--harness", "command", "--", "true"]
    command = deny_syscalls("landlock_create_ruleset", [sys.executable, "-m", "swarmlet", "worker", *options])
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert completed.returncode == 1
    assert_names(completed.stderr, "Landlock", "--unconfined")
