"""`swarmlet up` and its team file."""

import json
import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.worker.models import WorkerError
from swarmlet.worker.supervisor import Account
from swarmlet.worker.team import parse_team
from tests.errors import assert_names
from tests.harness import Server, wait_until
from tests.sandbox.confinement.support import deny_syscalls, linux_only
from tests.worker.support import get_task, have_exited, list_child_tasks, wait_for_finished_task

pytestmark = pytest.mark.slow

TEAM = """\
[server]
data = "data"

[lead]
harness = "command"
command = ["./harness.sh"]

[[workers]]
name = "coder"
count = 2
harness = "command"
command = ["./harness.sh"]
capabilities = ["python"]
"""
HARNESS = """\
#!/bin/sh
if grep -q Sleep; then echo $PPID > subreaper; sleep 60; fi
echo "$AGENT_ID" > "$TASK_OUTPUT_FILE"
"""


def write_team_file(directory, text):
    (directory / "harness.sh").write_text(HARNESS)
    (directory / "harness.sh").chmod(0o755)
    (directory / "team.toml").write_bytes(text.encode())
    return directory / "team.toml"


@contextmanager
def run_up(file):
    server = Server(file.parent / "overridden")
    command = [sys.executable, "-m", "swarmlet", "up", file]
    server.process = subprocess.Popen(command, env=server.build_environment(), stdout=subprocess.PIPE, text=True)
    server.output = server.process.stdout
    try:
        server.url = server.output.readline().split()[-1]
        yield server
    finally:
        server.stop()


def wait_for_worker_process(subreaper_file):
    pid = int(wait_until(lambda: subreaper_file.exists() and subreaper_file.read_text()))
    subreaper_file.unlink()
    return psutil.Process(pid).parent()


@pytest.mark.fault_injection
def test_team_runs_tasks_restarts_a_killed_worker_and_shuts_down_gracefully(tmp_path):
    file = write_team_file(tmp_path, "\ufeff" + TEAM.replace("\n", "\r\n"))
    subreaper_file = tmp_path / "swarmlet-work/coder-2/subreaper"
    with run_up(file) as server:
        task = server.operator.call_tool("send-task", task="Anything", requiredCapabilities=["python"])["task"]
        assert wait_for_finished_task(server, task["id"])["output"] in ("coder-1", "coder-2")
        (follow_up,) = wait_until(lambda: list_child_tasks(server, task["id"]))
        assert wait_for_finished_task(server, follow_up["id"])["output"] == "lead"

        task = server.operator.request_json("POST", "/api/tasks", {"task": "Sleep", "agentId": "coder-2"})
        killed = wait_for_worker_process(subreaper_file)
        assert not [name for name in killed.environ() if name.startswith("SWARMLET_")]
        killed.kill()
        wait_for_worker_process(subreaper_file)
        resumed = get_task(server, task["id"])["supersededBy"]
        descendants = psutil.Process(server.process.pid).children(recursive=True)

    assert server.process.returncode == 0
    wait_until(lambda: have_exited(descendants))
    with Server(tmp_path / "data", database=server.settings.get("database")) as restarted:
        assert get_task(restarted, resumed)["failureReason"] == "graceful_shutdown"


@pytest.mark.fault_injection
def test_harness_exits_when_up_is_killed(tmp_path):
    with run_up(write_team_file(tmp_path, TEAM.replace("count = 2", "count = 0"))) as server:
        server.operator.request_json("POST", "/api/tasks", {"task": "Sleep"})
        descendants = wait_for_worker_process(tmp_path / "swarmlet-work/lead/subreaper").children(recursive=True)
        worker = descendants[0].parent()
        server.stop(signal.SIGKILL)
        wait_until(lambda: have_exited(descendants))
        worker.kill()  # Otherwise it would retry the server for several seconds.


