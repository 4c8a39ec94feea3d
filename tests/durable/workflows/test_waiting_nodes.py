"""The nodes `wait`, `human-in-the-loop` and `sub-workflow`."""

import signal

import pytest

from tests.durable.graphs import (
    WorkflowRun,
    assert_definition_error,
    build_node,
    build_task_node,
    build_wait_node,
    create_workflow,
    run_nodes,
    trigger_workflow,
)
from tests.errors import assert_error, assert_names
from tests.harness import Server, create_unique_name, wait_until


def build_delay_node(name, **fields):
    return build_node(name, "wait", {"mode": "time", "durationMs": 1}, **fields)


def test_wait_receives_only_an_event_that_matches_its_filter(worker, other):
    wait = build_wait_node("deploy", "deployed", {"filter": {"build.id": "{{trigger.id}}"}}, next={"event": "end"})
    run = run_nodes(worker, wait, build_delay_node("end"), data={"id": 7})
    run.wait_for_step("deploy")
    path = f"/api/workflow-runs/{run.id}/events"
    assert_error(other.request("POST", path, {"name": "deployed"}).json(), "forbidden")
    assert run.send_event("deployed", build={"id": 8})["deliveredCount"] == 0
    expected_response = {"ok": True, "name": "deployed", "runId": run.id, "deliveredCount": 1}
    assert run.send_event("deployed", build={"id": 7}) == expected_response
    output = run.wait_for_output()
    assert (output["deploy"]["payload"], output["end"]["mode"]) == ({"build": {"id": 7}}, "time")
    assert_error(worker.request("POST", path, {"name": "deployed"}).json(), "wrong_state")


def test_event_that_precedes_its_wait_is_received_once(worker):
    nodes = (
        build_task_node("build", next="first"),
        build_wait_node("first", "deployed", next="second"),
        build_wait_node("second", "deployed", {"timeoutMs": 1}),
    )
    run = run_nodes(worker, *nodes)
    run.send_event("deployed")
    run.finish_task("build")
    run.wait_for_output()
    assert [step.get("nextPort") for step in run.get_workflow_details()["steps"]] == [None, "event", "timeout"]


def test_global_event_reaches_global_waits_of_runs_that_the_sender_manages(worker, other, lead):
    name = create_unique_name("released")
    runs = [run_nodes(worker, build_wait_node("a", name, {"scope": scope})) for scope in ("global", "global", "run")]
    for run in runs:
        run.wait_for_step("a")
    worker.call_tool("cancel-workflow-run", id=runs[1].id)
    responses = [sender.request_json("POST", "/api/workflow-events", {"name": name}) for sender in (other, lead)]
    assert [response["deliveredCount"] for response in responses] == [0, 1]
    assert runs[0].wait_for_output()["a"]["payload"] == {}


def test_wait_receives_a_catalog_event(worker):
    task_id = worker.call_tool("send-task", task="Build it.")["task"]["id"]
    run = run_nodes(worker, build_wait_node("a", "task.cancelled", {"scope": "global", "filter": {"task.id": task_id}}))
    run.wait_for_step("a")
    worker.call_tool("cancel-task", taskId=task_id)
    assert run.wait_for_output()["a"]["payload"]["task"]["id"] == task_id
    assert_definition_error(worker, build_wait_node("a", "slack.message"), "slack.message")
    assert_definition_error(worker, build_wait_node("a", "deployed", {"durationMs": 1}), "durationMs")


QUESTIONS = [{"id": "ship", "type": "approval", "label": "Ship it?"}]


def build_approval_nodes(**config):
    ports = {port: port for port in ("approved", "rejected", "timeout")}
    approval = build_node("ask", "human-in-the-loop", {"title": "Release", "questions": QUESTIONS} | config, next=ports)
    return approval, *map(build_delay_node, ports)


def wait_for_request(operator, run):
    run.wait_for_step("ask")
    (request,) = operator.request_json("GET", f"/api/approval-requests?workflowRunId={run.id}")["approvalRequests"]
    return request


@pytest.mark.parametrize("status", ["approved", "rejected"])
def test_answer_selects_the_port(worker, operator, status):
    nodes = build_approval_nodes(questions="{{trigger.questions}}", approvers={"users": ["{{trigger.user}}"]})
    workflow = create_workflow(worker, *nodes)
    assert_names(workflow["warnings"][0], "ask", "approvers")
    run = trigger_workflow(worker, workflow, questions=QUESTIONS, user="u1")
    request, responses = wait_for_request(operator, run), {"ship": {"approved": status == "approved"}}
    operator.request_json("POST", f"/api/approval-requests/{request['id']}/respond", {"responses": responses})
    output = run.wait_for_output()
    assert list(output) == ["ask", status]
    assert output["ask"] == {"requestId": request["id"], "status": status, "responses": responses}


