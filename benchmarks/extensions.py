"""The overhead of hooks on task creation."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.environment import start_server
from benchmarks.timing import measure_calls, print_header, report_result
from tests.extensions.support import InstalledExtension, build_bundle

ROUNDS, CLIENT_COUNT, TASKS_PER_CLIENT = 5, 16, 250
"""A round must be long enough to include several flushes of the run log."""
HOOK = 'api.on("pre.task.create", (event) => /T-\\d+/.test(event.description) ? undefined : block("No ticket"));'
TASK = "POST", "/api/tasks", {"task": "T-1 Fix the build"}


def measure_latency(server):
    return measure_calls(lambda _: server.operator.request_json(*TASK), sample_count=400, warm_up_count=100).p50


def measure_throughput(server):
    def create_tasks(call):
        for _ in range(TASKS_PER_CLIENT):
            call(*TASK)

    with ThreadPoolExecutor(CLIENT_COUNT) as threads:
        started_at = time.perf_counter()
        list(threads.map(create_tasks, [server.operator.clone_client().request_json for _ in range(CLIENT_COUNT)]))
        return CLIENT_COUNT * TASKS_PER_CLIENT / (time.perf_counter() - started_at)


def compare_with_extensions(server, extensions, measure):
    """Return the medians with and without `extensions`. The rounds alternate, so that noise affects both equally."""
    rounds = []
    for _ in range(ROUNDS):
        baseline = measure(server)
        for extension in extensions:
            extension.enable()
        rounds.append((measure(server), baseline))
        for extension in extensions:
            extension.post("disable")
    return map(statistics.median, zip(*rounds, strict=True))


def run_benchmark():
    print_header("Case", "Result")
    with start_server() as server:
        extensions = [InstalledExtension(server.operator, build_bundle(HOOK)) for _ in range(3)]
        hooked, plain = compare_with_extensions(server, extensions[:1], measure_latency)
        report_result(
            "One task, with one pre hook", f"p50 {hooked:.2f} ms against {plain:.2f}: {hooked - plain:+.2f} ms"
        )
        hooked, plain = compare_with_extensions(server, extensions, measure_throughput)
        report_result(
            f"{CLIENT_COUNT} clients, three extensions",
            f"{hooked:,.0f} tasks/s against {plain:,.0f}: {hooked / plain:.0%}",
        )
