"""First-use latency, and latency under load, which a warm loop does not show."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.database_seeder import LARGE
from benchmarks.environment import start_server
from benchmarks.samples import sample_text
from benchmarks.timing import Timing, measure_calls, print_header, report_result, report_single_call, time_call
from tests.durable.support import build_durable_source
from tests.harness import wait_until
from tests.scripts.languages.support import build_python_script

ECHO_BODY = "return args"
ZOD_SOURCE = 'import { z } from "zod";\nexport const argsSchema = z.number();\n' + build_durable_source(ECHO_BODY)
SLEEPING_RUN_COUNT = 100
IDLE_SECONDS = 10
"""Long enough for the type checkers to start, and for 50 idle processes to collect their garbage."""


def measure_first_scripts(server):
    def add_new_agent(_):
        time.sleep(0.5)
        return server.add_agent()

    report_result(
        "An agent's first script",
        measure_calls(
            lambda agent: agent.evaluate_script(ECHO_BODY, 1),
            10,
            0,
            build_argument=add_new_agent,
            time_budget_seconds=9,
        ),
    )
    with_zod = measure_calls(
        lambda agent: agent.evaluate_script("", 1, source=ZOD_SOURCE),
        10,
        0,
        build_argument=add_new_agent,
        time_budget_seconds=9,
    )
    report_result("The same, with a zod schema", with_zod)


def measure_round_robin(server):
    agents = [server.add_agent() for _ in range(50)]
    seconds = [time_call(agent.evaluate_script, ECHO_BODY, number) for number in range(21) for agent in agents]
    report_result("50 new agents' first scripts, back to back", Timing.from_seconds(seconds[:50]))
    report_result("The same 50 agents afterwards, in round-robin order", Timing.from_seconds(seconds[50:]))
    report_result("… memory of their sandboxes and the type checkers", f"{server.get_memory_mb()[1]:,.0f} MB")
    time.sleep(IDLE_SECONDS)
    report_result(f"… after {IDLE_SECONDS} idle seconds", f"{server.get_memory_mb()[1]:,.0f} MB")


@contextmanager
def start_background_runs(server):
    """Yield the agent that owns the runs. Exiting kills the server, because the runs do not finish."""
    busy_agent = server.add_agent()
    busy_agent.call_tool("kv-incr", key="started", by=0)
    with ThreadPoolExecutor(SLEEPING_RUN_COUNT + 1) as threads:
        runs = []

        def start_runs(count, body):
            body = f'await ctx.swarm.kv_incr({{ key: "started" }}); {body}'
            runs.extend(
                threads.submit(busy_agent.clone_client().run_script, body, timeoutMs=300_000) for _ in range(count)
            )
            wait_until(lambda: busy_agent.request_json("GET", "/api/kv/started")["value"] == len(runs))

        try:
            start_runs(SLEEPING_RUN_COUNT, "await new Promise((resolve) => setTimeout(resolve, 290_000));")
            start_runs(1, "while (true);")
            yield busy_agent
            assert not any(run.done() for run in runs), "a background run finished before the measurement"
        finally:
            server.process.kill()


def measure_under_load(server):
    other = server.add_agent()
    with start_background_runs(server) as busy_agent:
        for name, agent in (
            ("A short script during 100 sleeping runs and a busy loop", other),
            ("… by the same agent", busy_agent),
        ):
            report_result(
                name, measure_calls(lambda number, agent=agent: agent.evaluate_script(ECHO_BODY, number), 500, 0)
            )
        report_result("… memory of the sandboxes", f"{server.get_memory_mb()[1]:,.0f} MB")


def measure_large_results(server):
    agent = server.add_agent()
    rows = "return Array.from({ length: 50_000 }, (_, id) => ({ id, text: args }))"
    padded = sample_text(60)[:180].encode("ascii", "replace").decode()
    report_result("A result of 10 MB", measure_calls(lambda _: agent.evaluate_script(rows, padded), 10, 0))
    query = {"sql": "SELECT id, status, agentId, createdAt FROM agent_tasks LIMIT 100000"}
    report_result(
        "100,000 rows from `db_query`, by REST",
        measure_calls(lambda _: agent.request_json("POST", "/api/db-query", query), 10, 0),
    )
    count_rows_body = "return (await ctx.swarm.db_query(args)).data.rows.length"
    report_result("… into a script", measure_calls(lambda _: agent.evaluate_script(count_rows_body, query), 10, 0))


def save_script(agent):
    agent.call_tool("script-upsert", name="first", source=ZOD_SOURCE)


def measure_first_save(server):
    time.sleep(IDLE_SECONDS)
    agent = server.add_agent()
    report_single_call(f"The first save, {IDLE_SECONDS} seconds after the server starts", lambda: save_script(agent))


def measure_first_uses(server):
    """Each case starts a process or loads an index, which is released after an idle timeout."""
    agent = server.add_agent()
    report_single_call("A save immediately after the server starts", lambda: save_script(agent))
    report_single_call(
        "The first Python script",
        lambda: agent.evaluate_script("", source=build_python_script("return 1"), language="python"),
    )
    report_single_call("The first `db_query`", lambda: agent.call_tool("db-query", sql="SELECT 1"))
    report_single_call(
        "The first search of 100,000 memories", lambda: agent.call_tool("memory-search", query=sample_text(6))
    )


def run_benchmark():
    print_header("Case", "Result")
    with start_server() as server:
        measure_first_save(server)
        measure_first_scripts(server)
    with start_server() as server:
        measure_round_robin(server)
    with start_server() as server:
        measure_under_load(server)
    with start_server(LARGE) as server:
        measure_first_uses(server)
        measure_large_results(server)