@linux_only
def test_harness_cannot_read_the_data_directory_or_another_agent_inside_a_readable_directory(tmp_path):
    harness = [
        "sh",
        "-c",
        'cat ../../harness.sh ../../data/canary ../../team.toml ../lead/canary > "$TASK_OUTPUT_FILE" 2>&1; true',
    ]
    team = TEAM.replace("count = 2", "count = 0")
    team += f'[[workers]]\nharness = "command"\nread_paths = ["."]\ncommand = {json.dumps(harness)}'
    for name in ("data/canary", "swarmlet-work/lead/canary"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("canary")
    with run_up(write_team_file(tmp_path, team)) as server:
        task = server.operator.request_json("POST", "/api/tasks", {"task": "Read", "agentId": "worker-1"})
        output = wait_for_finished_task(server, task["id"])["output"]
    assert output.startswith(HARNESS)
    assert [line.endswith("Permission denied") for line in output.removeprefix(HARNESS).splitlines()] == [True] * 3


@linux_only
def test_up_without_confinement_rejects_workers_that_can_read_the_data_directory(tmp_path):
    command = [sys.executable, "-m", "swarmlet", "up", write_team_file(tmp_path, TEAM)]
    completed = subprocess.run(
        deny_syscalls("landlock_create_ruleset", command), capture_output=True, text=True, timeout=60
    )
    assert completed.returncode == 1
    assert_names(completed.stderr, "lead", "coder-1", "coder-2", tmp_path / "data", "Landlock")
    assert "trust_workers = true" in completed.stderr
    assert not (tmp_path / "swarmlet-work").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize(
    ("mode", "owner", "expected"),
    [(0o700, "root", False), (0o755, "root", True), (0o711, "root", True), (0o000, "nobody", True)],
)
def test_can_access_reflects_directory_mode_and_owner(mode, owner, expected):
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, pwd.getpwnam(owner).pw_uid, -1)
        Path(name).chmod(mode)
        assert Account.from_user_name("nobody").can_access([Path(name)]) is expected


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ["[lead]", "[[workers]]"]),
        ("lead:\n  harness: claude", ["TOML", "Expected '=' after a key in a key/value pair (at line 1"]),
        (f'trust_workers = "no"\n{TEAM}', ["`trust_workers`", "boolean"]),
        (f"{TEAM}trust_workers = true", ["`workers[1].trust_workers`", "top"]),
        (f"trust-workers = true\n{TEAM}", ["`trust-workers`", "`trust_workers`"]),
        (TEAM.replace("count", "cuont"), ["`workers[1].cuont`", "`count`"]),
        (TEAM.replace("[[workers]]", "[workers]"), ["`workers`", "[[workers]]"]),
        (TEAM.replace('"coder"', '"../up"'), ["`workers[1].name`", 100, "ASCII"]),
        ('[lead]\nharness = "acp"', ["`lead`", "`acp`", "command"]),
        ('[lead]\nharness = "acp"\ncommand = "gemini --acp"', ["`lead.command`", "list"]),
        ('[[workers]]\nharness = "claude"\n' * 2, ["`worker-1`", "`name`"]),
    ],
)
def test_invalid_team_file_error_names_the_key(text, names):
    with pytest.raises(WorkerError) as raised:
        parse_team(text, Path("team.toml"))
    assert_names(str(raised.value), "team.toml", *names)


@given(st.lists(st.sampled_from([*TEAM.splitlines(), "lead = 1", "workers = [1]", "server = []", "command = []"])))
def test_arbitrary_lines_parse_or_raise_worker_error(lines):
    try:
        team = parse_team("\n".join(lines), Path("team.toml"))
    except WorkerError as error:
        message = str(error)
        assert message.startswith("team.toml")
    else:
        assert all(member.table.command for member in team.list_members())


def test_documented_team_file_is_valid():
    manual = (Path(__file__).parents[2] / "docs/workers.md").read_text()
    team = parse_team(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1], Path("swarmlet.toml"))
    assert [member.name for member in team.list_members()] == ["lead", "coder-1", "coder-2", "reviewer-1"]
