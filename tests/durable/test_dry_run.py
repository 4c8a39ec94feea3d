import json

import pytest

from tests.durable.support import build_durable_source

RELEASE = """
const startedAt = Date.now();
await ctx.swarm.kv_set({ key: "stage", value: 1, valueType: "integer" });
const nested = await ctx.step.swarmScript("bump", {
  source: "export default async (_, ctx) => (await ctx.swarm.kv_incr({ key: 'stage' })).data.value" });
const review = await ctx.step.agentTask("review", { task: "Review" });
const notes = await ctx.step.rawLlm("notes", { prompt: review });
const winner = await Promise.race([
  ctx.step.sleep("soak", { ms: 72 * 3600_000 }).then(() => "sleep"),
  new Promise((resolve) => setTimeout(resolve, 24 * 3600_000, "timer")),
]);
const ship = await ctx.step.humanInTheLoop("ship", { question: "Ship?", schema: { type: "boolean" } });
return [nested.result, notes.result, winner, ship, (Date.now() - startedAt) / 3600_000];
"""


def launch_dry_run(agent, body, **options):
    arguments = {"source": build_durable_source(body), "dryRun": True, **options}
    return agent.request_json("POST", "/api/script-runs", arguments)


def test_dry_run_lists_steps_and_writes_and_makes_none(worker):
    run = launch_dry_run(worker, RELEASE)
    assert (run["status"], run.get("output")) == ("completed", [2, "(dry run)", "timer", False, 24]), run.get("error")
    assert [(effect["op"], effect["status"]) for effect in run["effects"]] == [
        (operation, "planned")
        for operation in (
            *("kv_set", "kv_incr", "ctx.step.agentTask", "ctx.step.rawLlm"),
            *("ctx.step.sleep", "ctx.step.humanInTheLoop"),
        )
    ]
    assert worker.request_json("GET", "/api/kv")["entries"] == []
    assert worker.request_json("GET", "/api/approval-requests")["total"] == 0
    query = "SELECT count(*) FROM agent_tasks WHERE creatorAgentId = ?"
    assert worker.call_tool("db-query", sql=query, params=[worker.id])["rows"] == [[0]]
    assert worker.request_json("GET", f"/api/script-runs/{run['id']}")["run"]["dryRun"]


def test_step_results_replace_the_placeholders(worker):
    run = launch_dry_run(worker, RELEASE, stepResults={"ship": True, "notes": "v2", "bump": {"result": 7}})
    assert run["output"][:4] == [7, "v2", "timer", True]


def test_step_results_without_dry_run_are_rejected(worker):
    response = worker.request("POST", "/api/script-runs", {"name": "any", "stepResults": {"ship": True}})
    assert (response.json()["code"], "stepResults" in response.text) == ("invalid_arguments", True)


@pytest.mark.parametrize(
    ("body", "expected_name"),
    [
        ('await ctx.step.agentTask("a", { agentId: "missing-agent" })', "missing-agent"),
        ('await ctx.step.sleep("a", { millis: 1 })', "millis"),
        ('await ctx.step.sleep("a", { ms: 1 }); await ctx.step.sleep("a", { ms: 2 })', "`config`"),
        ("for (;;) await new Promise((resolve) => setTimeout(resolve, 60_000))", "10,000"),
    ],
)
def test_invalid_step_or_endless_loop_fails_the_dry_run(worker, body, expected_name):
    run = launch_dry_run(worker, body)
    assert (run["status"], expected_name in run["error"]) == ("failed", True), run


def test_dry_run_leaves_the_idempotency_key_unused(worker):
    dry_run = launch_dry_run(worker, "return 1", idempotencyKey="release")
    run = launch_dry_run(worker, "return 1", idempotencyKey="release", dryRun=False)
    assert (run["status"], run["id"] != dry_run["id"]) == ("running", True)


def test_script_receives_the_result_of_a_dry_launch(worker):
    body = "return (await ctx.swarm.script_launchRun({ source: args.source, dryRun: true })).data.output"
    assert worker.evaluate_script(body, {"source": build_durable_source("return 5")}) == 5


def test_command_prints_the_output_of_a_python_dry_run(server, tmp_path):
    (path := tmp_path / "ask.py").write_text(
        "async def main(args, ctx):\n    return await ctx.step.humanInTheLoop('ask', question='Ship?')\n"
    )
    process = server.run_command("run", "launch", str(path), "--dry-run", "--step-results", '{"ask": "yes"}')
    assert (json.loads(process.stdout), "Ship?" in process.stderr) == ("yes", True), process.stderr
