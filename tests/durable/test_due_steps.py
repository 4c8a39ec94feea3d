"""A run can end after the event that a step awaits, and before an attempt has recorded that step's result."""

from contextlib import contextmanager

import pytest

from swarmlet.core import clock
from tests.conftest import BOTH_DATABASES, create_database
from tests.durable.graphs import (
    WorkflowRun,
    build_node,
    build_task_node,
    build_wait_node,
    create_workflow,
    run_nodes,
)
from tests.durable.support import DurableRun, get_counter
from tests.errors import assert_names
from tests.harness import Server, create_unique_name, wait_until

THROW_IF_CONFIGURED = 'if (ctx.swarm.config.get("SHOULD_FAIL")) throw "late";'
START_STEPS = """
  await ctx.swarm.kv_incr({ key: "runs" });
  const steps = Promise.all([
    ctx.step.agentTask("completed"),
    ctx.step.humanInTheLoop("answered", { question: "Ship it?" }),
    ctx.step.agentTask("failed"),
    ctx.step.agentTask("open"),
  ]);
"""


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory), durable_concurrency=1) as server:
        yield server


@contextmanager
def occupy_queue(agent):
    """Hold the server's only slot, so that no other run has an attempt."""
    key = create_unique_name("started")
    body = "await ctx.swarm.kv_incr({ key: args }); while (true) await new Promise((go) => setTimeout(go, 200));"
    run = DurableRun(agent, body, key)
    wait_until(lambda: get_counter(agent, key))
    yield
    agent.call_tool("cancel-script-run", id=run.id)


def fail_next_replay(agent):
    """Make `THROW_IF_CONFIGURED` throw. It is synchronous, so the replay fails before it receives a result."""
    config = {"scope": "agent", "scopeId": agent.id, "key": "SHOULD_FAIL", "value": "true"}
    agent.server.operator.request_json("PUT", "/api/config", config)


def test_resume_keeps_the_tasks_and_answers_that_finished_before_the_run_failed(worker, operator):
    run = DurableRun(worker, f"{THROW_IF_CONFIGURED} {START_STEPS} await steps;")
    run.wait_for_step("open")
    with occupy_queue(worker):
        fail_next_replay(worker)
        run.finish_task("completed", "first output")
        failed_task_id = run.finish_task("failed", status="failed", failureReason="offline")
        operator.request_json("POST", f"{run.path}/answer", {"answer": "yes"})
    assert_names(run.wait_for_error(), "late")
    statuses = {label: step["status"] for label, step in run.get_steps().items()}
    assert statuses == {"completed": "completed", "answered": "completed", "failed": "cancelled", "open": "cancelled"}

    run.resume(START_STEPS + "return await steps;")
    assert run.finish_task("failed", "second output") != failed_task_id
    run.finish_task("open", "third output")
    assert run.wait_for_output() == ["first output", "yes", "second output", "third output"]


def test_kept_result_has_the_time_at_which_it_became_due(worker):
    """A resume orders the result and the script's timers by that time."""
    step = 'await ctx.step.agentTask("task");'
    run = DurableRun(worker, THROW_IF_CONFIGURED + step)
    run.wait_for_step("task")
    with occupy_queue(worker):
        fail_next_replay(worker)
        started_ms = clock.now_ms()
        run.finish_task("task")
        finished_ms = clock.now_ms()
        wait_until(lambda: clock.now_ms() > finished_ms)
    run.wait_for_error()
    assert started_ms <= run.resume(f"{step} return Date.now();").wait_for_output() <= finished_ms


def test_retry_keeps_the_tasks_and_events_that_finished_before_a_child_was_cancelled(worker):
    nodes = build_task_node("start", next=["task", "event"]), build_task_node("task")
    workflow = create_workflow(worker, *nodes, build_wait_node("event", "deployed"))
    parent = run_nodes(worker, build_node("call", "sub-workflow", {"workflowId": workflow["name"]}))
    [listed] = wait_until(lambda: worker.call_tool("list-workflow-runs", workflowId=workflow["id"])["runs"])
    child = WorkflowRun(worker, listed["id"])
    child.finish_task("start")
    child.wait_for_step("task")
    child.wait_for_step("event")
    with occupy_queue(worker):
        task_id = child.finish_task("task", "done")
        child.send_event("deployed", version=7)
        worker.call_tool("cancel-workflow-run", id=child.id)
    assert_names(parent.wait_for_error(), "cancelled")

    outputs = parent.retry().wait_for_output()["call"]["outputs"]
    assert (outputs["task"], outputs["event"]["payload"]) == ({"taskId": task_id, "taskOutput": "done"}, {"version": 7})
