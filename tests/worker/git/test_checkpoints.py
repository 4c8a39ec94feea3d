"""A task's work reaches the server however the task ends, and whatever state its repository is in."""

import os
import signal
import time

import pytest

from tests.connections.mock_http_server import MockHttpServer
from tests.errors import assert_names
from tests.harness import wait_until
from tests.notifications.support import CHANNELS_PATH, Webhook
from tests.swarm.budgets.support import record_cost
from tests.swarm.changes.support import run_git
from tests.worker.git.support import (
    continue_task,
    get_diff,
    list_changed_paths,
    run_commands,
    run_git_worker,
    start_paused_task,
    wait_for_successor_id,
)
from tests.worker.support import wait_for_finished_task

pytestmark = pytest.mark.slow

WRITE_OR_READ = "if [ -e file ]; then cat file; else echo draft > file; pause_task; fi"
COMMIT_FILE = "echo a > committed; git add committed; git commit -qm Add"
COMMIT_CONFLICT = (
    "branch=$(git branch --show-current); git checkout -q main; echo theirs > README.md; git commit -qam Theirs; "
    "git checkout -q $branch; echo ours > README.md; git commit -qam Ours"
)


def test_cancelled_task_keeps_its_files_and_the_next_task_does_not_get_them(server, coder, remote):
    task_id = start_paused_task(coder, remote, "trap 'echo a > on-stop; exit' TERM; echo a > file; pause_task")
    server.operator.request_json("POST", f"/api/tasks/{task_id}/cancel")

    assert list_changed_paths(server, task_id) == ["file", "on-stop"]
    assert list_changed_paths(server, run_commands(coder, remote, "echo a > next")["id"]) == ["next"]


@pytest.mark.parametrize(("commands", "fields"), [("exit 1", {}), ("sleep 60", {"timeoutSeconds": 2})])
def test_failed_or_timed_out_task_keeps_its_files(server, coder, remote, commands, fields):
    task = coder.run_task(f"run: echo a > file; {commands}", vcsRepo=remote.name, **fields)
    assert (task["status"], list_changed_paths(server, task["id"])) == ("failed", ["file"])


def test_paused_task_continues_from_its_files(server, coder, remote):
    task_id = start_paused_task(coder, remote, WRITE_OR_READ)
    server.operator.request_json("POST", f"/api/tasks/{task_id}/pause")
    coder.wait_until_idle()
    server.operator.request_json("POST", f"/api/tasks/{task_id}/resume")
    assert wait_for_finished_task(server, task_id)["output"] == "draft"
    coder.wait_until_idle()


@pytest.mark.fault_injection
def test_task_of_a_stopped_worker_continues_on_another_worker(server, coder, remote, worker, tmp_path):
    with run_git_worker(server, worker, tmp_path / "first") as first:
        task_id = start_paused_task(first, remote, WRITE_OR_READ)
        assert first.stop() == 0
    resumed = wait_for_finished_task(server, wait_for_successor_id(server, task_id))
    assert (resumed["agentId"], resumed["output"]) == (coder.agent.id, "draft")
    assert get_diff(server, resumed["id"])["branch"] == f"swarmlet/{task_id}"
    coder.wait_until_idle()


@pytest.mark.fault_injection
def test_killed_worker_uploads_its_worktree_when_it_restarts(server, remote, worker, tmp_path):
    with run_git_worker(server, worker, tmp_path / "work") as first:
        task_id = start_paused_task(first, remote, WRITE_OR_READ)
        first.stop(signal.SIGKILL)
    assert list_changed_paths(server, task_id) == []
    expired, recent = (first.repos_directory / "retained" / name for name in ("expired", "recent"))
    for directory, age_days in ((expired, 31), (recent, 29)):
        directory.mkdir(parents=True)
        os.utime(directory, (0, time.time() - age_days * 86_400))

    with run_git_worker(server, worker, tmp_path / "work") as second:
        assert wait_for_finished_task(server, wait_for_successor_id(server, task_id))["output"] == "draft"
        second.wait_until_idle()
    assert list((first.repos_directory / "tasks").iterdir()) == []
    assert (expired.exists(), recent.exists()) == (False, True)


def test_periodic_checkpoint_does_not_modify_the_worktree(server, remote, worker, tmp_path):
    commands = "echo a > staged; git add staged; echo b > untracked; pause_task; git status -s; git log --format=%s"
    with run_git_worker(server, worker, tmp_path / "work", "--heartbeat-seconds", "0.1") as coder:
        task_id = start_paused_task(coder, remote, commands)
        wait_until(lambda: list_changed_paths(server, task_id) == ["staged", "untracked"])
        periodic_head = get_diff(server, task_id)["headCommit"]
        continue_task(coder, task_id)

        assert wait_for_finished_task(server, task_id)["output"] == "A  staged\n?? untracked\nStart"
    assert get_diff(server, task_id)["headCommit"] == periodic_head


