"""Steering and cost limits with one real coding agent. `test_real_agents.py` runs this file in a network namespace."""

import re
import time
from types import SimpleNamespace

import pytest

from tests.errors import assert_names
from tests.worker import real_agents
from tests.worker.mock_model import ToolCall
from tests.worker.real_agents import AGENT, build_finish_call, build_shell_call, skip_unless_agent
from tests.worker.support import list_child_tasks, list_costs, wait_for_finished_task

model, worker_process = real_agents.model, real_agents.worker_process

MODEL_LATENCY_SECONDS = 0.6


def set_reply_function(model, build_reply):
    """Unlike a generator, `build_reply` tolerates a request that the agent abandons and sends again."""
    model.set_script(SimpleNamespace(send=lambda _: build_reply(model.requests[-1])))


@pytest.mark.parametrize(("mode", "command"), [("queue", "sleep 1"), ("steer", "sleep 60")])
def test_steering_message_reaches_the_running_agent(server, model, worker_process, mode, command):
    def build_reply(request):
        if not (marker := re.search(r"\[steering ([\w-]{36})\][^\"]*Use the other file", request)):
            time.sleep(MODEL_LATENCY_SECONDS)
            return build_shell_call(f"echo 1 > {mode}-started; {command}; echo 1 > {mode}-ended")
        if "Switching files" not in request:
            return ToolCall("accept-steer", {"steeringMessageId": marker[1], "note": "Switching files"})
        return "Finished." if "Steered result" in request else build_finish_call(worker_process, "Steered result")

    set_reply_function(model, build_reply)
    task_id = worker_process.send_task("Edit the first file")
    worker_process.wait_for_file(f"{mode}-started")
    body = {"message": "Use the other file", "mode": mode, "onUnsupported": "fail"}
    server.operator.request_json("POST", f"/api/tasks/{task_id}/steer", body)
    task = wait_for_finished_task(server, task_id)
    worker_process.wait_until_idle()

    assert task.get("output") == "Steered result", task
    assert "Edit the first file" in model.requests[-1]
    assert (worker_process.directory / f"{mode}-ended").exists() == (mode == "queue")
    (message,) = server.operator.request_json("GET", f"/api/tasks/{task_id}/steering-messages")["messages"]
    assert (message["status"], message["handledNote"]) == ("handled", "Switching files")
    assert not [child for child in list_child_tasks(server, task_id) if child["taskType"] == "steering"]


def test_looping_agent_is_stopped_by_max_cost_usd(server, model, worker_process):
    def build_reply(request):
        time.sleep(0.05)
        return build_shell_call(f"echo {len(model.requests)}")

    server.operator.request_json("PUT", "/api/model-prices/scripted", {"inputUsd": 2, "outputUsd": 10})
    set_reply_function(model, build_reply)
    task = worker_process.run_task("Anything", maxCostUsd=0.02)
    server.operator.request_json("DELETE", "/api/model-prices/scripted")

    assert (task["status"], task.get("exceededLimit")) == ("failed", "maxCostUsd"), task
    assert_names(task["failureReason"], "maxCostUsd", "$0.02")
    (cost,) = list_costs(server, task["id"])
    assert cost["totalCostUsd"] > 0.02
    assert cost.get("isEstimated", False) == (AGENT in ("codex", "codex-acp"))
    assert "isRunning" not in cost


@skip_unless_agent("claude")
def test_looping_background_subagent_is_stopped_by_max_cost_usd(model, worker_process):
    def build_reply(request):
        if "The main task" not in request:
            time.sleep(0.3)
            return build_shell_call(f"echo {len(model.requests)}")
        arguments = {"description": "Loop", "prompt": "Keep going", "run_in_background": True}
        return "Waiting." if "Keep going" in request else ToolCall("Agent", arguments)

    set_reply_function(model, build_reply)
    task = worker_process.run_task("The main task", maxCostUsd=0.05, timeoutSeconds=30)
    assert task.get("exceededLimit") == "maxCostUsd", task
