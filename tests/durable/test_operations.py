import json
from pathlib import Path

import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_error
from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow

TYPED_SOURCE = """
import * as z from "zod";
import type { DurableContext } from "swarm-sdk";
export const argsSchema = z.object({ n: z.number().refine((n) => n !== 13, "unlucky") });
export default async function (args: z.infer<typeof argsSchema>, ctx: DurableContext) {
  await ctx.step.sleep("delay", { ms: 1 });
  const { result } = await ctx.step.swarmScript<number>("one", { source: "export default () => 1" });
  return [args.n + result, ctx.run.agentId];
}"""
QUESTION_BODY = 'return await ctx.step.humanInTheLoop("ship", { question: "Ship it?", ...args });'


def test_saved_script_is_type_checked_and_its_args_are_validated_at_launch(worker):
    assert (
        "millis"
        in worker.call_tool_expecting_error(
            "script-upsert", name="typed", source=TYPED_SOURCE.replace("ms:", "millis:")
        )["message"]
    )
    worker.call_tool("script-upsert", name="typed", source=TYPED_SOURCE)
    assert (
        "n: unlucky" in worker.call_tool_expecting_error("launch-script-run", name="typed", args={"n": 13})["message"]
    )
    assert "SyntaxError" in worker.call_tool_expecting_error("launch-script-run", source="export default (")["message"]
    assert worker.call_tool("list-script-runs")["data"]["total"] == 0
    run = DurableRun(worker, args={"n": 1}, name="typed", idempotencyKey="once")
    assert run.wait_for_output() == [2, worker.id]
    assert DurableRun(worker, args={"n": 1}, name="typed", idempotencyKey="once").id == run.id
    assert {"kind": "workflow", "scriptName": "typed", "scriptVersion": 1}.items() <= run.get_details()["run"].items()
    assert "launch-script-run" in worker.call_tool_expecting_error("script-run", name="typed", args={"n": 1})["message"]
    assert "HumanInTheLoopConfig = " in worker.call_tool("script-query-types", methods=["durable"])["data"]["sdkTypes"]


def test_documented_example_returns_reviews_and_the_approval(worker, operator):
    page = (Path(__file__).parents[2] / "docs/durable.md").read_text()
    worker.call_tool("script-upsert", name="example", source=page.partition("```typescript")[2].partition("```")[0])
    run = DurableRun(worker, args={"files": ["a.py"]}, name="example")
    run.finish_task("review a.py", "Fine.")
    run.wait_for_step("ship")
    operator.request_json("POST", f"{run.path}/answer", {"label": "ship", "answer": True})
    assert run.wait_for_output() == {"reviews": ["Fine."], "ship": True}


def test_cancel_ends_the_run_and_its_tasks(worker, other):
    busy = build_durable_source("await new Promise((resolve) => setTimeout(resolve, 25_000));")
    run = DurableRun(
        worker, 'await Promise.all([ctx.step.agentTask("t"), ctx.step.swarmScript("s", args)]);', {"source": busy}
    )
    task_id = run.wait_for_step("t")["taskId"]
    wait_until(lambda: "s" in run.get_steps())
    assert other.request("DELETE", run.path).status_code == 403
    assert [worker.request("DELETE", run.path).status_code for _ in range(2)] == [204, 204]
    assert run.wait_for_end()["status"] == worker.request_json("GET", f"/api/tasks/{task_id}")["status"] == "cancelled"
    assert {step["status"] for step in run.get_steps().values()} == {"cancelled"}
    assert wait_until(lambda: worker.call_tool("list-script-runs", status="cancelled")["data"]["total"] == 2)
    assert_error(worker.call_tool_expecting_error("resume-script-run", id=run.id), "wrong_state", "cancelled")


def test_only_the_owner_or_the_operator_can_replace_the_source(worker, other, lead, operator):
    run = DurableRun(worker, 'await ctx.step.sleep("delay", { ms: 1 }); throw new Error("no");')
    run.wait_for_error()
    corrected = {"source": build_durable_source("return ctx.run.agentId;")}
    assert other.request("POST", f"{run.path}/resume", {}).status_code == 403
    assert lead.request("POST", f"{run.path}/resume", corrected).status_code == 403
    lead.request_json("POST", f"{run.path}/resume", {})
    run.wait_for_error()
    operator.request_json("POST", f"{run.path}/resume", corrected)
    assert run.wait_for_output() == worker.id

    def query_journal(agent):
        sql = "SELECT stepKey, status FROM script_run_journal WHERE runId = ?"
        return agent.request_json("POST", "/api/db-query", {"sql": sql, "params": [run.id]})["rows"]

    assert (query_journal(worker), query_journal(lead), query_journal(other)) == (
        [["delay", "completed"]],
        [["delay", "completed"]],
        [],
    )


