"""A worker runs the merge queue's `prChecks`."""

import signal

import psutil
import pytest

from tests.harness import Server, wait_until
from tests.swarm.changes.support import Remote, run_git
from tests.worker.git.support import approve_change, get_diff, run_commands, run_git_worker
from tests.worker.support import have_exited

pytestmark = pytest.mark.slow


def test_checks_run_on_the_rebased_commit_and_share_a_home_directory(server, coder, remote):
    checks = ["test -e mine && test -e theirs && touch ~/state", 'test -e ~/state && test -z "$(git status -s)"']
    remote.set_guidelines(allowMerge=True, prChecks=checks)
    task = run_commands(coder, remote, "echo a > mine; echo a > ignored.log")
    remote.push_files({"theirs": "b"})

    assert approve_change(server, task["id"])["mergeStatus"] == "merged"
    assert remote.read_file("mine") == "a"
    wait_until(lambda: not (coder.repos_directory / "checks").exists())


def test_check_has_no_credential_and_is_confined(server, coder, remote, tmp_path):
    task = run_commands(coder, remote, "echo a > file")
    (canary := tmp_path / "canary").write_text("canary text")
    cache_file = coder.repos_directory / "cache" / f"{remote.id}.git/objects/canary"
    attempts = [
        "env | cut -d= -f1",
        f"cat {canary}",
        f"ls '{coder.directory}' && echo listed",
        f"touch '{cache_file}'",
        f"touch '{coder.signals}/canary' && echo written",
        f"git push {remote.path} HEAD:refs/heads/pushed",
    ]
    remote.set_guidelines(allowMerge=True, prChecks=["true", "; ".join([*attempts, "exit 7"]), "echo third"])

    diff = approve_change(server, task["id"])

    lines = diff["output"].split("\n")
    assert (diff["mergeStatus"], "CI" in lines, "7" in lines[-1]) == ("checks_failed", True, True)
    forbidden_lines = {"GH_TOKEN", "SSH_AUTH_SOCK", "MODEL_KEY", "AGENT_SWARM_API_KEY", "listed", "written", "third"}
    assert (forbidden_lines & set(lines), "canary text" in diff["output"]) == (set(), False)
    assert (cache_file.exists(), run_git(remote.path, "branch", "--format=%(refname:short)")) == (False, "main")


@pytest.mark.fault_injection
def test_interrupted_check_runs_again_and_a_check_that_times_out_fails(tmp_path):
    def find_pid_file():
        return next((file for file in tmp_path.glob("work-repos/checks/*/home/pid") if file.read_text()), None)

    with (
        Server(tmp_path / "data", check_timeout_seconds=3) as server,
        Remote(server, tmp_path, prChecks=["echo $$ > ~/pid; exec sleep 60"]) as remote,
    ):
        agent = server.add_agent()
        task_id = remote.make_change(agent, {"file": "a"}).task_id
        server.operator.request_json("POST", f"/api/tasks/{task_id}/review", {"decision": "approve"})
        for signal_number in (signal.SIGKILL, signal.SIGTERM):
            with run_git_worker(server, agent, tmp_path / "work") as worker:
                process = psutil.Process(int((pid_file := wait_until(find_pid_file)).read_text()))
                pid_file.unlink()
                worker.stop(signal_number)
            wait_until(lambda process=process: have_exited([process]))
            assert get_diff(server, task_id)["mergeStatus"] == "queued"

        with run_git_worker(server, agent, tmp_path / "work"):
            diff = wait_until(lambda: (diff := get_diff(server, task_id))["mergeStatus"] == "checks_failed" and diff)
        assert "3" in diff["output"].split("\n")[-1]
