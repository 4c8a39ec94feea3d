"""A retry with the same `idempotencyKey` resumes the previous attempt, with that attempt's source."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.connections.mock_http_server import MockResponse
from tests.errors import assert_names
from tests.harness import Server, create_unique_name, wait_until
from tests.scripts.journal.support import get_kv_value, list_tasks_with_prefix

pytestmark = pytest.mark.slow

SEND_AND_WAIT = """export default async function (args, ctx) {
  const { id } = (await ctx.swarm.task_send({ task: `${args.marker} ${crypto.randomUUID()}` })).data.task;
  return (await ctx.swarm.task_wait({ taskId: id, waitMs: 55000 })).data.status;
}"""
COUNT_THEN_FAIL_UNTIL_READY = """export default async function (args: any, ctx: any) {
  await ctx.swarm.kv_incr({ key: "count" });
  if (!(await ctx.swarm.kv_get({ key: "ready" })).success) throw new Error("Not ready");
  return "version 1";
}"""


def run_script(agent, **arguments):
    return agent.request_json("POST", "/api/scripts/run", arguments)


def save_script(agent, name, source):
    agent.request_json(
        "POST", "/api/scripts/upsert", {"name": name, "source": source, "description": "x", "intent": "x"}
    )


@pytest.mark.fault_injection
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_retry_after_the_server_stopped_sends_no_second_task(database_url, tmp_path, stop_signal):
    request = {"source": SEND_AND_WAIT, "args": {"marker": "sent"}, "idempotencyKey": "key", "timeoutMs": 60_000}
    with Server(tmp_path, database=database_url) as server, ThreadPoolExecutor(1) as threads:
        agent = server.add_agent()
        first_call = threads.submit(agent.request, "POST", "/api/scripts/run", request)
        (task,) = wait_until(lambda: agent.request_json("GET", "/api/tasks")["tasks"])
        server.stop(stop_signal)
        server.start()
        server.operator.request_json("POST", f"/api/tasks/{task['id']}/finish", {"status": "completed"})

        retry = run_script(agent, **request)

        assert (retry.get("result"), len(list_tasks_with_prefix(agent, "sent"))) == ("completed", 1)
        assert run_script(agent, **request)["runId"] == retry["runId"]
        if stop_signal == signal.SIGKILL:
            assert isinstance(first_call.exception(), httpx2.TransportError)
        else:
            status, error = first_call.result().status_code, first_call.result().json()
            assert (status, error["code"]) == (503, "run_interrupted")
            assert agent.request_json("GET", f"/api/script-runs/{error['runId']}")["run"]["resumedBy"] == retry["runId"]


def test_retry_resumes_only_the_same_agents_run_with_the_same_key(worker, other):
    for agent, key in [(worker, "a"), (worker, "a"), (worker, "a"), (worker, "b"), (other, "a")]:
        assert run_script(agent, source=COUNT_THEN_FAIL_UNTIL_READY, idempotencyKey=key)["exitCode"] == 1
    assert (get_kv_value(worker, "count"), get_kv_value(other, "count")) == (2, 1)


@pytest.mark.parametrize("status", [500, 504, 524])
def test_retry_stops_at_a_write_whose_outcome_is_unknown(worker, remote, status):
    body = 'if (!(await fetch(args, { method: "POST" })).ok) throw new Error("Gateway"); return "sent";'
    url = remote.set_responses("/", MockResponse(status=status), MockResponse())
    worker.run_script(body, url, idempotencyKey="key")

    stopped = worker.run_script(body, url, idempotencyKey="key")

    assert (stopped["runtimeError"]["name"], remote.count_requests("/")) == ("ResumeStopped", 1)
    assert worker.evaluate_script(body, url, idempotencyKey="key", onUnknown="repeat") == "sent"


@pytest.mark.parametrize("is_durable", [False, True])
def test_nested_run_with_a_key_is_resumed_by_its_retry(worker, is_durable):
    parent = """export default async function (source, ctx) {
      const run = async () => (await ctx.swarm.script_run({ source, idempotencyKey: "key" })).data.exitCode;
      const exitCodes = [await run(), await run()];
      await ctx.swarm.kv_set({ key: "ready", value: true });
      await ctx.swarm.kv_set({ key: "exitCodes", value: [...exitCodes, await run(), await run()] });
    }"""
    path = "/api/script-runs" if is_durable else "/api/scripts/run"
    worker.request_json("POST", path, {"source": parent, "args": COUNT_THEN_FAIL_UNTIL_READY})
    assert (wait_until(lambda: get_kv_value(worker, "exitCodes")), get_kv_value(worker, "count")) == ([1, 1, 0, 0], 1)


@pytest.mark.parametrize("method", ["retry", "resume", "resume after delete", "resume by name"])
def test_resume_runs_the_runs_own_version_unless_it_names_the_script(worker, method):
    name = create_unique_name("script")
    save_script(worker, name, COUNT_THEN_FAIL_UNTIL_READY)
    run_id = run_script(worker, name=name, idempotencyKey="key")["runId"]
    if method == "resume after delete":
        worker.call_tool("script-delete", name=name)
    save_script(worker, name, COUNT_THEN_FAIL_UNTIL_READY.replace("version 1", "version 2"))
    worker.call_tool("kv-set", key="ready", value=True)
    arguments, expected = {
        "retry": ({"name": name, "idempotencyKey": "key"}, "version 1"),
        "resume by name": ({"name": name, "resumeFrom": run_id}, "version 2"),
    }.get(method, ({"resumeFrom": run_id}, "version 1"))

    assert (run_script(worker, **arguments).get("result"), get_kv_value(worker, "count")) == (expected, 1)


def test_history_limit_evicts_a_failed_run_only_for_its_own_agents_failures(database_url, tmp_path):
    with Server(tmp_path, database=database_url, history_runs=1) as server:
        quiet, busy = server.add_agent(), server.add_agent()

        def fail_in_both_kinds_of_run(agent):
            run_id = run_script(agent, source=COUNT_THEN_FAIL_UNTIL_READY)["runId"]
            durable_id = agent.request_json("POST", "/api/script-runs", {"source": COUNT_THEN_FAIL_UNTIL_READY})["id"]
            wait_until(lambda: not agent.request_json("GET", "/api/script-runs?status=running")["total"])
            return run_id, durable_id

        run_id, durable_id = fail_in_both_kinds_of_run(quiet)
        for _ in range(4):
            fail_in_both_kinds_of_run(busy)
        server.stop()
        server.start()
        wait_until(lambda: busy.request_json("GET", "/api/script-runs")["total"] == 3)

        quiet.call_tool("kv-set", key="ready", value=True)
        assert (run_script(quiet, resumeFrom=run_id).get("result"), get_kv_value(quiet, "count")) == ("version 1", 2)
        assert quiet.call_tool("resume-script-run", id=durable_id)["success"]


def test_concurrent_retries_of_a_python_script_write_once(worker):
    source = """
