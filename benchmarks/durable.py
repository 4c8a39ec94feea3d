"""Durable runs: steps, resumption, fan-out and suspended runs."""

import operator
import time
from collections.abc import Callable

from benchmarks.environment import Server, start_server
from benchmarks.timing import Timing, measure_calls, print_header, report_result
from swarmlet.core.clock import now_ms, to_epoch_ms
from swarmlet.sandbox.process_pool import SURPLUS_IDLE_SECONDS
from tests.durable.support import DurableRun, build_durable_source
from tests.harness import Client, wait_until

STEPS = 'for (let n = 0; n < 20; n++) await ctx.step.swarmScript(`step-${n}`, { name: "echo", args: n });'
WAIT = 'await ctx.step.agentTask("wait");'
FAN_OUT = "await Promise.all(Array.from({ length: args }, (_, n) => ctx.step.agentTask(`task-${n}`)));"


def measure_steps(agent: Client) -> None:
    def launch_and_poll(_: int) -> None:
        run = DurableRun(agent, STEPS)
        while (status := run.get_details()["run"]["status"]) == "running":
            time.sleep(0.01)
        assert status == "completed"

    agent.call_tool("script-upsert", name="echo", source=build_durable_source("return args;"))
    report_result(
        "20 script steps, from launch to result", measure_calls(launch_and_poll, sample_count=30, warm_up_count=2)
    )


def measure_resumption(agent: Client) -> None:
    seconds = []
    for _ in range(30):
        run = DurableRun(agent, WAIT)
        task_id = run.wait_for_step("wait")["taskId"]
        time.sleep(0.1)
        started_at = now_ms()
        agent.request_json("POST", f"/api/tasks/{task_id}/finish", {"status": "completed"})
        seconds.append((to_epoch_ms(run.wait_for_end()["finishedAt"]) - started_at) / 1000)
    report_result("From a task's end to the end of its suspended run", Timing.from_seconds(seconds))


def measure_fan_out(server: Server, agent: Client, task_count: int) -> None:
    """The tasks finish one at a time, so a replay after each task would take quadratic time."""
    before = server.get_cpu_seconds()
    run = DurableRun(agent, FAN_OUT, task_count)
    wait_until(lambda: run.get_details(limit=0).get("journalTotal") == task_count, 600)
    for step in run.get_details(limit=task_count)["journal"]:
        agent.request_json("POST", f"/api/tasks/{step['taskId']}/finish", {"status": "completed"})
        time.sleep(0.01)
    run.wait_for_output(600)
    report_result(
        f"Fan-out to {task_count:,} tasks",
        f"{(server.get_cpu_seconds() - before) / task_count * 1000:.2f} ms of CPU a task",
    )


def measure_suspended_runs(server: Server, agent: Client, count: int) -> None:
    def count_waiting_steps() -> int:
        sql = "SELECT count(*) FROM script_run_journal WHERE status = 'waiting'"
        time.sleep(0.5)
        return agent.request_json("POST", "/api/db-query", {"sql": sql})["rows"][0][0]

    before, started_at = read_idle_usage(server, count_waiting_steps), time.perf_counter()
    for _ in range(count):
        DurableRun(agent, WAIT)
    wait_until(lambda: count_waiting_steps() == count, 3600)
    report_result(
        f"Launching and suspending {count:,} runs", f"{count / (time.perf_counter() - started_at):.0f} a second"
    )
    after = read_idle_usage(server, count_waiting_steps)
    server_mb, children_mb, process_count = map(operator.sub, after, before, strict=False)
    report_result(
        f"{count:,} suspended runs",
        f"server {server_mb:+.0f} MB, its children {children_mb:+.0f} MB, {process_count:+} processes",
    )


def read_idle_usage(server: Server, query: Callable[[], int]) -> tuple[float, float, int]:
    """Return the server's memory, its children's memory and the process count, after surplus sandboxes stop."""
    query()
    time.sleep(SURPLUS_IDLE_SECONDS + 1)
    return *server.get_memory_mb(), len(server.list_processes())


def run_benchmark() -> None:
    print_header("Case", "Result")
    with start_server() as server:
        agent = server.add_agent()
        measure_steps(agent)
        measure_resumption(agent)
        for task_count in (125, 1000):
            measure_fan_out(server, agent, task_count)
    with start_server() as server:
        agent = server.add_agent()
        DurableRun(agent, "return 0;").wait_for_output()
        measure_suspended_runs(server, agent, 10_000)
