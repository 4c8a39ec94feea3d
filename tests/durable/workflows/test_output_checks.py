"""A node's `outputSchema` and `validation`, and the `validate` node."""

import json

from tests.durable.graphs import (
    build_match_node,
    build_node,
    build_task_node,
    create_workflow,
    run_nodes,
    trigger_workflow,
)
from tests.durable.support import serve_mock_api
from tests.errors import assert_names
from tests.harness import Server

HAS_OBJECT_OUTPUT = {"properties": {"taskOutput": {"type": "object"}}}


def build_validation(**fields):
    config = build_match_node("-", "write.taskOutput.approved", "eq", True)["config"]
    return {"executor": "property-match", "config": config, **fields}


def test_output_that_does_not_match_output_schema_fails_the_attempt(worker):
    node = build_task_node("write", outputSchema=HAS_OBJECT_OUTPUT, retry={"maxRetries": 1, "baseDelayMs": 0})
    run = run_nodes(worker, node, on_failure="continue")
    run.finish_task("write", "text")
    run.finish_task("write#1#retry-1", "more text")
    assert_names(run.wait_for_output()["write"]["error"], "outputSchema", "taskOutput")
    assert run.list_nodes() == [("write", "failed", 1)]


def test_failed_validation_without_must_pass_is_only_recorded(worker):
    run = run_nodes(worker, build_task_node("write", validation=build_validation()))
    run.finish_task("write", '{"approved": false}')
    assert run.wait_for_output()["write"]["taskOutput"] == {"approved": False}
    assert run.get_workflow_details()["steps"][0]["validationPassed"] is False


def test_must_pass_repeats_the_node_then_stops_the_run_and_a_retry_runs_it_again(worker):
    validation = build_validation(mustPass=True, retry={"maxRetries": 1, "baseDelayMs": 0})
    nodes = build_task_node("write", validation=validation, next="publish"), build_task_node("publish")
    run = run_nodes(worker, *nodes, on_failure="continue")
    run.finish_task("write", '{"approved": false}')
    run.finish_task("write#1#retry-1", '{"approved": false}')
    assert_names(run.wait_for_error(), "validation", "write.taskOutput.approved")
    assert run.list_nodes() == [("write", "failed", 1)]
    task_id = run.retry().finish_task("write#1#retry-2", '{"approved": true}')
    run.finish_task("publish", status="failed", failureReason="offline")
    assert run.wait_for_output()["write"]["taskId"] == task_id
    assert run.list_nodes() == [("write", "completed", 2), ("publish", "failed", 0)]


def test_retry_after_correcting_output_schema_keeps_the_output(worker):
    workflow = create_workflow(worker, build_task_node("write", outputSchema=HAS_OBJECT_OUTPUT))
    run = trigger_workflow(worker, workflow)
    task_id = run.finish_task("write", "text")
    assert_names(run.wait_for_error(), "outputSchema")
    worker.call_tool("patch-workflow-node", id=workflow["id"], nodeId="write", outputSchema=None)
    assert run.retry().wait_for_output() == {"write": {"taskId": task_id, "taskOutput": "text"}}


def test_retry_does_not_check_an_accepted_output_again(worker):
    validation = {"executor": "script", "config": {"runtime": "bash", "script": "echo a >> /afs/private/log; exit 1"}}
    run = run_nodes(worker, build_task_node("write", validation=validation, next="end"), build_task_node("end"))
    run.finish_task("write")
    run.finish_task("end", status="failed", failureReason="offline")
    run.wait_for_error()
    run.retry().finish_task("end")
    run.wait_for_output()
    assert worker.evaluate_script("return await ctx.fs.readFile('/afs/private/log')") == "a\n"


def test_validate_node_checks_the_schema_before_it_asks_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    prompts, verdict = [], {"reasoning": "Too short.", "pass": False, "confidence": 0.8}

    def respond(path, headers, body):
        prompts.append(json.loads(body)["messages"][-1]["content"])
        message = {"role": "assistant", "content": json.dumps(verdict)}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}]}

    config = {"targetNodeId": "write", "schema": HAS_OBJECT_OUTPUT, "prompt": "Is it thorough?", "model": "gpt-test"}
    nodes = build_task_node("write", next="check"), build_node("check", "validate", config)
    with serve_mock_api(respond) as url, Server(tmp_path, openai_url=url) as server:
        worker = server.add_agent()
        runs = [run_nodes(worker, *nodes) for _ in range(2)]
        runs[0].finish_task("write", "text")
        runs[1].finish_task("write", '{"summary": "one line"}')
        mismatch, judgement = (run.wait_for_output()["check"] for run in runs)
        assert runs[1].get_workflow_details()["steps"][1]["nextPort"] == "fail"
    assert (mismatch["pass"], mismatch["confidence"], judgement) == (False, 1, verdict)
    (prompt,) = prompts
    assert_names(prompt, "Is it thorough?", "one line")
