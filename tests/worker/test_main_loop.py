"""Recovery from a stopped or killed worker, and from a server restart."""

import signal

import pytest

from tests.errors import assert_names
from tests.harness import Server, wait_until
from tests.worker.support import (
    SHELL_HARNESS,
    get_task,
    have_exited,
    list_child_tasks,
    read_transcript,
    run_worker,
    wait_for_finished_task,
)

pytestmark = pytest.mark.fault_injection

FAST_HEARTBEAT = ("--harness", "command", "--heartbeat-seconds", "0.05", "--")
COMPLETING_HARNESS = ("sh", "-c", 'cat > prompt; echo "$AGENT_ID" > "$TASK_OUTPUT_FILE"')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that sweeps only on request, and treats 0.3 s of inactivity as a stall."""
    stall_limits = {"stall_no_session_minutes": 0.005, "stall_stale_session_minutes": 0.005}
    with Server(tmp_path_factory.mktemp("data"), heartbeat_interval_seconds=3600, **stall_limits) as server:
        yield server


def wait_for_successor_id(server, task_id):
    return wait_until(lambda: get_task(server, task_id).get("supersededBy"))


def test_task_of_a_killed_worker_resumes_once_on_another_worker(server, worker, other, tmp_path):
    with (
        run_worker(server, worker, tmp_path / "a", *FAST_HEARTBEAT, *SHELL_HARNESS) as first,
        run_worker(server, other, tmp_path / "b", *FAST_HEARTBEAT, *COMPLETING_HARNESS) as second,
    ):
        task_id, processes = first.start_long_running_task()
        worker.call_tool("store-progress", taskId=task_id, progress="Half of it is done.")
        (session,) = server.operator.request_json("GET", "/api/active-sessions")["sessions"]
        wait_until(lambda: server.operator.request_json("GET", "/api/active-sessions")["sessions"] != [session])

        first.stop(signal.SIGKILL)

        wait_until(lambda: have_exited(processes))
        wait_until(
            lambda: (
                server.operator.request_json("POST", "/api/heartbeat/sweep")
                and get_task(server, task_id).get("finishedAt")
            )
        )
        # The resume task stays pinned to its agent until a sweep marks that agent offline.
        while get_task(server, wait_for_successor_id(server, task_id)).get("agentId") == worker.id:
            server.operator.request_json("POST", "/api/heartbeat/sweep")
        resumed = wait_for_finished_task(server, wait_for_successor_id(server, task_id))
        server.operator.request_json("POST", "/api/heartbeat/sweep")
        assert (resumed["status"], resumed["output"]) == ("completed", other.id)
        assert [task["id"] for task in list_child_tasks(server, task_id)] == [resumed["id"]]
        assert "Half of it is done." in second.wait_for_file("prompt")


def test_restarted_worker_resumes_its_task_without_a_sweep(server, worker, tmp_path):
    with run_worker(server, worker, tmp_path / "a") as first:
        task_id, _ = first.start_long_running_task()
        first.stop(signal.SIGKILL)
    with run_worker(server, worker, tmp_path / "a", *FAST_HEARTBEAT, *COMPLETING_HARNESS):
        assert wait_for_finished_task(server, wait_for_successor_id(server, task_id))["output"] == worker.id


def test_sigterm_supersedes_the_task(server, worker, tmp_path):
    with run_worker(server, worker, tmp_path / "a") as worker_process:
        task_id, processes = worker_process.start_long_running_task()
        assert worker_process.stop() == 0

    assert have_exited(processes)
    resume = get_task(server, get_task(server, task_id)["supersededBy"])
    server.operator.request_json("POST", f"/api/tasks/{resume['id']}/cancel")
    assert (resume["status"], "reason:graceful_shutdown" in resume["tags"]) == ("unassigned", True)
    assert worker.request_json("GET", "/api/me")["status"] == "offline"


def test_harness_stops_when_its_task_is_superseded_or_its_token_is_revoked(server, worker, tmp_path):
    with run_worker(server, worker, tmp_path / "a", *FAST_HEARTBEAT, *SHELL_HARNESS) as worker_process:
        task_id, processes = worker_process.start_long_running_task()
        (worker_process.directory / "harness").unlink()
        server.operator.request_json("POST", f"/api/tasks/{task_id}/supersede", {"reason": "manual_supersede"})
        worker_process.wait_for_file("harness")
        assert have_exited(processes)

        server.operator.request_json("DELETE", f"/api/agents/{worker.id}/token")

        assert worker_process.process.wait(30) == 1
        assert "revoked" in worker_process.log.read_text()
        assert "Traceback" not in worker_process.log.read_text()
    server.operator.request_json("POST", f"/api/tasks/{wait_for_successor_id(server, task_id)}/cancel")


def test_worker_survives_a_server_restart(server, worker, other, tmp_path):
    wait_command = "echo yes > begun; until [ -e go ]; do sleep 0.02; done; echo while-away"
    with run_worker(server, worker, tmp_path / "a") as succeeding, run_worker(server, other, tmp_path / "b") as failing:
        completed_id = succeeding.send_task(f'run: {wait_command}; echo kept > "$TASK_OUTPUT_FILE"')
        interrupted_id = failing.send_task(
            f'run: if [ -e go ]; then echo again > "$TASK_OUTPUT_FILE"; else {wait_command}; exit 1; fi'
        )
        for item in (succeeding, failing):
            item.wait_for_file("begun")

        server.stop(signal.SIGKILL)
        for item in (succeeding, failing):
            (item.directory / "go").touch()
            wait_until(lambda item=item: "Waiting for the server" in item.log.read_text())
        server.start()

        assert wait_for_finished_task(server, completed_id)["output"] == "kept"
        assert wait_until(lambda: read_transcript(server, completed_id)) == ["while-away"]
        assert wait_for_finished_task(server, wait_for_successor_id(server, interrupted_id))["output"] == "again"


def test_worker_backs_off_after_three_harness_failures(server, worker, tmp_path):
    with run_worker(server, worker, tmp_path / "a", *FAST_HEARTBEAT, "false") as worker_process:
        tasks = [worker_process.send_task("Anything") for _ in range(4)]
        wait_until(lambda: "paused for 5 s" in worker_process.log.read_text())
    assert [get_task(server, item)["status"] for item in tasks] == ["failed", "failed", "failed", "pending"]


def test_operator_key_registers_an_agent_and_is_not_in_its_environment(server, tmp_path):
    arguments = ("--lead", "--name", "chief", "--capability", "plans", *FAST_HEARTBEAT, "sh", "-c", "env > env")
    with run_worker(server, server.operator, tmp_path / "a", *arguments) as worker_process:
        wait_until(lambda: "waiting for tasks" in worker_process.log.read_text())
        second_start = server.run_command("worker", "--folder", worker_process.directory, *arguments)
        server.operator.request_json("POST", "/api/tasks", {"task": "Plan"})
        env = worker_process.wait_for_file("env")

    assert (second_start.returncode, str(worker_process.directory) in second_start.stderr) == (1, True)
    assert "AGENT_ID=chief\n" in env
    assert server.operator.token not in env
    (chief,) = [
        agent for agent in server.operator.request_json("GET", "/api/agents")["agents"] if agent["id"] == "chief"
    ]
    assert (chief["isLead"], chief["capabilities"]) == (True, ["plans"])


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (("--harness", "acp"), ["acp", "`--`"]),
        (("--harness", "command", "--model-tier", "huge=a-model", "--", "true"), ["--model-tier"]),
        (("--harness", "command", "--", "./absent"), ["./absent"]),
        (("--harness", "command", "--lead", "--", "true"), ["--lead"]),
    ],
)
def test_startup_error_names_the_invalid_option(server, worker, tmp_path, arguments, names):
    completed = server.run_command("worker", "--token", worker.token, "--folder", tmp_path, *arguments)
    assert completed.returncode == 1
    assert "Traceback" not in completed.stderr
    assert_names(completed.stderr, *names)
