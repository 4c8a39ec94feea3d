"""A team that is left running: real workers, a budget, a question, a restart, steering and a webhook."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.connections.mock_http_server import MockHttpServer
from tests.errors import assert_names
from tests.harness import Server
from tests.notifications.support import Webhook
from tests.swarm.approvals.support import wait_for_pending_request
from tests.worker import unattended_acp_agent
from tests.worker.support import get_task, list_costs, run_worker, wait_for_finished_task

pytestmark = pytest.mark.slow

HARNESS_ARGUMENTS = ("--harness", "acp", "--", sys.executable, "-c", Path(unattended_acp_agent.__file__).read_text())


@pytest.fixture(scope="module")
def server(module_server):
    return module_server


@pytest.mark.fault_injection
def test_agents_are_stopped_answered_and_steered_and_the_webhook_receives_each_event(tmp_path):
    with ExitStack() as stack:
        receiver = stack.enter_context(MockHttpServer())
        server = stack.enter_context(Server(tmp_path / "data", notification_interval_seconds=1))
        operator = server.operator
        looping, asking, steered = (
            stack.enter_context(run_worker(server, server.add_agent(), tmp_path / name, *HARNESS_ARGUMENTS))
            for name in ("looping", "asking", "steered")
        )
        default_webhook = Webhook(operator, receiver)
        other_webhook = Webhook(operator, receiver, events=["task.steered", "approval.resolved", "task.completed"])
        operator.request_json("PUT", f"/api/budgets/agent/{looping.agent.id}", {"dailyBudgetUsd": 1})
        looping_id, asking_id = looping.send_task("Loop forever"), asking.send_task("Ask for the region, then deploy")

        stopped_task = wait_for_finished_task(server, looping_id)
        assert stopped_task["status"] == "failed"
        assert_names(stopped_task["failureReason"], "dailyBudgetUsd")
        looping.wait_until_idle()
        refused_id = looping.send_task("Loop forever")
        assert default_webhook.wait_for_notifications(refused_id)[0]["event"] == "post.task.budgetRefused"

        request_id = wait_for_pending_request(server, sourceTaskId=asking_id)["id"]
        follow_up_id = wait_for_finished_task(server, asking_id)["supersededBy"]
        asking.wait_until_idle()

        server.stop(signal.SIGKILL)
        server.start()

        assert get_task(server, follow_up_id)["status"] == "backlog"
        assert server.run_command("approval", "answer", request_id, "region=frankfurt").returncode == 0
        assert wait_for_finished_task(server, follow_up_id)["output"] == "Deployed to frankfurt"
        assert asking.wait_for_file("turns").split() == [asking_id, follow_up_id]  # The wait cost no turn.

        steered_id = steered.send_task("Refactor the parser")
        steered.wait_for_file("turns")
        operator.request_json("POST", f"/api/tasks/{steered_id}/steer", {"message": "Keep the API", "mode": "steer"})
        assert wait_for_finished_task(server, steered_id)["output"] == "Followed: Keep the API"

        for webhook, subject_id, expected_events in (
            (default_webhook, looping_id, ["post.task.failed"]),
            (default_webhook, request_id, ["post.approval.requested"]),
            (other_webhook, request_id, ["post.approval.resolved"]),
            (other_webhook, follow_up_id, ["post.task.completed"]),
            (other_webhook, steered_id, ["post.task.steered", "post.task.completed"]),
        ):
            notifications = webhook.wait_for_notifications(subject_id, len(expected_events))
            assert [notification["event"] for notification in notifications] == expected_events
            assert all(notification["url"].endswith(f"/{subject_id}") for notification in notifications)
        assert asking_id not in [notification["id"] for notification in other_webhook.list_notifications()]
        assert get_task(server, refused_id)["status"] == "pending"


def test_agent_that_defers_its_task_ends_its_turn_and_frees_the_worker(server, tmp_path):
    with run_worker(server, server.add_agent(), tmp_path / "worker", *HARNESS_ARGUMENTS) as worker:
        task = worker.run_task("Defer for an hour")
        assert [cost["totalCostUsd"] for cost in list_costs(server, task["id"])] == [0.5]
        assert get_task(server, task["supersededBy"])["status"] == "backlog"
