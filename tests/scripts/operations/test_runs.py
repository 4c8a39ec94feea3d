import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.errors import assert_error, assert_names
from tests.harness import OPERATOR_KEY, Client, wait_until


def build_source(body):
    return f"export default async function (args: any, ctx: any) {{\n{body}\n}}"


def test_successful_run_returns_result_and_logs(worker):
    envelope = worker.run_script("ctx.logger.log('out'); ctx.logger.warn('err'); return args.n + 1;", {"n": 1})
    assert envelope.keys() == {"result", "runId", "durationMs", "exitCode", "stdout", "stderr", "truncated"}
    assert (envelope["result"], envelope["stdout"], envelope["stderr"]) == (2, "out\n", "err\n")
    assert worker.evaluate_script("") is None


def test_failed_run_is_status_200_over_rest_and_an_error_over_mcp(worker):
    body = "ctx.logger.log('so far');\nthrow new Error('boom', { cause: new Error('root') });"
    envelope = worker.run_script(body)
    assert (envelope["error"], envelope["exitCode"], "result" in envelope) == ("eval_error", 1, False)
    assert (envelope["runtimeError"]["message"], envelope["runtimeError"]["userScriptLine"]) == ("boom", 3)

    error = worker.call_tool_expecting_error("script-run", source=build_source(body))
    assert error["data"]["error"] == "eval_error"
    assert all(part in error["message"] for part in ("throw new Error('boom'", "root", "so far"))


@pytest.mark.parametrize(("sent", "expected"), [('{"a": 1}', {"a": 1}), ("plain", "plain"), ("a\0", "a\0"), (0, 0)])
def test_args_sent_as_json_text_are_parsed(worker, sent, expected):
    assert worker.evaluate_script("return args;", sent) == expected


def test_invalid_run_arguments_are_rejected(worker):
    assert_error(worker.call_tool_expecting_error("script-run"), "invalid_arguments", "`name`", "`source`")
    assert_error(
        worker.call_tool_expecting_error("script-run", name="a", source="b"), "invalid_arguments", "`name`", "`source`"
    )
    assert worker.call_tool_expecting_error("script-run", source="a", fsMode="workspace-rw")["status"] == 501
    assert "timeoutMs" in worker.call_tool_expecting_error("script-run", source="a", timeoutMs=300_001)["message"]


def test_sdk_methods_return_their_documented_shapes(worker):
    responses = worker.evaluate_script("""
        const { swarm } = ctx;
        const sent = await swarm.task_send({ task: "work" });
        return {
          sent,
          task: await swarm.task_get({ taskId: sent.data.task.id }),
          set: await swarm.kv_set({ key: "k", value: 1 }),
          bare: await swarm.kv_getOrNull({ key: "k" }),
          deleted: await swarm.kv_del({ key: "k" }),
          missing: await swarm.kv_get({ key: "k" }),
          none: await swarm.kv_getOrNull({ key: "k" }),
          refused: await swarm.task_action({ action: "claim", taskId: "none" }),
          me: await swarm.agent_info(),
          runs: await swarm.script_listRuns(),
        };""")
    assert (responses["sent"]["success"], responses["sent"]["status"], responses["sent"]["data"]["success"]) == (
        True,
        200,
        True,
    )
    assert (responses["task"]["data"]["task"], responses["task"]["data"]["logs"]) == ("work", [])
    assert responses["set"]["data"] == responses["bare"]
    assert (responses["deleted"]["status"], responses["missing"]["status"], responses["missing"]["success"]) == (
        204,
        404,
        False,
    )
    assert responses["none"] is None
    rejected = responses["refused"]
    assert (rejected["success"], rejected["data"]["success"], rejected["data"]["code"]) == (
        False,
        False,
        "unknown_task",
    )
    assert responses["me"]["data"]["id"] == worker.id
    assert responses["runs"]["data"]["data"] == {"runs": [], "total": 0}


@pytest.mark.parametrize("call", ["kv_getOrNull({})", "script_run({ name: 'none' })", "script_search({ limit: 0 })"])
def test_throwing_methods_name_themselves_in_the_error(worker, call):
    message = worker.evaluate_script(f"try {{ await ctx.swarm.{call}; }} catch (error) {{ return error.message; }}")
    assert_names(message, call.partition("(")[0])


def test_unawaited_call_completes_before_the_run_ends(worker):
    worker.evaluate_script("ctx.swarm.kv_set({ key: 'late', value: 1 });")
    assert worker.call_tool("kv-get", key="late")["entry"]["value"] == 1


def test_failed_write_fails_the_run_unless_its_result_is_read(worker):
    write = "await ctx.swarm.kv_set({ namespace: 'apps', key: 'k', value: 1 })"
    error = worker.run_script(f"{write}; return 'done';")["runtimeError"]
    assert (error["name"], "`apps`" in error["message"]) == ("UnreadFailure", True)
    assert worker.evaluate_script(f"return ({write}).success;") is False
    assert (
        worker.evaluate_script("await ctx.swarm.kv_delete({ key: 'none' }); await ctx.swarm.task_get({ id: 'x' });")
        is None
    )


