"""Limits and steering with real workers. `real_agents_control.py` has the same for real coding agents."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.errors import assert_names
from tests.harness import Server, wait_until
from tests.swarm.budgets.support import set_budget
from tests.worker import looping_acp_agent
from tests.worker.support import get_task, have_exited, list_costs, run_worker, wait_for_finished_task

pytestmark = pytest.mark.slow

ACP_ARGUMENTS = ("--harness", "acp", "--", sys.executable, "-c", Path(looping_acp_agent.__file__).read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A dedicated server, because a worker claims any pool task."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


def wait_for_prompt(worker_process, index):
    def read_prompts():
        return worker_process.wait_for_file("prompts").split("\n")[index:-1]

    return json.loads(wait_until(read_prompts)[0])


def steer_task(server, task_id, message, **fields):
    return server.operator.request_json("POST", f"/api/tasks/{task_id}/steer", {"message": message, **fields})


def test_looping_agent_is_stopped_by_its_budget_and_the_next_task_waits_for_a_larger_one(server, worker, tmp_path):
    set_budget(worker, 0.5)
    with run_worker(server, worker, tmp_path / "work", *ACP_ARGUMENTS) as worker_process:
        task = worker_process.run_task("Loop")
        assert (task["status"], task["exceededLimit"]) == ("failed", "dailyBudgetUsd")
        (cost,) = list_costs(server, task["id"])
        assert (cost["totalCostUsd"] > 0.5, "isRunning" in cost) == (True, False)

        task_id = worker_process.send_task("Loop", maxCostUsd=0.1)
        wait_until(lambda: "dailyBudgetUsd" in worker_process.log.read_text())
        assert get_task(server, task_id)["status"] == "pending"
        set_budget(worker, 1000)
        assert_names(wait_for_finished_task(server, task_id)["failureReason"], "maxCostUsd", "$0.10")


@pytest.mark.fault_injection
def test_steering_message_is_delivered_after_a_crash_of_the_server_and_again_after_one_of_the_worker(
    server, worker, tmp_path
):
    with run_worker(server, worker, tmp_path / "work", *ACP_ARGUMENTS) as worker_process:
        task_id = worker_process.send_task("Loop slowly")
        wait_for_prompt(worker_process, 0)
        worker_process.process.send_signal(signal.SIGSTOP)
        response = steer_task(server, task_id, "Go on slowly")
        server.stop(signal.SIGKILL)
        server.start()
        worker_process.process.send_signal(signal.SIGCONT)
        marker = f"[steering {response['steeringMessageId']}]"
        assert_names(wait_for_prompt(worker_process, 1), marker, "Go on slowly")
        worker_process.stop(signal.SIGKILL)
    with run_worker(server, worker, tmp_path / "work", *ACP_ARGUMENTS) as worker_process:
        assert_names(wait_for_prompt(worker_process, 2), "Loop slowly", marker, "Go on slowly")
        server.operator.request_json("POST", f"/api/tasks/{get_task(server, task_id)['supersededBy']}/cancel")


def test_command_is_killed_at_its_timeout_and_gets_a_message_as_a_follow_up(server, worker, tmp_path):
    with run_worker(server, worker, tmp_path / "work") as worker_process:
        task_id, processes = worker_process.start_long_running_task(timeoutSeconds=3)
        result = server.run_command("task", "steer", task_id, 'run: echo steered > "$TASK_OUTPUT_FILE"', "--json")
        follow_up_id = json.loads(result.stdout)["promotedTaskId"]

        assert wait_for_finished_task(server, task_id)["exceededLimit"] == "timeoutSeconds"
        wait_until(lambda: have_exited(processes), timeout_seconds=20)  # Below the grace period of a finished task.
        assert wait_for_finished_task(server, follow_up_id)["output"] == "steered"
        assert list_costs(server, task_id)[0]["totalCostUsd"] is None