async def main(args, ctx):
    await ctx.swarm.kv_incr(key="count")
    await ctx.swarm.kv_get(key="ready")
    return (await ctx.swarm.kv_incr(key="completions"))["value"]
"""

    def run_concurrently():
        arguments = {"source": source, "language": "python", "idempotencyKey": "key"}
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda _: run_script(worker, **arguments), range(4)))

    assert [run["exitCode"] for run in run_concurrently()] == [1] * 4
    worker.call_tool("kv-set", key="ready", value=True)

    assert [run["result"] for run in run_concurrently()] == [1] * 4
    assert (get_kv_value(worker, "count"), get_kv_value(worker, "completions")) == (1, 1)


def test_failed_saved_script_advises_the_resume_that_runs_its_corrected_version(worker):
    name = create_unique_name("script")
    save_script(worker, name, COUNT_THEN_FAIL_UNTIL_READY)
    failed = run_script(worker, name=name, idempotencyKey="key")
    assert_names(failed["message"], "resumeFrom", failed["runId"])
    save_script(worker, name, COUNT_THEN_FAIL_UNTIL_READY.replace('throw new Error("Not ready")', 'return "version 2"'))

    resumed = run_script(worker, name=name, idempotencyKey="key", resumeFrom=failed["runId"])

    assert (resumed["result"], get_kv_value(worker, "count")) == ("version 2", 1)