def test_json_limits_apply_to_sdk_calls_and_results(worker):
    nest = "let deep = 1; for (let i = 0; i < 200; i++) deep = [deep];"
    codes = worker.evaluate_script(f"""{nest}
        const codeOf = async (value) => (await ctx.swarm.kv_set({{ key: "k", value }})).data.code;
        return [await codeOf(deep), await codeOf(2 ** 60)];""")
    assert codes == ["too_deep", "inexact_integer"]
    assert "128" in worker.run_script(f"{nest} return deep;")["message"]
    half = "const half = '😀'.slice(0, 1); await ctx.swarm.task_send({ task: half }); console.log(half); return half;"
    assert worker.evaluate_script(half) == "\ufffd"


def test_script_has_only_its_callers_permissions(worker, operator):
    save_global = "return (await ctx.swarm.script_upsert({ name: 'x', source: 'x', scope: 'global' })).status;"
    assert worker.evaluate_script(save_global) == 403
    assert operator.evaluate_script("return (await ctx.swarm.kv_set({ key: 'k', value: 1 })).data.namespace;").endswith(
        "operator"
    )


@pytest.mark.parametrize("caller_name", ["worker", "operator"])
def test_run_token_is_valid_only_during_the_run(request, server, caller_name):
    runner = request.getfixturevalue(caller_name)
    share_token = """const token = ctx.stdlib.Redacted.value(ctx.swarm.config.apiKey);
        await ctx.swarm.kv_set({ key: "token", value: [...token] }); // As one string it would be redacted.
        while (await ctx.swarm.kv_getOrNull({ key: "token" })) await new Promise((wake) => setTimeout(wake, 10));"""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(runner.evaluate_script, share_token)
        token_client = Client(
            server, "".join(wait_until(lambda: runner.call_tool("kv-get", key="token")["entry"])["value"])
        )
        assert token_client.token not in (runner.token, OPERATOR_KEY)
        assert token_client.request("POST", "/api/agents", {"name": "x"}).status_code == 403
        token_client.request_json("DELETE", "/api/kv/token")
        running.result()
    assert token_client.request("GET", "/api/kv").status_code == 401


def test_nested_runs_return_results_and_record_their_parent(worker):
    worker.call_tool("script-upsert", name="double", source=build_source("return args * 2;"))
    results = worker.evaluate_script("""
        const runs = await Promise.all([1, 2, 3].map((n) => ctx.swarm.script_run({ name: "double", args: n })));
        return runs.map((run) => run.data.result);""")
    assert results == [2, 4, 6]
    parent, *children = worker.call_tool("list-script-runs")["data"]["runs"]
    assert [child["parentRunId"] for child in children] == [parent["id"]] * 3


def test_failed_nested_run_reports_success_false(worker):
    child = f"await ctx.swarm.script_run({{ source: {json.dumps(build_source('throw new Error(`inner`);'))} }})"
    assert worker.evaluate_script(f"const run = {child}; return [run.success, run.data.error];") == [
        False,
        "eval_error",
    ]
    assert "inner" in worker.run_script(f"{child};")["message"]


def test_recursive_script_stops_at_the_depth_limit(worker):
    worker.call_tool(
        "script-upsert", name="again", source=build_source("await ctx.swarm.script_run({ name: 'again' });")
    )
    assert_names(
        worker.call_tool_expecting_error("script-run", name="again")["data"]["runtimeError"]["message"], "script_run", 8
    )


def test_nested_run_is_cancelled_with_its_parent(worker):
    child = json.dumps(build_source("await new Promise((wake) => setTimeout(wake, 20_000));"))
    envelope = worker.run_script(f"await ctx.swarm.script_run({{ source: {child} }});", timeoutMs=700)
    assert envelope["error"] == "timeout"
    assert "script_run" in envelope["message"]
    assert wait_until(lambda: worker.call_tool("list-script-runs", status="cancelled")["data"]["total"]) == 1


def test_concurrent_calls_with_one_idempotency_key_run_once(worker):
    count = "return (await ctx.swarm.kv_incr({ key: 'runs' })).data.value;"
    with ThreadPoolExecutor(6) as threads:
        envelopes = list(threads.map(lambda _: worker.run_script(count, {"a": 1}, idempotencyKey="k"), range(6)))
    assert all(envelope == envelopes[0] for envelope in envelopes)
    assert worker.call_tool("kv-get", key="runs")["entry"]["value"] == 1
    assert (
        worker.call_tool_expecting_error("script-run", source=build_source(count), args={"a": 2}, idempotencyKey="k")[
            "status"
        ]
        == 409
    )


def test_failed_run_can_be_retried_with_the_same_idempotency_key(worker):
    body = "await ctx.swarm.kv_incr({ key: 'n' }); if (!args.ready) throw new Error('not yet');"
    exit_codes = [
        worker.run_script(body, {"ready": ready}, idempotencyKey="k")["exitCode"] for ready in (False, True, True)
    ]
    assert exit_codes == [1, 0, 0]
    assert worker.call_tool("kv-get", key="n")["entry"]["value"] == 1
