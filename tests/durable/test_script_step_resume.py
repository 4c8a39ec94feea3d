"""A resume repeats no write of a script step or call that failed or was interrupted."""

import pytest

from tests.connections.mock_http_server import HANG, MockHttpServer, MockResponse
from tests.durable.graphs import build_node, build_script_node, build_task_node, run_nodes
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_names
from tests.harness import Server, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.one_database]

INCREMENT = 'await ctx.swarm.kv_incr({ key: "count" });'
WAIT_FOR_RELEASE = """while (!(await ctx.swarm.kv_getOrNull({ key: "release" }))) {
  await new Promise((resolve) => setTimeout(resolve, 50));
}"""


@pytest.fixture
def server(each_server):
    return each_server


def save_script(owner, name, body):
    owner.call_tool("script-upsert", name=name, source=build_durable_source(body))


def set_flag(owner, key):
    owner.request_json("PUT", f"/api/kv/{key}", {"value": True})


def test_interrupted_step_repeats_no_write_after_its_config_changed(worker):
    source = build_durable_source(f"{INCREMENT} {WAIT_FOR_RELEASE} return args;")
    step = 'ctx.step.swarmScript("script", { source: args, args: "%s" })'
    run = DurableRun(worker, f'await Promise.all([{step % "first"}, ctx.step.agentTask("task")]);', source)
    wait_until(lambda: get_counter(worker, "count"))
    run.finish_task("task", status="failed", failureReason="offline")
    run.wait_for_error()
    set_flag(worker, "release")

    run.resume(f"return (await {step % 'second'}).result;")
    assert (run.wait_for_output(), get_counter(worker, "count")) == ("second", 1)


def test_interrupted_step_repeats_no_write_after_a_resume_with_an_invalid_config(worker):
    step = 'ctx.step.swarmScript("script", { source: args })'
    source = build_durable_source(INCREMENT + WAIT_FOR_RELEASE)
    run = DurableRun(worker, f'await Promise.all([{step}, ctx.step.agentTask("task")]);', source)
    wait_until(lambda: get_counter(worker, "count"))
    run.finish_task("task", status="failed", failureReason="offline")
    run.wait_for_error()
    set_flag(worker, "release")

    assert_names(run.resume('await ctx.step.swarmScript("script", { name: "absent" });').wait_for_error(), "`absent`")
    run.resume(f"await {step};").wait_for_output()
    assert get_counter(worker, "count") == 1


@pytest.mark.parametrize("failure_count", [1, 2])
def test_step_that_timed_out_repeats_no_write_of_its_nested_script(worker, failure_count):
    run_inner, step = 'await ctx.swarm.script_run({ name: "inner" });', 'await ctx.step.swarmScript("script", {%s});'
    save_script(worker, "inner", INCREMENT + WAIT_FOR_RELEASE)
    save_script(worker, "outer", run_inner)
    run = DurableRun(worker, step % 'name: "outer", timeoutMs: 2000')
    assert_names(run.wait_for_error(), "TimeoutError")
    if failure_count == 2:
        save_script(worker, "outer", 'throw new Error("second");')
        assert_names(run.resume(step % 'name: "outer"').wait_for_error(), "second")
    set_flag(worker, "release")

    save_script(worker, "outer", run_inner)
    run.resume(step % 'name: "outer"').wait_for_output()
    assert get_counter(worker, "count") == 1


def test_resume_stops_if_the_arguments_of_an_interrupted_nested_script_changed(worker):
    run_inner = 'await ctx.swarm.script_run({ name: "inner", timeoutMs: %d });'
    step = 'await ctx.step.swarmScript("script", { name: "outer", timeoutMs: %d });'
    save_script(worker, "inner", INCREMENT + WAIT_FOR_RELEASE)
    save_script(worker, "outer", run_inner % 20_000)
    run = DurableRun(worker, step % 5000)
    assert_names(run.wait_for_error(), "TimeoutError")
    set_flag(worker, "release")

    save_script(worker, "outer", run_inner % 30_000)
    assert_names(run.resume(step % 30_000).wait_for_error(), "script_run", "onUnmatched")
    assert get_counter(worker, "count") == 1

    save_script(worker, "outer", run_inner % 20_000 + run_inner % 30_000)
    run.resume().wait_for_output()
    assert get_counter(worker, "count") == 2


def test_resume_stops_if_the_body_of_an_interrupted_request_changed(tmp_path):
    post = 'fetch(args, { method: "POST", body: "%s" })'
    with MockHttpServer() as remote, Server(tmp_path, egress_allow=remote.host) as server:
        url = remote.set_responses("/", HANG, MockResponse())
        run = DurableRun(server.add_agent(), f'await Promise.all([{post % "a"}, ctx.step.agentTask("task")]);', url)
        wait_until(lambda: remote.count_requests("/"))
        run.finish_task("task", status="failed", failureReason="offline")
        run.wait_for_error()

        assert_names(run.resume(f"await {post % 'b'};").wait_for_error(), "fetch", "onUnmatched")
        assert remote.count_requests("/") == 1


FAIL_AFTER_A_WRITE = f"""await ctx.swarm.kv_incr({{ key: "attempts" }});
  if (!(await ctx.swarm.kv_getOrNull({{ key: "ready" }}))) {{
    await ctx.swarm.kv_set({{ key: "ready", value: true }});
    throw new Error("not ready");
  }}
  {INCREMENT}"""
ONE_RETRY = {"maxRetries": 1, "baseDelayMs": 0}


def test_workflow_retry_does_not_run_a_node_that_completed_in_its_second_attempt(worker):
    save_script(worker, "script", FAIL_AFTER_A_WRITE)
    run = run_nodes(worker, build_script_node("write", "script", retry=ONE_RETRY, next="end"), build_task_node("end"))
    run.finish_task("end", status="failed", failureReason="offline")
    run.wait_for_error()

    run.retry().finish_task("end")
    run.wait_for_output()
    assert (get_counter(worker, "attempts"), get_counter(worker, "count")) == (2, 1)
    assert run.list_nodes() == [("write", "completed", 1), ("end", "completed", 0)]


def test_workflow_retry_resumes_the_last_attempt_of_a_failed_node(worker):
    save_script(worker, "script", f'{FAIL_AFTER_A_WRITE} throw new Error("late");')
    run = run_nodes(worker, build_script_node("write", "script", retry=ONE_RETRY))
    assert_names(run.wait_for_error(), "late")

    save_script(worker, "script", FAIL_AFTER_A_WRITE)
    run.retry().wait_for_output()
    assert (get_counter(worker, "attempts"), get_counter(worker, "count")) == (2, 1)


@pytest.mark.parametrize("max_retries", [0, 1])
def test_workflow_retry_does_not_run_a_failed_item_whose_outcome_was_collected(worker, max_retries):
    save_script(worker, "script", f'{INCREMENT} throw new Error("always");')
    body = {"type": "swarm-script", "config": {"scriptName": "script"}}
    config = {"over": [{"id": "a"}], "itemKey": "id", "body": body, "failurePolicy": "collect-outcomes"}
    foreach = build_node("each", "foreach", config, retry=ONE_RETRY | {"maxRetries": max_retries}, next="end")
    run = run_nodes(worker, foreach, build_task_node("end"))
    run.finish_task("end", status="failed", failureReason="offline")
    run.wait_for_error()

    save_script(worker, "script", f'{INCREMENT} await ctx.swarm.kv_incr({{ key: "later" }});')
    run.retry().finish_task("end")
    assert run.wait_for_output()["each"]["failedCount"] == 1
    assert (get_counter(worker, "count"), get_counter(worker, "later")) == (max_retries + 1, 0)
