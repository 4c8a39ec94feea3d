"""A replay gets the values of the first attempt. Each `agentTask` suspends the run, which forces a replay."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.durable.support import DurableRun, build_durable_source, get_counter
from tests.errors import assert_names
from tests.harness import create_unique_name, wait_until


def test_clock_and_random_values_are_identical_on_replay(worker):
    run = DurableRun(
        worker,
        """
        const readValues = () => [
          Date.now(), +new Date(), Date(), performance.now(), performance.timeOrigin, Math.random(),
          crypto.randomUUID(), [...crypto.getRandomValues(new Uint32Array(20))], Temporal.Now.instant().toString(),
          new Intl.DateTimeFormat("en", { fractionalSecondDigits: 3 }).format(),
        ];
        const first = readValues();
        await new Promise((resolve) => setTimeout(resolve, 15));
        const seen = [first, readValues()];
        await ctx.swarm.kv_set({ key: "seen", value: seen });
        await ctx.step.agentTask("suspend");
        return seen;
        """,
    )
    run.wait_for_step("suspend")
    first, second = seen = worker.request_json("GET", "/api/kv/seen")["value"]
    run.finish_task("suspend")
    assert run.wait_for_output() == seen
    assert second[0] - first[0] == 15
    assert 0 <= first[5] < 1
    assert first[6][14] == "4"
    assert len({first[6], second[6], DurableRun(worker, "return crypto.randomUUID();").wait_for_output()}) == 3


def test_ordinary_run_uses_the_system_clock(worker):
    DurableRun(worker, "return Date.now();").wait_for_output()
    body = "const then = Date.now(); while (Date.now() === then); return new (class extends Date {})() > then;"
    assert worker.evaluate_script(body) is True


def test_replay_repeats_no_write_and_returns_recorded_reads(worker):
    worker.request_json("PUT", "/api/kv/read", {"value": "before"})
    run = DurableRun(
        worker,
        """
        const counts = await Promise.all([1, 2, 3].map(() => ctx.swarm.kv_incr({ key: "count" })));
        const read = await ctx.swarm.kv_get({ key: "read" });
        await ctx.swarm.script_run({ source: args });
        await ctx.step.agentTask("suspend");
        return [counts.map(({ data }) => data.value), read.data.value, read.entry.value, Object.keys(read)];
        """,
        build_durable_source('await ctx.swarm.kv_incr({ key: "count" });'),
    )
    run.wait_for_step("suspend")
    worker.request_json("PUT", "/api/kv/read", {"value": "after"})
    run.finish_task("suspend")
    counts, *rest = run.wait_for_output()
    # On PostgreSQL, concurrent calls may commit in any order.
    assert (sorted(counts), rest) == ([1, 2, 3], ["before", "before", ["success", "status", "data"]])
    assert get_counter(worker, "count") == 4


def test_file_and_shell_state_is_restored_on_replay(worker):
    run = DurableRun(
        worker,
        """
        await ctx.fs.appendFile("/afs/log", "once\\n");
        await ctx.sh("echo $RANDOM > /tmp/random; cp /tmp/random /afs/random");
        await ctx.step.agentTask("suspend");
        return [await ctx.fs.readFile("/afs/log"), (await ctx.sh("diff /tmp/random /afs/random")).exitCode];
        """,
    )
    run.finish_task("suspend")
    assert run.wait_for_output() == ["once\n", 0]


def test_large_file_read_gives_the_original_content_on_replay(worker):
    run = DurableRun(
        worker,
        """
        const path = `/afs/${ctx.run.id}`, text = '"😀\\n'.repeat(200_000);
        await ctx.fs.writeFile(path, text);
        const content = await ctx.fs.readFile(path);
        await ctx.fs.rm(path);
        await ctx.step.agentTask("suspend");
        return content === text;
        """,
    )
    run.finish_task("suspend")
    assert run.wait_for_output() is True


def test_shell_commands_give_the_same_output_on_replay(worker):
    run = DurableRun(
        worker,
        """
        const { stdout } = await ctx.sh(`cd /tmp; touch -d '2 days ago' old; echo '{"n": 1}' > new
          date +%s%N; echo $EPOCHREALTIME; stat -c %y old new; jq -c '[.n, now]' new
          find . -type f -mmin -1 -exec jq .n {} +; awk 'BEGIN { srand(); print rand(), systime() }'`);
        await ctx.fs.writeFile(`/afs/${ctx.run.id}`, stdout);
        await ctx.step.agentTask("suspend");
        return [stdout, await ctx.fs.readFile(`/afs/${ctx.run.id}`)];
        """,
    )
    run.finish_task("suspend")
    replayed, original = run.wait_for_output()
    assert (replayed, len(original.splitlines())) == (original, 7)


def test_race_has_the_same_winner_on_replay(worker):
    run = DurableRun(
        worker,
        """
        const late = new Promise((resolve) => setTimeout(resolve, 3_600_000, "timer"));
        const winner = await Promise.race([ctx.step.agentTask("a"), ctx.step.agentTask("b"), late]);
        await ctx.step.agentTask("suspend");
        const timer = new Promise((resolve) => setTimeout(resolve, 300, "timer"));
        return [winner, await Promise.race([ctx.step.sleep("long", { ms: 60_000 }), timer])];
        """,
    )
    run.finish_task("b", "b")
    run.finish_task("a", "a")
    run.finish_task("suspend")
    assert run.wait_for_output() == ["b", "timer"]
    assert run.get_steps()["long"]["status"] == "cancelled"


ACTIONS = st.sampled_from(["write", "read", "timer", "sleep", "script", "rejected"])
BRANCHES = """
    const results = [];
    const actions = {
      write: () => ctx.swarm.kv_incr({ key: args.key }).then(({ data }) => data.value),
      read: () => ctx.swarm.kv_getOrNull({ key: args.key }).then((entry) => entry?.value),
      timer: () => new Promise((resolve) => setTimeout(resolve, Math.random() * 6)),
      sleep: (label) => ctx.step.sleep(label, { ms: Math.random() * 6 }),
      script: (label) => ctx.step.swarmScript(label, { source: "export default Math.random" }),
      rejected: () => ctx.swarm.kv_incr({}).then(({ status }) => status),
    };
    await Promise.all(args.branches.map(async (branch, b) => {
      for (const [n, name] of branch.entries()) {
        const value = await actions[name](`${b}.${n}`);
        results.push([b, n, value ?? null, Date.now(), Math.random()]);
      }
    }));
    await ctx.step.agentTask("suspend", { task: JSON.stringify(results) });
    return results.length;
