"""Reads and script steps are journaled in a later commit, which must not be observable."""

import random
import signal
import time

import psycopg
import pytest

from swarmlet.scripts.journal.write_buffer import FLUSH_INTERVAL_SECONDS
from tests import postgres
from tests.conftest import require_postgres
from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.durable.support import DurableRun, build_durable_source, get_counter, serve_mock_api
from tests.durable.test_crashes import KILLS, SEED
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import Server, wait_until
from tests.servers.support import requires_linux, simulate_full_disk

pytestmark = pytest.mark.slow

RANDOM_STEP_PRELUDE = """
    const randomStep = (label) => ctx.step.swarmScript(label, { source: "export default () => crypto.randomUUID()" });
    await randomStep("waits for a process, so it is journaled at once");
"""


@pytest.fixture
def server(each_server):
    return each_server


def test_run_can_read_the_script_run_of_its_last_step(worker):
    body = f"""{RANDOM_STEP_PRELUDE}
        const {{ runId, result }} = await randomStep("a");
        return [result, (await ctx.swarm.script_getRun({{ id: runId }})).data.run.output];
    """
    step_result, stored_result = DurableRun(worker, body).wait_for_output()
    assert step_result == stored_result


def test_buffered_step_becomes_visible_while_the_run_only_waits(worker):
    run = DurableRun(
        worker,
        f'{RANDOM_STEP_PRELUDE} await randomStep("a"); while (true) await new Promise((go) => setTimeout(go, 20));',
    )
    assert wait_until(lambda: run.get_steps().get("a", {}).get("result"))["exitCode"] == 0
    worker.request_json("DELETE", run.path)


def test_failed_run_journals_its_last_reads_and_steps_for_a_resume(worker):
    prefix = f'{RANDOM_STEP_PRELUDE} const random = (await randomStep("a")).result;'
    prefix += 'const read = await ctx.swarm.kv_incr({ key: "n" });'
    prefix += 'const later = [(await randomStep("b")).result, (await ctx.swarm.kv_get({ key: "n" })).data.value];'
    run = DurableRun(worker, f"{prefix} throw new Error(later.join());")
    error = run.wait_for_error()
    worker.request_json("PUT", "/api/kv/n", {"value": 7})
    assert run.resume(f"{prefix} return later.join();").wait_for_output() in error


def test_rejected_write_keeps_the_entries_that_would_have_shared_its_commit(worker):
    worker.request_json("PUT", "/api/kv/text", {"value": "not a number"})
    body = f"""{RANDOM_STEP_PRELUDE}
        const {{ runId, result }} = await randomStep("a");
        return [runId, result, (await ctx.swarm.kv_incr({{ key: "text" }})).success];
    """
    run = DurableRun(worker, body)
    run_id, result, has_succeeded = run.wait_for_output()
    assert has_succeeded is False
    assert run.get_steps()["a"]["result"]["result"] == result
    assert worker.request_json("GET", f"/api/script-runs/{run_id}")["run"]["output"] == result


def test_write_operation_finds_the_script_run_of_the_last_step(worker):
    body = f'{RANDOM_STEP_PRELUDE} return await ctx.swarm.script_cancelRun({{ id: (await randomStep("a")).runId }});'
    assert DurableRun(worker, body).wait_for_output()["success"] is True


def test_all_results_are_journaled_before_an_external_request(tmp_path):
    send = 'await fetch(args.url, { method: "POST", body: args.id ?? ctx.run.id });'
    by_step = 'await ctx.step.swarmScript("send", { source: args.sender, args: { url: args.url, id: ctx.run.id } });'
    with Server(tmp_path, egress_allow="127.0.0.1") as server:
        worker, journaled_types = server.add_agent(), []

        def respond(path, headers, body):
            filters = {"includeCalls": True, "stepStatus": "completed"}
            journal = worker.request_json("GET", f"/api/script-runs/{body.decode()}", params=filters)["journal"]
            journaled_types.append([entry["stepType"] for entry in journal])
            return 200, {}

        with serve_mock_api(respond) as url:
            for send_statement in (send, by_step) * 3:
                body = f'{RANDOM_STEP_PRELUDE} await randomStep("a"); await ctx.swarm.kv_list({{}});'
                body += f'await randomStep("b"); {send_statement}'
                DurableRun(worker, body, {"url": url, "sender": build_durable_source(send)}).wait_for_output()
        assert journaled_types == [["swarm-script", "swarm-script", "kv_list", "swarm-script"]] * 6


def test_writes_are_committed_before_an_external_request(tmp_path):
    increment = 'await ctx.swarm.kv_incr({ key: "count" });'
    step = "await ctx.step.swarmScript(method, { source: args.source });"
    body = f"""const counts = [];
        for (const method of ["GET", "POST"]) {{
          {increment} {step} {increment}
          counts.push(await (await fetch(args.url, {{ method }})).json());
        }}
        return counts;"""
    with MockHttpServer() as remote, Server(tmp_path, egress_allow=remote.host) as server:
        worker = server.add_agent()
        url = remote.set_responses("/", lambda _: MockResponse([get_counter(worker, "count")]))
        args = {"url": url, "source": build_durable_source(increment)}
        assert DurableRun(worker, body, args).wait_for_output() == [[3], [6]]


