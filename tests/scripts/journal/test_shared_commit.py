"""On SQLite a script's consecutive writes share a commit. Only scripts may see a write before it is durable."""

import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.extensions.support import InstalledExtension, build_bundle
from tests.harness import Server, wait_until
from tests.scripts.journal.support import get_kv_value
from tests.servers.support import requires_linux, simulate_full_disk

INCREMENT = '(await ctx.swarm.kv_incr({ key: "count" })).data.value'
# While a background write is in progress, the increment is not deferred and fails at once, so it is retried.
LOSE_WRITE = """await fetch(args + "/fill");
  while (!(await ctx.swarm.kv_incr({ key: "count" })).success) await fetch(args + "/retry");
  const isCommitted = await fetch(args + "/after").then(() => true, () => false);
  await new Promise((resolve) => setTimeout(resolve, 500));"""


@pytest.fixture(scope="module")
def remote():
    with MockHttpServer() as remote:
        yield remote


@pytest.fixture(scope="module")
def server(tmp_path_factory, remote):
    with Server(tmp_path_factory.mktemp("data"), database=None, egress_allow=remote.host) as server:
        yield server


def read_committed_count(agent):
    with closing(sqlite3.connect(agent.server.data / "swarmlet.db")) as connection:
        query = "SELECT coalesce(max(value), 0) FROM kv_entries WHERE namespace = ? AND key = 'count'"
        return int(connection.execute(query, [f"task:agent:{agent.id}"]).fetchone()[0])


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_writes_are_committed_before_an_outgoing_request_and_before_the_response(worker, remote, method):
    url = remote.set_responses("/", lambda _: MockResponse([read_committed_count(worker)]))
    script = f"""const counts = [];
      for (let round = 0; round < 3; round++) {{
        {INCREMENT}; {INCREMENT};
        counts.push(...await (await fetch(args, {{ method: "{method}" }})).json());
      }}
      return [...counts, {INCREMENT}];"""
    assert worker.evaluate_script(script, url) == [2, 4, 6, 7]
    assert read_committed_count(worker) == 7


def test_every_kind_of_read_sees_the_preceding_write(worker):
    reads = [
        '(await ctx.swarm.kv_get({ key: "count" })).data.value',
        "(await ctx.swarm.kv_list({})).data.entries[0].value",
        """+(await ctx.swarm.db_query({ sql: "SELECT value FROM kv_entries WHERE key = 'count'" })).data.rows[0][0]""",
        "(await ctx.swarm.script_run({ source: args })).data.result",
    ]
    nested_source = f"export default async (_: unknown, ctx: any) => {reads[0]}"
    script = f"return [{', '.join(f'[{INCREMENT}, {read}]' for read in reads)}];"
    assert worker.evaluate_script(script, nested_source) == [[1, 1], [2, 2], [3, 3], [4, 4]]


def test_write_is_committed_before_an_extension_receives_it(worker, operator, remote):
    observed_counts = []
    url = remote.set_responses("/", lambda _: observed_counts.append(read_committed_count(worker)) or MockResponse())
    hooks = f'api.on("pre.tool.call", async (event) => {{ if (event.tool === "kv-incr") await fetch("{url}"); }});'
    extension = InstalledExtension(operator, build_bundle(hooks)).enable()
    try:
        worker.evaluate_script(f"{INCREMENT}; {INCREMENT}; {INCREMENT};")
    finally:
        extension.post("disable")
    assert observed_counts == [0, 1, 2]


@pytest.mark.fault_injection
def test_killing_the_server_loses_no_observed_write_and_a_retry_repeats_none(server, worker):
    script = f"let count; for (let index = 0; index < 1000; index++) count = {INCREMENT}; return count;"
    with ThreadPoolExecutor(1) as threads:
        threads.submit(worker.run_script, script, idempotencyKey="count")
        observed_count = wait_until(lambda: get_kv_value(worker, "count"), interval_seconds=0.001)
        server.stop(signal.SIGKILL)
    server.start()
    assert get_kv_value(worker, "count") >= observed_count
    assert worker.evaluate_script(script, idempotencyKey="count") == get_kv_value(worker, "count") == 1000


@requires_linux
@pytest.mark.fault_injection
def test_lost_commit_fails_the_run_and_its_later_calls_even_if_the_script_ignores_errors(server, worker, remote):
    script = f"""{LOSE_WRITE}
      {INCREMENT};
      await fetch(args + "/after", {{ method: "POST" }}).catch(() => null);
      return "completed";"""
    error = run_with_full_disk(worker, remote, source=build_source(script), args=remote.url)
    assert error["code"] == get_expected_code(remote)
    assert (remote.count_requests("/after"), read_committed_count(worker)) == (0, 0)


@requires_linux
@pytest.mark.fault_injection
def test_nested_run_whose_write_was_lost_is_not_listed_as_completed(worker, remote):
    source = build_source("await ctx.swarm.script_run(args);")
    nested_run = {"source": build_source(LOSE_WRITE), "args": remote.url}
    error = run_with_full_disk(worker, remote, source=source, args=nested_run)
    assert error["code"] == get_expected_code(remote)
    assert worker.call_tool("list-script-runs")["data"]["total"] == 0


@requires_linux
@pytest.mark.fault_injection
def test_cancelled_run_whose_write_was_lost_can_be_retried_by_its_key(worker, remote):
    nested_source = build_source(f"""{INCREMENT}; {LOSE_WRITE}
      if (!isCommitted) await new Promise((resolve) => setTimeout(resolve, 60_000));""")
    nested_run = {"source": nested_source, "args": remote.url, "idempotencyKey": "nested"}
    source = build_source("await ctx.swarm.script_run(args);")
    assert run_with_full_disk(worker, remote, source=source, args=nested_run, timeoutMs=5000)["exitCode"] != 0
    assert read_committed_count(worker) == 1
    assert worker.request_json("POST", "/api/scripts/run", nested_run)["exitCode"] == 0
    assert read_committed_count(worker) == 2


@requires_linux
@pytest.mark.fault_injection
def test_run_whose_later_write_was_lost_can_be_resumed_immediately(worker, remote):
    error = run_with_full_disk(worker, remote, source=build_source(f"{INCREMENT}; {LOSE_WRITE}"), args=remote.url)
    assert (error["code"], read_committed_count(worker)) == ("run_cut_off", 1)
    assert worker.request_json("POST", "/api/scripts/run", {"resumeFrom": error["runId"]})["exitCode"] == 0
    assert read_committed_count(worker) == 2


def build_source(script):
    return f"export default async function (args: any, ctx: any) {{ {script} }}"


def run_with_full_disk(worker, remote, **arguments):
    """Returns the response body. The disk is full from the first request for `/fill` until a `fetch` has failed."""
    server = worker.server
    with ThreadPoolExecutor(1) as threads, ExitStack() as outage:
        failure_count = count_failed_fetches(server)
        remote.requests.clear()
        remote.set_responses("/after", MockResponse())
        remote.set_responses("/retry", MockResponse())
        remote.set_responses(
            "/fill", lambda _: outage.enter_context(simulate_full_disk(server)) or MockResponse(), MockResponse()
        )
        running = threads.submit(worker.request, "POST", "/api/scripts/run", arguments)
        wait_until(lambda: count_failed_fetches(server) > failure_count)
    return running.result().json()


def get_expected_code(remote):
    """The outcome of a write whose own commit failed is unknown, so its run is reported as resumable."""
    return "run_cut_off" if remote.count_requests("/retry") else "storage_full"


def count_failed_fetches(server):
    samples = server.operator.request("GET", "/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in samples if '"fetch"' in line and 'outcome="error"' in line)