@pytest.mark.parametrize(
    ("commands", "expected_paths"),
    [
        ("echo broken > .git/index", ["file"]),
        ("git update-index --split-index", ["file"]),
        (
            f"git init -q library; (cd library; {COMMIT_FILE}); git config -f .gitmodules submodule.a.path library",
            [".gitmodules", "file", "library"],
        ),
        ("git config core.bare true; git config commit.gpgSign true; touch .git/index.lock", ["file"]),
        ("git sparse-checkout set --no-cone /README.md /.gitignore", ["file"]),
        (f"git checkout -qb another; {COMMIT_FILE}", ["committed", "file"]),
        (f"{COMMIT_FILE}; rm -rf .git", ["committed", "file"]),
        (
            "rm -rf .git; git init -q; git -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m A",
            ["file"],
        ),
    ],
)
def test_files_are_stored_whatever_the_state_of_the_git_directory(server, coder, remote, commands, expected_paths):
    task = run_commands(coder, remote, f"{commands}; echo a > file")
    assert list_changed_paths(server, task["id"]) == expected_paths


def test_resolved_and_uncommitted_merge_keeps_both_parents(coder, remote):
    commands = f"{COMMIT_CONFLICT}; git merge main || echo both > README.md"
    parent = run_commands(coder, remote, commands)
    child = run_commands(coder, remote, "cat README.md; git log -1 --format=%s HEAD^2", parentTaskId=parent["id"])
    assert child["output"] == "both\nTheirs"


@pytest.mark.parametrize(
    ("commands", "expected_paths", "cause"),
    [
        (f"{COMMIT_CONFLICT}; git rebase main || true", ["README.md"], "rebase"),
        (f"{COMMIT_FILE}; git checkout -q main", ["committed"], "HEAD"),
        ("echo a > file; git init -q nested", ["file"], "nested/"),
        (f"git init -q nested; cd nested; {COMMIT_FILE}", ["nested"], "nested/"),
        (f"{COMMIT_FILE}; head -c 11000000 /dev/urandom > large", ["committed"], "10,485,760"),
    ],
)
def test_incomplete_final_checkpoint_fails_the_task_and_retains_the_worktree(
    server, coder, remote, commands, expected_paths, cause
):
    coder.run_task("run: echo done")  # Three failures in a row would delay the worker.
    task = coder.run_task(f"run: {commands}", vcsRepo=remote.name)

    assert (task["status"], cause in task["failureReason"]) == ("failed", True)
    assert list_changed_paths(server, task["id"]) == expected_paths
    (worktree,) = coder.repos_directory.glob(f"retained/{task['id'][:8]}-*/worktree")
    assert str(worktree) in task["failureReason"]
    assert run_git(worktree, "show", "origin/main:src/app.py") == "print(1)"


def test_completed_task_with_an_incomplete_checkpoint_cannot_be_approved(server, coder, remote):
    task = run_commands(coder, remote, "echo a > file; git init -q nested; complete_task")
    response = server.operator.request("POST", f"/api/tasks/{task['id']}/review", {"decision": "approve"})
    assert (response.status_code, response.json()["code"]) == (409, "incomplete_change")
    assert "nested/" in get_diff(server, task["id"])["checkpointError"]


@pytest.mark.parametrize("options", [(), ("--unconfined",)])
def test_checkpoint_runs_no_hook_or_program_that_the_harness_configured(server, remote, worker, tmp_path, options):
    canary = tmp_path / "canary"
    commands = [
        f"mkdir .git/hooks; printf '#!/bin/sh\\ntouch {canary}\\n' > .git/program; chmod +x .git/program",
        "for name in pre-commit post-index-change reference-transaction; do cp .git/program .git/hooks/$name; done",
        "echo '* filter=x' > .gitattributes",
        'for key in filter.x.clean core.fsmonitor; do git config $key "$PWD/.git/program"; done',
    ]
    with run_git_worker(server, worker, tmp_path / "work", *options) as coder:
        task = run_commands(coder, remote, "; ".join(commands))
    assert (list_changed_paths(server, task["id"]), canary.exists()) == ([".gitattributes"], False)


def test_checkpoint_does_not_read_another_repository_through_links_in_the_worktree(server, coder, remote, tmp_path):
    run_git(tmp_path, "clone", "-q", remote.path, "private")
    (tmp_path / "private/canary").write_text("private text")
    run_git(tmp_path / "private", "add", "canary")
    run_git(tmp_path / "private", "commit", "-qm", "Private")
    commit = run_git(tmp_path / "private", "rev-parse", "HEAD")

    commands = f"echo {tmp_path}/private/.git/objects >> .git/objects/info/alternates; echo {commit} > .git/HEAD; "
    commands += f"ln -sf {tmp_path}/private/.git/index .git/index; ln -s {tmp_path}/private/canary link"
    parent = run_commands(coder, remote, commands)

    assert list_changed_paths(server, parent["id"]) == ["link"]
    child = run_commands(coder, remote, f"git cat-file -t {commit} || echo absent", parentTaskId=parent["id"])
    assert child["output"] == "absent"


def test_task_that_a_limit_stops_is_checkpointed_and_reaches_a_default_channel(server, coder, remote):
    with MockHttpServer() as receiver:
        webhook = Webhook(server.operator, receiver)
        task_id = start_paused_task(coder, remote, "echo draft > file; pause_task", maxCostUsd=1)
        record_cost(coder.agent, 2, taskId=task_id)
        notification = webhook.wait_for_notifications(task_id)[0]
        server.operator.request_json("DELETE", f"{CHANNELS_PATH}/{webhook.id}")

    assert notification["event"] == "post.task.failed"
    assert_names(notification["detail"], "maxCostUsd")
    assert list_changed_paths(server, task_id) == ["file"]
