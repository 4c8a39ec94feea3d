"""Throughput of one and of two servers on one PostgreSQL database, and the load on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

from benchmarks.environment import Server, create_temporary_directory, list_process_tree, sum_cpu_seconds
from benchmarks.timing import format_number, print_header, print_row
from tests import postgres
from tests.durable.support import build_durable_source

CLIENT_COUNT, DURATION_SECONDS = 16, 2
MAX_WARM_UP_PERIODS = 10
READ_AND_WRITE = build_durable_source('await ctx.swarm.kv_get({ key: "k" }); await ctx.swarm.kv_incr({ key: "k" });')
FIVE_WRITES = build_durable_source('for (let n = 0; n < 5; n++) await ctx.swarm.kv_incr({ key: "k" });')
STATEMENTS = "SELECT coalesce(sum(calls), 0)::float8, pg_current_wal_lsn() - '0/0' FROM pg_stat_statements"


def complete_task(call):
    call("POST", "/api/tasks/action", {"action": "create", "task": "work"})
    trigger = call("GET", "/api/poll?waitMs=5000")["trigger"]
    call("POST", f"/api/tasks/{trigger['taskId']}/finish", {"status": "completed"})


def run_script(call):
    envelope = call("POST", "/api/scripts/run", {"source": READ_AND_WRITE})
    assert envelope["exitCode"] == 0, envelope


def run_durable_script(call):
    path = f"/api/script-runs/{call('POST', '/api/script-runs', {'source': FIVE_WRITES})['id']}?limit=0"
    status = "running"
    while status == "running":
        time.sleep(0.2)
        status = call("GET", path)["run"]["status"]
    assert status == "completed"


def measure_cluster(cluster, data, server_count):
    url = cluster.create_database()
    (pid,) = cluster.execute_as_admin("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'").fetchone()
    with ExitStack() as stack, ThreadPoolExecutor(CLIENT_COUNT) as threads:
        servers = [stack.enter_context(Server(data, database=url)) for _ in range(server_count)]
        calls = [servers[number % server_count].add_agent().request_json for number in range(CLIENT_COUNT)]

        def read_counters():
            statements, log_bytes = cluster.execute_as_admin(STATEMENTS).fetchone()
            server_seconds = sum(server.get_cpu_seconds() for server in servers)
            postgres_seconds = sum_cpu_seconds(list_process_tree(psutil.Process(pid).parent()))
            return statements, float(log_bytes) / 1000, postgres_seconds * 1000, server_seconds * 1000

        def repeat_until(workload, deadline):
            def run_client(call):
                call_count = 0
                while not call_count or time.perf_counter() < deadline:
                    workload(call)
                    call_count += 1
                return call_count

            return sum(threads.map(run_client, calls))

        def list_process_ids():
            return {process.pid for server in servers for process in server.list_processes()}

        def measure_period(workload):
            """Return the calls per second, the number of processes that were started, and the costs of one call."""
            process_ids, before, started_at = list_process_ids(), read_counters(), time.perf_counter()
            call_count = repeat_until(workload, started_at + DURATION_SECONDS)
            rate = call_count / (time.perf_counter() - started_at)
            costs = [(end - start) / call_count for start, end in zip(before, read_counters(), strict=True)]
            return rate, len(list_process_ids() - process_ids), costs

        for name, workload in (
            ("A task", complete_task),
            ("A script", run_script),
            ("A durable run", run_durable_script),
        ):
            repeat_until(workload, time.perf_counter() + DURATION_SECONDS / 4)
            # Any server may execute a durable run, so each server in time starts a sandbox process for every agent.
            for _ in range(MAX_WARM_UP_PERIODS):
                rate, start_count, costs = measure_period(workload)
                label = f"{name}, starting {start_count} processes" if start_count else name
                print_row(label, server_count, f"{rate:,.0f}", *map(format_number, costs))
                if not start_count:
                    break
        (sessions,) = cluster.execute_as_admin(
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'swarmlet'"
        ).fetchone()
        print_row(f"… over {sessions} connections", server_count, *[""] * 5)


def run_benchmark():
    if postgres.find_bin_directory() is None:
        print("\nSkipped: PostgreSQL is not installed.")
        return
    print_header("16 clients", "Servers", "Per second", "Statements each", "kB of WAL", "PostgreSQL, ms", "Servers, ms")
    with create_temporary_directory() as data, postgres.Cluster() as cluster:
        cluster.execute_as_admin("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        cluster.stop("fast")
        cluster.start()
        cluster.execute_as_admin("CREATE EXTENSION pg_stat_statements")
        for count in (1, 2):
            measure_cluster(cluster, data, count)
