import pytest

from swarmlet.scripts.journal.models import MAX_LABEL_LENGTH
from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_names
from tests.harness import create_unique_name, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def server(each_server):
    return each_server


def get_task(agent, task_id):
    return agent.request_json("GET", f"/api/tasks/{task_id}")


def test_steps_return_their_values_and_are_listed(worker):
    run = DurableRun(
        worker,
        """
        const doubled = await ctx.step.swarmScript("double", { source: args.source, args: { n: 21 } });
        const before = Date.now();
        await ctx.step.sleep("delay", { ms: 400 });
        const slept = Date.now() - before >= 400;
        return [doubled.result, slept, await ctx.step.agentTask("ask", { task: "Say hi" }), ctx.run.id];
        """,
        {"source": build_durable_source("return args.n * 2;")},
    )
    run.wait_for_step("ask")
    assert [(step["stepKey"], step["stepType"], step["status"]) for step in run.get_details()["journal"]] == [
        ("double", "swarm-script", "completed"),
        ("delay", "sleep", "completed"),
        ("ask", "agent-task", "waiting"),
    ]
    run.finish_task("ask", "hi")
    assert run.wait_for_output() == [42, True, "hi", run.id]


def test_assigned_task_is_pinned_and_parsed_and_creates_no_follow_up(worker, other, lead):
    run = DurableRun(
        worker,
        """
        const outputSchema = { type: "object", required: ["n"] };
        const quiet = await ctx.step.agentTask("quiet", { agentId: args, outputSchema });
        await ctx.step.agentTask("follow-up", { agentId: args, followUpConfig: { onCompleted: "Look" } });
        return quiet.n;
        """,
        other.id,
    )
    without_follow_up, with_follow_up = run.finish_task("quiet", '{"n": 3}'), run.finish_task("follow-up", "done")
    assert run.wait_for_output() == 3
    task = get_task(worker, without_follow_up)
    assert (task["task"], task["agentId"], task["routingReason"]) == ("quiet", other.id, "human_pinned")
    assert (task["taskType"], task["contextKey"]) == ("script-run-step", f"script-run:{run.id}:quiet")
    assert len(wait_until(lambda: lead.list_follow_ups(with_follow_up))) == 1
    assert lead.list_follow_ups(without_follow_up) == []


def test_step_follows_its_superseded_task(worker, other):
    run = DurableRun(worker, 'return await ctx.step.agentTask("work", { agentId: args });', other.id)
    first = run.wait_for_step("work")["taskId"]
    second = other.request_json("POST", f"/api/tasks/{first}/supersede", {"reason": "context_limits"})["resumeTaskId"]
    assert run.finish_task("work", "at last") == second
    assert run.wait_for_output() == "at last"


def test_failed_step_fails_the_run_immediately_and_cancels_its_other_tasks(worker):
    run = DurableRun(
        worker,
        """console.log("about to fan out");
        await ctx.step.agentTask("aside", { waitForCompletion: false });
        await Promise.all(["a", "b"].map((label) => ctx.step.agentTask(label)));""",
    )
    open_task_id = run.wait_for_step("b")["taskId"]
    run.finish_task("a", status="failed", failureReason="the disk is full")
    error = run.wait_for_error()
    assert_names(error.splitlines()[0], '"a"')
    assert "the disk is full" in error
    assert "user-script.ts:4" in error
    assert "about to fan out" in error
    assert [get_task(worker, task_id)["status"] for task_id in (open_task_id, run.get_steps()["aside"]["taskId"])] == [
        "cancelled"
    ] * 2
    assert "the disk is full" in worker.call_tool_expecting_error("get-script-run", id=run.id)["message"]


def test_step_failures_can_be_caught_or_returned_as_values(worker):
    run = DurableRun(
        worker,
        """
        const failed = await ctx.step.swarmScript("soft", { source: args, failOnError: false });
        const hard = await ctx.step.swarmScript("hard", { source: args }).catch((error) => error.message);
        const late = await ctx.step.agentTask("late", { timeoutMs: 1 }).catch((error) => error.message);
        return [failed.exitCode, hard, late, await ctx.step.agentTask("task", { failOnTaskFailure: false })];
        """,
        build_durable_source('throw new Error("inner");'),
    )
    task_id = run.finish_task("task", status="failed", failureReason="no")
    exit_code, hard, late, task = run.wait_for_output()
    assert exit_code == 1
    assert_names(hard.splitlines()[0], '"hard"', "Error: inner")
    assert_names(late, '"late"', "unassigned", "0.001 s")
    assert task == {"taskId": task_id, "status": "failed", "error": "no"}


@pytest.mark.parametrize(
    ("call", "names"),
    [
        ('sleep("s", { millis: 5 })', ["`millis`"]),
        ('sleep("s", { ms: -1 })', ["`ms`"]),
        ("sleep({ ms: 1 })", ["TypeError", "ctx.step.sleep", "label"]),
        ('sleep("", { ms: 1 })', ["label", MAX_LABEL_LENGTH]),
        ('agentTask("t", { agentId: "nobody" })', ["`nobody`"]),
        ('swarmScript("s", { name: "absent" })', ["`absent`"]),
        (
            'swarmScript("s", { source: "export default () => { for (;;); }", timeoutMs: 50 })',
            ["TimeoutError", "0.05 s"],
        ),
    ],
)
def test_error_names_the_invalid_step_config(worker, call, names):
    # The later lines quote the source, which would contain every name.
    assert_names(DurableRun(worker, f"await ctx.step.{call};").wait_for_error().splitlines()[0], *names)


def test_step_can_be_resumed_with_another_config_and_nothing_is_repeated(worker):
    body = """
        await ctx.swarm.kv_incr({ key: args.key });
        const first = await ctx.step.swarmScript("first", { source: args.source, args: args.key });
        const second = await ctx.step.swarmScript("second", { %s });
        return [first.result, second.result];
    """
    key, source = (
        create_unique_name("k"),
        build_durable_source("return (await ctx.swarm.kv_incr({ key: args })).data.value;"),
    )
    run = DurableRun(worker, body % 'name: "absent"', {"key": key, "source": source})
    assert_names(run.wait_for_error().splitlines()[0], '"second"', "`absent`")
    assert_names(run.resume().wait_for_error().splitlines()[0], '"second"', "`absent`")
    assert run.resume(body % "source: args.source, args: args.key").wait_for_output() == [2, 3]
    assert get_counter(worker, key) == 3