"""


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(ACTIONS, min_size=1, max_size=5), min_size=2, max_size=4))
def test_any_interleaving_is_replayed_exactly(each_server, branches):
    """The last step's config contains all results in order, so a different order would fail the run."""
    key, operator = create_unique_name("k"), each_server.operator
    run = DurableRun(operator, BRANCHES, {"branches": branches, "key": key})
    run.finish_task("suspend")
    assert run.wait_for_output() == sum(map(len, branches))


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ('for (const ms of [1, 2]) await ctx.step.sleep("delay", { ms });', ["delay", "`config`"]),
        ('while (true) await ctx.step.sleep("delay", { ms: 1 });', ["delay", 100]),
        ("ctx.swarm.kv_incr({});", ["UnreadFailure", "kv_incr", "`success`"]),
        ("await new Promise(() => {});", ["TimeoutError", "promise"]),
    ],
)
def test_script_error_fails_the_run_and_names_the_cause(worker, body, names):
    assert_names(DurableRun(worker, body).wait_for_error(), *names)


def test_divergent_replay_stops_before_it_repeats_a_write(worker, operator):
    def set_region(value):
        operator.request_json(
            "PUT", "/api/config", {"scope": "agent", "scopeId": worker.id, "key": "REGION", "value": value}
        )

    set_region("north")
    run = DurableRun(
        worker,
        """
        const { data } = await ctx.swarm.config_get({ key: "REGION" });
        await ctx.swarm.kv_incr({ key: data.configs[0].value });
        await ctx.step.agentTask("suspend");
        """,
    )
    run.wait_for_step("suspend")
    read = run.get_details(includeCalls=True)["journal"][0]
    assert (read["stepType"], read["config"], read.get("result")) == ("config_get", None, None)
    set_region("south")
    run.finish_task("suspend")
    assert_names(run.wait_for_error(), "replay", "kv_incr")
    assert (get_counter(worker, "north"), get_counter(worker, "south")) == (1, 0)
    assert ("onUnmatched" in run.resume().wait_for_error(), get_counter(worker, "south")) == (True, 0)
    assert worker.server.run_command("run", "resume", run.id, "--on-unmatched", "continue").returncode == 0
    run.wait_for_output()
    assert get_counter(worker, "south") == 1


def test_interrupted_step_continues_with_its_version_and_seed(worker):
    inner = """
        const id = crypto.randomUUID();
        await ctx.swarm.kv_incr({ key: "before" });
        await ctx.swarm.kv_set({ key: "id", value: [id, Date.now()] });
        while (!(await ctx.swarm.kv_getOrNull({ key: "go" }))) await new Promise((go) => setTimeout(go, 20));
        return id;
    """
    worker.call_tool("script-upsert", name="inner", source=build_durable_source(inner))
    run = DurableRun(
        worker,
        'return (await Promise.all([ctx.step.swarmScript("s", { name: "inner" }), ctx.step.agentTask("t")]))[0];',
    )
    first = wait_until(lambda: get_counter(worker, "id"))
    assert run.get_steps()["s"]["status"] == "running"
    run.finish_task("t", status="failed", failureReason="not yet")
    run.wait_for_error()
    worker.call_tool("script-upsert", name="inner", source=build_durable_source('return "version 2";'))
    worker.request_json("PUT", "/api/kv/go", {"value": True})
    run.resume().finish_task("t")
    envelope = run.wait_for_output()
    assert (envelope["result"], envelope["script"]["version"]) == (first[0], 1)
    assert (get_counter(worker, "before"), get_counter(worker, "id")) == (1, first)
