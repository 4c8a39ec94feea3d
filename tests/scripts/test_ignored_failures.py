"""A TypeScript script fails if it uses the data of a rejected call and never checks the call."""

import pytest

from tests.durable.support import DurableRun

pytestmark = pytest.mark.slow

INVALID_READ = 'ctx.swarm.db_query({ sql: "SELECT * FROM unknown" })'
INVALID_WRITE = "ctx.swarm.kv_set({ unknown: 1 })"
FORBIDDEN_READ = "ctx.swarm.config_list({ includeSecrets: true })"


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.mark.parametrize(
    ("call", "name"), [(INVALID_READ, "`unknown`"), (INVALID_WRITE, "`unknown`"), (FORBIDDEN_READ, "Forbidden")]
)
@pytest.mark.parametrize(
    "usage",
    [
        "return (await CALL).data.rows ?? []",
        "const { data } = await CALL; return data.rows.length",
        "return (await ctx.stdlib.retry(() => CALL)).data.rows ?? []",
    ],
)
def test_using_only_the_data_fails_with_the_error_of_the_call(worker, call, name, usage):
    error = worker.run_script(usage.replace("CALL", call))["runtimeError"]
    assert (error["name"], error["userScriptLine"]) == ("UnreadFailure", 2)
    assert name in error["message"]


@pytest.mark.parametrize("call", [INVALID_READ, INVALID_WRITE])
@pytest.mark.parametrize(
    "check",
    [
        "res.success",
        "res.status",
        "data.error",
        "data.code",
        "console.log(res)",
        "JSON.stringify(data)",
        "({...res})",
    ],
)
def test_a_check_before_or_after_the_use_handles_the_failure(worker, call, check):
    for statements in (f"{check}; data.rows", f"data.rows; {check}; res.data"):
        assert worker.evaluate_script(f"const res = await {call}, {{ data }} = res; {statements}; return 1") == 1


@pytest.mark.parametrize(
    "body",
    [
        f"await {INVALID_READ}; return null",
        'return (await ctx.swarm.kv_get({ key: "absent" })).data.value ?? null',
        'return (await ctx.swarm.task_get({ taskId: "absent" })).data.task ?? null',
        'return (await ctx.swarm.task_cancel({ taskId: "absent" })).data.task ?? null',
    ],
)
def test_an_unused_read_and_a_404_do_not_fail_the_run(worker, body):
    assert worker.evaluate_script(body) is None


@pytest.mark.parametrize("path", ["data.rows", "rows"])
def test_a_replayed_rejection_fails_a_durable_run(worker, path):
    body = f"""const res = await {INVALID_READ};
    await ctx.step.agentTask("wait", {{ task: "Wait." }});
    return res.{path} ?? []"""
    run = DurableRun(worker, body)
    run.finish_task("wait")
    assert "`unknown`" in run.wait_for_error()
