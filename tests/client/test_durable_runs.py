from datetime import UTC, datetime, timedelta

import pytest

from swarmlet import RefusedError
from swarmlet.testing import NO_RESPONSE, Response, ThrowawayServer

HOUR = timedelta(hours=1)
RELEASE = """
export default async function (args, ctx) {
  const startedAt = Date.now();
  const reviews = await Promise.all(args.files.map((file) =>
    ctx.step.agentTask(`review ${file}`, { task: `Review ${file}.` })));
  await ctx.swarm.kv_incr({ key: "reviewed" });
  const { result } = await ctx.step.rawLlm("notes", { prompt: reviews.join(), schema: { type: "string" } });
  await ctx.step.sleep("soak", { ms: 48 * 3600_000 });
  const ship = await ctx.step.humanInTheLoop("ship", {
    question: `Ship ${result}?`, schema: { type: "boolean" }, timeoutMs: 30 * 3600_000,
  }).catch(() => "timeout");
  return { reviews, ship, hours: Math.round((Date.now() - startedAt) / 3600_000) };
}"""
STUBS = {"review *": lambda step: Response(step.text.upper(), delay=HOUR), "notes": "v2", "ship": True}


@pytest.fixture(scope="module")
def server():
    with ThrowawayServer() as server:
        yield server


@pytest.fixture
def start_script(server, tmp_path):
    def start(source=RELEASE, *, suffix=".ts", agent=None, **stubs):
        (path := tmp_path / f"script{suffix}").write_text(source)
        return server.start_script(path, {"files": ["a", "b"]}, stubs=STUBS | stubs, agent=agent)

    return start


def test_three_day_run_completes_with_stubs_and_writes_once(server, start_script):
    agent = server.add_agent()
    run = start_script(agent=agent, ship=Response(True, delay=23 * HOUR))
    assert run.wait_for_result() == {"reviews": ["REVIEW A.", "REVIEW B."], "ship": True, "hours": 72}
    assert [(step.kind, step.text) for step in run.steps] == [
        ("task", "Review a."),
        ("task", "Review b."),
        ("model", "REVIEW A.,REVIEW B."),
        ("approval", "Ship v2?"),
    ]
    assert agent.kv_get(key="reviewed")["value"] == 1


def test_advance_clock_runs_only_the_steps_that_are_due(server, start_script):
    run, start_time = start_script(), server.get_time()
    run.advance_clock(48 * HOUR)
    assert (run.status, run.steps[-1].label) == ("running", "notes")
    run.advance_clock(2 * HOUR)
    assert (run.status, run.steps[-1].label) == ("completed", "ship")
    assert round((server.get_time() - start_time) / HOUR) == 50


@pytest.mark.parametrize("stub", [NO_RESPONSE, Response(True, delay=31 * HOUR)])
def test_step_times_out_before_a_late_response(start_script, stub):
    result = start_script(ship=stub).wait_for_result()
    assert (result["ship"], result["hours"]) == ("timeout", 79)


@pytest.mark.parametrize("label", ["review b", "notes"])
def test_stubbed_error_fails_the_run(start_script, label):
    run = start_script(**{label: Response(error="out of disk")})
    with pytest.raises(AssertionError, match=f"(?s){label}.*out of disk"):
        run.wait_for_result()


def test_stub_that_violates_the_schema_is_reported_with_its_label(start_script):
    with pytest.raises(AssertionError, match='"ship"'):
        start_script(ship="yes").wait_for_result()


def test_step_without_a_stub_is_reported_with_its_label(start_script):
    with pytest.raises(AssertionError, match='"deploy"'):
        start_script('export default (args, ctx) => ctx.step.agentTask("deploy", {});')


def test_run_that_never_ends_is_reported_with_its_waiting_step(start_script):
    run = start_script('export default (_, ctx) => ctx.step.humanInTheLoop("ask", {question: "?"});', ask=NO_RESPONSE)
    with pytest.raises(AssertionError, match="'ask'"):
        run.wait_for_result()


def test_python_loop_sees_each_hour_after_set_time(server, start_script):
    source = """
from datetime import UTC, datetime

async def main(args, ctx):
    hours = []
    for index in range(34):
        await ctx.step.sleep(f"wait {index}", ms=3_600_000)
        hours.append(datetime.now(UTC).hour)
    return hours
"""
    server.set_time(datetime(server.get_time().year + 1, 1, 1, tzinfo=UTC))
    assert start_script(source, suffix=".py").wait_for_result() == [hour % 24 for hour in range(1, 35)]
    with pytest.raises(ValueError, match="`time`"):
        server.set_time(datetime.now(UTC))


@pytest.mark.parametrize(("stub", "status"), [(True, "approved"), (False, "rejected"), (NO_RESPONSE, "timeout")])
def test_workflow_takes_the_port_of_its_approval_stub(server, stub, status):
    question = {"id": "ok", "type": "approval", "label": "Ship?"}
    nodes = [
        {"id": "build", "type": "agent-task", "config": {"template": "Build {{trigger.tag}}"}, "next": "summary"},
        {"id": "summary", "type": "raw-llm", "config": {"prompt": "Summarize"}, "next": "soak"},
        {"id": "soak", "type": "wait", "config": {"mode": "time", "durationMs": 3 * 86_400_000}, "next": "ask"},
        {
            "id": "ask",
            "type": "human-in-the-loop",
            "config": {"title": "Release", "questions": [question], "timeout": {"seconds": 3600}},
            "next": {"approved": "ship"},
        },
        {"id": "ship", "type": "agent-task", "config": {"template": "Ship"}},
    ]
    server.operator.create_workflow(name=status, definition={"nodes": nodes})
    run = server.start_workflow(status, {"tag": "v2"}, stubs={"ask": stub, "build": {"size": 3}, "*": "done"})
    outputs = run.wait_for_result()
    assert (outputs["build"]["taskOutput"], outputs["summary"]["result"]) == ({"size": 3}, "done")
    assert (outputs["ask"]["status"], "ship" in outputs) == (status, status == "approved")
    assert run.steps[0].text == "Build v2"


def test_refused_launch_raises_its_error(server):
    with pytest.raises(RefusedError, match="missing-script"):
        server.start_script("missing-script")


def test_server_on_an_existing_database_has_no_controllable_clock(tmp_path):
    database_url = f"sqlite:///{tmp_path}/existing.db"
    with ThrowawayServer(database=database_url) as server, pytest.raises(RuntimeError, match="`database`"):
        server.set_time(datetime(2100, 1, 1, tzinfo=UTC))