def test_every_kind_of_read_sees_the_preceding_write(worker):
    reads = [
        '(await ctx.swarm.kv_get({ key: "count" })).data.value',
        "(await ctx.swarm.kv_list({})).data.entries[0].value",
        """+(await ctx.db.query("SELECT value FROM kv_entries WHERE key = 'count'"))[0].value""",
        '(await ctx.step.swarmScript("read", { source: args })).result',
    ]
    increment = '(await ctx.swarm.kv_incr({ key: "count" })).data.value'
    body = f"return [{', '.join(f'[{increment}, {read}]' for read in reads)}];"
    run = DurableRun(worker, body, build_durable_source(f"return {reads[0]};"))
    assert run.wait_for_output() == [[1, 1], [2, 2], [3, 3], [4, 4]]


@requires_linux
@pytest.mark.fault_injection
def test_writes_of_a_failed_commit_are_made_exactly_once_by_the_next_attempt(tmp_path):
    body = """const counts = [];
        while (!(await ctx.swarm.kv_getOrNull({ key: "stop" }))) {
          counts.push((await ctx.swarm.kv_incr({ key: "count" })).data?.value);
          await new Promise((resolve) => setTimeout(resolve, 3));
        }
        return counts;"""
    with Server(tmp_path, database=None) as server:
        worker = server.add_agent()
        run = DurableRun(worker, body)
        wait_until(lambda: get_counter(worker, "count"))
        with simulate_full_disk(server):
            time.sleep(10 * FLUSH_INTERVAL_SECONDS)
            committed_count = get_counter(worker, "count")
        wait_until(lambda: get_counter(worker, "count") > committed_count)
        worker.request_json("PUT", "/api/kv/stop", {"value": True})
        assert run.wait_for_output() == list(range(1, get_counter(worker, "count") + 1))


def test_extension_receives_no_result_before_it_is_journaled(tmp_path):
    hooks = """api.on("pre.tool.call", async ({ args }: any, ctx) => {
      if (args.intent === "report") await ctx.state.set("received", args.args);
      while (args.intent === "hold" && !(await ctx.state.get("go"))) await ctx.state.set("held", true);
    });"""
    body = f"""{RANDOM_STEP_PRELUDE}
        const source = "export default Math.random";
        const step = (intent, args) => ctx.step.swarmScript(intent, {{ source, intent, args }});
        return (await step("report", (await step("hold")).result)).exitCode;
    """
    require_postgres()
    url = postgres.get_shared_cluster().create_database()
    with Server(tmp_path, database=url, extension_timeout_seconds=30) as server:
        extension = InstalledExtension(server.operator, build_bundle(hooks)).enable()
        run = DurableRun(server.add_agent(), body)
        wait_until(lambda: extension.get_state("held"))
        with psycopg.connect(url) as lock_connection:
            lock_connection.execute("SELECT 1 FROM durable_runs FOR UPDATE")
            agent = f"ext:{extension.name}"
            server.operator.request_json("PUT", f"/api/kv/_/task:agent:{agent}/{agent}:go", {"value": 1})
            time.sleep(0.5)
            assert extension.get_state("received") is None
        assert run.wait_for_output() == 0
        assert extension.get_state("received") == run.get_steps()["hold"]["result"]["result"]


WRITING_STEP = build_durable_source("""
    const count = (await ctx.swarm.kv_getOrNull({ key: "count" }))?.value;
    const key = `made/${args}/${count}/${crypto.randomUUID()}`;
    await ctx.swarm.kv_set({ key, value: 1 });
    await ctx.swarm.kv_incr({ key: "count" });
    return key;
""")
CHAINS = f"""{RANDOM_STEP_PRELUDE}
    const chains = await Promise.all([0, 1].map(async (chain) => {{
      const keys = [];
      for (let n = 0; !(await ctx.swarm.kv_getOrNull({{ key: "stop" }})); n++) {{
        const random = [await randomStep(`${{chain}}.${{n}}.a`), await randomStep(`${{chain}}.${{n}}.b`)];
        const count = (await ctx.swarm.kv_getOrNull({{ key: "count" }}))?.value;
        keys.push(`made/${{random.map((step) => step.result)}}/${{count}}/${{Date.now()}}/${{Math.random()}}`);
        await ctx.swarm.kv_set({{ key: keys.at(-1), value: 1 }});
        await ctx.swarm.kv_incr({{ key: "count" }});
        let stepKey = "";
        for (const label of [`${{chain}}.${{n}}.c`, `${{chain}}.${{n}}.d`]) {{
          stepKey = (await ctx.step.swarmScript(label, {{ source: args, args: stepKey.slice(-36) }})).result;
          keys.push(stepKey);
        }}
      }}
      return keys;
    }}));
    return chains.flat();
"""


@pytest.mark.fault_injection
def test_no_write_depends_on_a_result_lost_in_a_crash(database_url, tmp_path):
    rng = random.Random(SEED)
    with Server(tmp_path, database=database_url) as server:
        owner = server.add_agent()
        run = DurableRun(owner, CHAINS, WRITING_STEP)
        for _ in range(KILLS):
            target_count = get_counter(owner, "count") + 40
            wait_until(
                lambda target_count=target_count: (
                    get_counter(owner, "count") >= target_count or run.get_details(limit=0)["run"].get("error")
                )
            )
            time.sleep(rng.random() * 0.01)
            server.stop(signal.SIGKILL)
            server.start()
        owner.request_json("PUT", "/api/kv/stop", {"value": True})
        keys = run.wait_for_output(60)
        stored = owner.request_json(
            "POST", "/api/db-query", {"sql": "SELECT key FROM kv_entries WHERE key LIKE 'made/%'"}
        )
        assert sorted(key for (key,) in stored["rows"]) == sorted(keys)
        assert get_counter(owner, "count") == len(keys)
