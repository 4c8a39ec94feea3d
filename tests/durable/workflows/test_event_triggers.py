"""Event triggers, `notify` and `cooldown.from`."""

import time

import pytest

from swarmlet.core.events import MAX_CAUSES
from swarmlet.core.identity import TRIGGER_CAUSE_PREFIX, Caller, Role
from tests.durable.graphs import (
    WorkflowRun,
    assert_definition_error,
    build_node,
    build_task_node,
    create_workflow,
    run_nodes,
    trigger_workflow,
)
from tests.errors import assert_error, assert_names
from tests.harness import create_unique_name, wait_until

END = build_node("end", "wait", {"mode": "time", "durationMs": 0})


@pytest.fixture
def create_triggered_workflow(operator):
    """Deletes its workflows afterwards, because other tests share the server's events."""
    workflows = []

    def create_with_trigger(owner, node, event_name, match, **fields):
        triggers = [{"type": "event", "eventName": event_name, "match": match}]
        workflows.append(create_workflow(owner, node, triggers=triggers, **fields))
        return workflows[-1]

    yield create_with_trigger
    for workflow in workflows:
        operator.call_tool("delete-workflow", id=workflow["id"])


def list_runs(owner, workflow):
    return owner.call_tool("list-workflow-runs", workflowId=workflow["id"])["runs"][::-1]


def wait_for_runs(owner, workflow, count):
    return wait_until(lambda: len(runs := list_runs(owner, workflow)) >= count and runs)


def test_matching_event_starts_a_run_with_its_body(worker, create_triggered_workflow):
    tag, schema = create_unique_name("tag"), {"properties": {"task": {"required": ["title"]}}}
    match = {"label": tag.upper(), "where": {"task.priority": 70}}
    workflow = create_triggered_workflow(worker, END, "task.created", match, triggerSchema=schema)
    for index, fields in enumerate([{"tags": ["other"]}, {"priority": 1}, {}, {"title": "Matches"}]):
        worker.call_tool("send-task", **{"task": f"Task {index}", "tags": [tag], "priority": 70} | fields)
    skipped, started = wait_for_runs(worker, workflow, 2)
    assert skipped["status"] == "skipped"
    assert_names(skipped["error"], "triggerSchema", "title")
    assert (started["trigger"]["eventName"], started["triggerData"]["task"]["title"]) == ("task.created", "Matches")


def test_workflow_that_triggers_itself_stops_at_the_loop_limit(lead, create_triggered_workflow):
    workflow = create_triggered_workflow(lead, END, "run.finished", {"where": {"agentId": lead.id}})
    trigger_workflow(lead, workflow)
    WorkflowRun(lead, wait_for_runs(lead, workflow, 1 + MAX_CAUSES)[-1]["id"]).wait_for_output()
    # Triggers start in order, so this run precedes the next one's only if the chain has stopped.
    marker_run = run_nodes(lead, END)
    run = wait_for_runs(lead, workflow, 2 + MAX_CAUSES)[1 + MAX_CAUSES]
    assert run["triggerData"]["runId"] == marker_run.id


def test_trigger_requires_a_known_event_that_the_owner_may_read(worker, lead):
    workflow = create_workflow(worker, END)
    for fields, code, *names in [
        ({"eventName": "slack.message"}, "forbidden", "slack.message"),
        ({"eventName": "task.creatd"}, "unknown_event", "task.created"),
        ({"eventName": "app.row.created"}, "invalid_arguments", "match.appId"),
        ({"eventName": "task.created", "match": {"where": {"priority": 1}}}, "invalid_arguments", "priority"),
    ]:
        error = lead.call_tool_expecting_error(
            "update-workflow", id=workflow["id"], triggers=[{"type": "event"} | fields]
        )
        assert_error(error, code, *names)


def test_extensions_triggered_workflow_is_not_exempt_from_tool_hooks():
    assert not Caller("ext:a", Role.LEAD, causes=(f"{TRIGGER_CAUSE_PREFIX}b on post.task.created",)).is_extension_hook


def test_notify_emits_an_event_with_the_message(worker, lead, create_triggered_workflow):
    target = create_unique_name("team")
    listener = create_triggered_workflow(lead, END, "workflow.notified", {"where": {"target": target}})
    node = build_node("tell", "notify", {"channel": "swarm", "target": target, "template": "Found {{trigger.n}}."})
    assert run_nodes(worker, node, data={"n": 2}).wait_for_output() == {"tell": {"sent": True, "message": "Found 2."}}
    assert wait_for_runs(lead, listener, 1)[0]["triggerData"]["message"] == "Found 2."
    assert_definition_error(worker, node | {"config": node["config"] | {"channel": "slack"}}, "Slack")
    assert_definition_error(lead, node | {"config": node["config"] | {"channel": "email"}}, "email")


def test_cooldown_from_start_ignores_the_time_of_completion(worker):
    cooldowns = [{"seconds": 2, "from": "start"}, {"seconds": 2}]
    workflows = [create_workflow(worker, build_task_node("a"), cooldown=cooldown) for cooldown in cooldowns]
    assert [workflow["cooldown"] for workflow in workflows] == cooldowns
    runs = [trigger_workflow(worker, workflow) for workflow in workflows]
    time.sleep(2)
    skipped_flags = []
    for workflow, run in zip(workflows, runs, strict=True):
        run.finish_task("a")
        run.wait_for_output()
        skipped_flags.append(worker.call_tool("trigger-workflow", id=workflow["id"])["skipped"])
    assert skipped_flags == [False, True]