def test_unanswered_request_times_out_and_a_failed_one_takes_no_port(worker):
    timed_run = run_nodes(worker, *build_approval_nodes(timeout={"seconds": 1, "action": "reject"}))
    failed_run = run_nodes(worker, *build_approval_nodes(questions="{{trigger.absent}}"), on_failure="continue")
    assert_names(failed_run.wait_for_error(), "questions")
    assert list(timed_run.wait_for_output()) == ["ask", "timeout"]
    assert_definition_error(worker, build_approval_nodes()[0] | {"next": "ask"}, "next", "approved")


def build_call_node(workflow, **fields):
    return build_node(
        "call", "sub-workflow", {"workflowId": workflow["name"], "inputs": {"n": "{{trigger.n}}"}}, **fields
    )


def wait_for_child(owner, workflow):
    runs = wait_until(lambda: owner.call_tool("list-workflow-runs", workflowId=workflow["id"])["runs"])
    return WorkflowRun(owner, runs[0]["id"])


def test_retry_of_the_parent_resumes_its_failed_child(worker):
    nodes = build_task_node("a", next="b"), build_task_node("b")
    workflow = create_workflow(worker, *nodes, triggerSchema={"properties": {"n": {"type": "integer"}}})
    parent = run_nodes(worker, build_call_node(workflow), data={"n": 1})
    child = wait_for_child(worker, workflow)
    first_task_id = child.finish_task("a")
    child.finish_task("b", status="failed", failureReason="offline")
    assert_names(parent.wait_for_error(), child.id, "offline")
    parent.retry()
    child.finish_task("b", "done")
    output = parent.wait_for_output()["call"]
    assert (output["runId"], output["outputs"]["a"]["taskId"]) == (child.id, first_task_id)
    assert output["outputs"]["b"]["taskOutput"] == "done"
    assert parent.get_workflow_details()["steps"][0]["childRunId"] == child.id
    assert_names(run_nodes(worker, build_call_node(workflow), data={"n": "x"}).wait_for_error(), "triggerSchema")


def test_cancelling_a_run_cancels_its_descendants_and_their_requests(worker, operator):
    inner = create_workflow(worker, *build_approval_nodes())
    parent = run_nodes(worker, build_call_node(create_workflow(worker, build_call_node(inner))))
    child = wait_for_child(worker, inner)
    request_id = wait_for_request(operator, child)["id"]
    worker.call_tool("cancel-workflow-run", id=parent.id)
    request = operator.request_json("GET", f"/api/approval-requests/{request_id}")["approvalRequest"]
    assert (child.list_nodes(), request["status"]) == ([("ask", "cancelled", 0)], "cancelled")


def test_sub_workflow_requires_rights_and_limits_recursion_and_depth(worker, other):
    chain = [create_workflow(worker, build_delay_node("end"))]
    assert_definition_error(other, build_call_node(chain[0]), chain[0]["name"])
    for _ in range(9):
        chain.append(create_workflow(worker, build_call_node(chain[-1])))
    assert_names(trigger_workflow(worker, chain[9]).wait_for_error(), 8)
    worker.call_tool("update-workflow", id=chain[0]["id"], definition={"nodes": [build_call_node(chain[1])]})
    assert_names(trigger_workflow(worker, chain[1]).wait_for_error(), chain[1]["name"])


@pytest.mark.fault_injection
def test_waiting_items_and_children_survive_a_crash_without_repeating(tmp_path):
    with Server(tmp_path) as server:
        worker = server.add_agent()
        inner = create_workflow(worker, build_task_node("build", next="deploy"), build_wait_node("deploy", "deployed"))
        body = {"type": "sub-workflow", "config": {"workflowId": inner["id"]}}
        config = {"over": [{"id": "a"}, {"id": "b"}], "itemKey": "id", "body": body}
        parent = run_nodes(worker, build_node("each", "foreach", config))
        for key in "ab":
            parent.wait_for_step(f"each.{key}")
        runs = worker.call_tool("list-workflow-runs", workflowId=inner["id"])["runs"]
        children = [WorkflowRun(worker, run["id"]) for run in runs]
        for child in children:
            child.finish_task("build")
        children[0].send_event("deployed")
        server.stop(signal.SIGKILL)
        server.start()
        children[1].send_event("deployed")
        results = parent.wait_for_output()["each"]["results"]
        assert {result["output"]["runId"] for result in results} == {child.id for child in children}
        assert len(server.operator.request_json("GET", "/api/tasks")["tasks"]) == 2
