"""The latency from creating a task to its delivery to a poller or a worker."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from benchmarks.database_seeder import LARGE
from benchmarks.environment import create_temporary_directory, start_server
from benchmarks.timing import Timing, print_header, report_result
from tests.worker.support import run_worker

POLLER_COUNT, IDLE_SECONDS = 200, 5


def poll_tasks(worker, arrivals):
    with suppress(OSError):  # The server has stopped.
        while True:
            if trigger := worker.request_json("GET", "/api/poll?waitMs=55000")["trigger"]:
                arrived_at = time.perf_counter()
                worker.request_json("POST", f"/api/tasks/{trigger['taskId']}/finish", {"status": "completed"})
                arrivals.put(arrived_at)


def measure_waiting_pollers():
    arrivals, seconds = SimpleQueue(), []
    with ThreadPoolExecutor(POLLER_COUNT) as threads, start_server(LARGE) as server:
        for _ in range(POLLER_COUNT):
            threads.submit(poll_tasks, server.add_agent(), arrivals)
        time.sleep(1)
        for _ in range(100):
            started_at = time.perf_counter()
            server.operator.request_json("POST", "/api/tasks/action", {"action": "create", "task": "work"})
            seconds.append(arrivals.get(timeout=10) - started_at)
            time.sleep(0.02)
        report_result(
            f"A new task reaches one of {POLLER_COUNT} waiting pollers, with a million stored",
            Timing.from_seconds(seconds),
        )
        before = server.get_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        report_result("… while they only wait", f"{(server.get_cpu_seconds() - before) / IDLE_SECONDS:.1%} of a core")


def measure_idle_worker(sample_count=30):
    seconds = []
    with create_temporary_directory() as home, start_server() as server:
        (directory := home / "work").mkdir()
        os.mkfifo(fifo_path := directory / "started")  # A confined harness can write only in its own directory.
        harness = ("--harness", "command", "--", "sh", "-c", 'echo > "$0"; echo done > "$TASK_OUTPUT_FILE"', fifo_path)
        with run_worker(server, server.add_agent(), directory, *harness) as worker:
            for _ in range(sample_count + 1):
                sent_at = time.perf_counter()
                worker.send_task("Anything")
                fifo_path.read_bytes()
                seconds.append(time.perf_counter() - sent_at)
                worker.wait_until_idle()
                time.sleep(0.1)
    # The first sample includes the worker's start-up.
    report_result("From sending a task to its harness running", Timing.from_seconds(seconds[1:]))


def run_benchmark():
    print_header("Case", "Result")
    measure_waiting_pollers()
    measure_idle_worker()
