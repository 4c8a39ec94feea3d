"""The firing delay of schedules, and the cost of a workflow node."""

import time

from benchmarks.environment import start_server
from benchmarks.timing import Timing, measure_calls, print_header, report_result
from swarmlet.core.clock import format_epoch_ms, now_ms, to_epoch_ms
from tests.durable.graphs import build_script_node, create_workflow, trigger_workflow
from tests.durable.support import build_durable_source
from tests.harness import Client, create_unique_name, wait_until


def measure_firing_delay(agent: Client, times: list[int]) -> Timing:
    """Measure the time from each schedule's `runAt` to the creation of its task."""
    fields = [
        {"name": create_unique_name("once"), "runAt": format_epoch_ms(due_ms), "taskTemplate": "Tick."}
        for due_ms in times
    ]
    paths = [f"/api/schedules/{agent.request_json('POST', '/api/schedules', body)['id']}/runs" for body in fields]
    time.sleep(max(0, times[-1] - now_ms()) / 1000)
    runs = [wait_until(lambda path=path: agent.request_json("GET", path)["runs"], 60)[0] for path in paths]
    return Timing.from_seconds(
        [(to_epoch_ms(run["startedAt"]) - due_ms) / 1000 for run, due_ms in zip(runs, times, strict=True)]
    )


def measure_workflow(agent: Client) -> Timing:
    agent.call_tool("script-upsert", name="echo", source=build_durable_source("return args;"))
    workflow = create_workflow(
        agent, *(build_script_node(f"n{n}", next=f"n{n + 1}" if n < 19 else None) for n in range(20))
    )
    return measure_calls(
        lambda _: trigger_workflow(agent, workflow).wait_for_output(), sample_count=20, warm_up_count=2
    )


def run_benchmark(schedule_count: int = 500) -> None:
    print_header("Case", "Result")
    with start_server() as server:
        agent = server.add_agent()
        report_result(
            "Delay of a single firing", measure_firing_delay(agent, [now_ms() + 2000 + 100 * n for n in range(30)])
        )
        due_times = [now_ms() + 2000 + 10 * schedule_count] * schedule_count
        report_result(f"Delay of {schedule_count:,} simultaneous firings", measure_firing_delay(agent, due_times))
        report_result("A workflow of 20 script nodes, from trigger to result", measure_workflow(agent))