def test_only_the_operator_can_answer_and_the_answer_must_match_the_schema(each_server):
    lead, operator = each_server.add_agent(isLead=True), each_server.operator
    run = DurableRun(lead, QUESTION_BODY, {"schema": {"type": "boolean"}})
    run.wait_for_step("ship")
    (approval,) = [
        entry for entry in operator.request_json("GET", "/api/approvals")["approvals"] if entry["runId"] == run.id
    ]
    assert (approval["question"], approval["schema"]) == ("Ship it?", {"type": "boolean"})
    answers = [(lead, True), (operator, "yes"), (operator, False), (operator, True)]
    statuses = [
        caller.request("POST", f"{run.path}/answer", {"answer": value}).status_code for caller, value in answers
    ]
    assert statuses == [403, 400, 200, 404]
    assert run.wait_for_output() is False
    assert "timeoutMs" in DurableRun(lead, QUESTION_BODY, {"timeoutMs": 1}).wait_for_error()


def test_cli_launches_answers_resumes_and_shows_a_run(server, tmp_path):
    def run_command(*arguments):
        return server.run_command("run", *arguments)

    source = tmp_path / "ship.ts"
    source.write_text(
        build_durable_source(
            'await ctx.step.humanInTheLoop("ship", { question: "Ship it?" }); throw new Error("oops");'
        )
    )
    run_id = run_command("launch", source).stdout.strip()
    wait_until(lambda: server.operator.request_json("GET", "/api/approvals", params={"runId": run_id})["approvals"])
    assert "Ship it?" in run_command("approvals").stdout
    assert run_command("answer", run_id, '{"ok": true}').stdout == 'Answered "ship".\n'
    failed = run_command("watch", run_id)
    assert failed.returncode == 1
    assert "Error: oops" in failed.stderr
    source.write_text(build_durable_source(QUESTION_BODY))
    assert json.loads(run_command("resume", run_id, source, "--watch").stdout) == {"ok": True}
    assert "human-in-the-loop" in run_command("show", run_id).stdout
    assert "is completed" in run_command("cancel", run_id).stdout


def test_retention_deletes_old_runs_but_not_open_runs(tmp_path):
    with Server(tmp_path, history_runs=1, durable_concurrency=1) as server:
        operator = server.operator
        suspended = DurableRun(operator, 'await ctx.step.agentTask("t");')
        # These exceed `durable_concurrency`, so they are queued.
        delay = 'await ctx.step.sleep("delay", { ms: 5 });'
        old = [DurableRun(operator, delay) for _ in range(2)]
        for run in old:
            run.wait_for_output()
        newest = DurableRun(operator, delay)
        newest.wait_for_output()
        server.stop()
        server.start()
        wait_until(lambda: operator.request_json("GET", "/api/script-runs")["total"] == 2)
        assert [operator.request("GET", run.path).status_code for run in (*old, newest, suspended)] == [
            404,
            404,
            200,
            200,
        ]
        assert operator.request_json("POST", "/api/db-query", {"sql": "SELECT count(*) FROM script_run_journal"})[
            "rows"
        ] == [[2]]


def test_runs_beyond_durable_concurrency_are_left_to_another_server(tmp_path):
    body = """
        await ctx.swarm.kv_incr({ key: ctx.stdlib.Redacted.value(ctx.swarm.config.mcpBaseUrl).split(":")[2] });
        while (true) await new Promise((go) => setTimeout(go, 200));
    """
    require_postgres()
    settings = {"database": postgres.get_shared_cluster().create_database(), "durable_concurrency": 8}
    with Server(tmp_path / "first", **settings) as first:
        worker = first.add_agent()
        for _ in range(9):
            DurableRun(worker, body)
        wait_until(lambda: get_counter(worker, first.settings["port"]) >= 8)
        with Server(tmp_path / "second", **settings) as second:
            wait_until(lambda: get_counter(worker, second.settings["port"]))
            assert [get_counter(worker, entry.settings["port"]) for entry in (first, second)] == [8, 1]
