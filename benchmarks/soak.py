"""Ten minutes of mixed load at a fixed rate, to check that memory and the write-ahead log stop growing."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from benchmarks.database_seeder import SMALL
from benchmarks.environment import start_server
from benchmarks.fixtures import Fixtures
from benchmarks.interfaces import bind_mcp_call, bind_python_call, bind_rest_call, bind_typescript_call
from benchmarks.samples import sample_text, sample_word
from benchmarks.timing import Timing, print_header, print_row, time_call
from tests.durable.support import build_durable_source

MINUTES, AGENT_COUNT, ROUNDS_PER_SECOND = 10, 5, 1
"""Each agent makes one round of 11 to 13 calls a second."""


def generate_calls(agent, number):
    """Yield a function for each call of one round."""
    key = f"key-{number % 100}"
    yield lambda: agent.call_tool("send-task", task=sample_text(40), followUpConfig={"disabled": True})
    triggers = []
    yield lambda: triggers.append(agent.request_json("GET", "/api/poll")["trigger"])
    if triggers[0]:
        yield lambda: agent.call_tool(
            "store-progress", taskId=triggers[0]["taskId"], status="completed", output=sample_text(20)
        )
    yield lambda: bind_rest_call(agent, "task_list")({"search": sample_word(), "countUpTo": 1000})
    yield lambda: bind_mcp_call(agent, "kv_set")({"key": key, "value": sample_text(50)})
    yield lambda: bind_typescript_call(agent, "kv_set")({"key": key, "value": sample_text(50)})
    yield lambda: bind_python_call(agent, "kv_get")({"key": key})
    yield lambda: agent.evaluate_script(f"return Array.from({{ length: 1000 }}, (_, n) => n + {number}).length")
    yield lambda: agent.call_tool("script-run", name="echo", args={"text": sample_text(100)})
    yield lambda: agent.call_tool("memory-search", query=sample_text(6))
    yield lambda: agent.call_tool("db-query", sql="SELECT count(*) FROM agent_tasks WHERE status = 'in_progress'")
    if number % 5 == 0:
        yield lambda: agent.call_tool("launch-script-run", name="echo", args={})
    if number % 10 == 1:
        yield lambda: agent.call_tool("script-upsert", name="mine", source=build_durable_source(f"return {number};"))
    if number % 10 == 2:
        yield lambda: agent.call_tool("memory-store", content=sample_text(60))


def run_agent_loop(agent, seconds, stop_event):
    started_at = time.monotonic()
    for number in count():
        if stop_event.wait(started_at + number / ROUNDS_PER_SECOND - time.monotonic()):
            return
        for step in generate_calls(agent, number):
            seconds.append(time_call(step))


def run_benchmark():
    seconds, stop_event = [], threading.Event()
    with start_server(SMALL) as server, ThreadPoolExecutor(AGENT_COUNT) as threads:
        Fixtures(server, SMALL).extension.enable()
        futures = [threads.submit(run_agent_loop, server.add_agent(), seconds, stop_event) for _ in range(AGENT_COUNT)]
        print_header("Minute", "Calls", "Milliseconds", "Server, MB", "Its children, MB", "Write-ahead logs, MB")
        try:
            for minute in range(1, MINUTES + 1):
                before = len(seconds)
                time.sleep(60)
                samples, wal_bytes = seconds[before:], sum(log.stat().st_size for log in server.data.glob("*-wal"))
                memory = (f"{item:,.0f}" for item in server.get_memory_mb())
                print_row(
                    minute, f"{len(samples):,}", Timing.from_seconds(samples), *memory, f"{wal_bytes / 2**20:.1f}"
                )
        finally:
            stop_event.set()
        for item in futures:
            item.result()
