"""The same scripts in TypeScript and Python, over REST. Runs alternate, so that other load affects both equally."""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.environment import Server, start_server
from benchmarks.timing import Timing, print_header, print_row, report_result, time_call
from tests.harness import wait_until
from tests.scripts.languages.support import ScriptAuthor, build_python_script

CALL_INTERVAL_SECONDS = 0.05
"""Simulates the delay between an agent's calls."""
SLEEPING_RUN_COUNT = 100
CASES = {
    "Trivial script": (100, "return 1", "return 1"),
    "Trivial script, new source each time": (50, "return NUMBER", "return NUMBER"),
    "26 calls": (
        50,
        'for (let n = 0; n < 26; n++) await ctx.swarm.kv_getOrNull({ key: "a" })',
        'for _ in range(26):\n    await ctx.swarm.kv_getOrNull(key="a")',
    ),
    "Sum of a million numbers": (
        10,
        "let sum = 0; for (let n = 0; n < 1e6; n++) sum += n; return sum",
        "total = 0\nfor n in range(1_000_000):\n    total += n\nreturn total",
    ),
}
COMPUTATION = """
import collections, json, re, time

def main():
    started = time.perf_counter()
    rows = [{"id": n, "team": f"team-{n % 50}", "note": f"took {n % 997} ms"} for n in range(100_000)]
    totals = collections.Counter()
    for row in sorted(json.loads(json.dumps(rows)), key=lambda row: row["note"]):
        totals[row["team"]] += int(re.search(r"\\d+", row["note"])[0])
    return time.perf_counter() - started
"""


def time_paced_run(author: ScriptAuthor, bodies: list[str], number: int = 0) -> float:
    time.sleep(CALL_INTERVAL_SECONDS)
    return time_call(author.evaluate_script, *(body.replace("NUMBER", str(number)) for body in bodies))


def compare_languages(server: Server) -> None:
    print_header("Milliseconds", "TypeScript", "Python", "Ratio")
    agent = server.add_agent()
    authors = ScriptAuthor(agent, "typescript"), ScriptAuthor(agent, "python")
    for author in authors:
        author.evaluate_script("return 1", "return 1")
    time.sleep(1)  # Wait for the idle sandbox processes to start.
    for name, (count, *bodies) in CASES.items():
        rounds = [[time_paced_run(author, bodies, number) for author in authors] for number in range(count)]
        in_typescript, in_python = (Timing.from_seconds(list(seconds)) for seconds in zip(*rounds, strict=True))
        print_row(name, in_typescript, in_python, f"{in_python.p50 / in_typescript.p50:.2f}")


def compare_computation(server: Server) -> None:
    """The sandbox's time is that of the whole request. Plain CPython's excludes its start and its imports."""
    agent, ratios = server.add_agent(), []
    for _ in range(9):
        plain = subprocess.run([sys.executable, "-c", f"{COMPUTATION}\nprint(main())"], capture_output=True, check=True)
        ratios.append(
            time_call(lambda: agent.evaluate_script("", source=COMPUTATION, language="python")) / float(plain.stdout)
        )
    report_result("A 100,000-row job, relative to plain CPython", f"{statistics.median(ratios):.2f}")


def measure_first_runs(server: Server) -> None:
    seconds = [time_paced_run(ScriptAuthor(server.add_agent(), "python"), ["", "return 1"]) for _ in range(30)]
    report_result("A new agent's first Python run", Timing.from_seconds(seconds))


def measure_sleeping_runs(server: Server) -> None:
    body = (
        'await ctx.swarm.kv_incr(key="asleep")\nwhile not await ctx.swarm.kv_getOrNull(key="wake"):\n    time.sleep(2)'
    )
    script = {"source": build_python_script(body, "import time\n"), "language": "python", "timeoutMs": 60_000}
    agent = server.add_agent()
    clients = [type(agent)(server, agent.token, agent.id) for _ in range(SLEEPING_RUN_COUNT)]
    with ThreadPoolExecutor(SLEEPING_RUN_COUNT) as threads:
        runs = [threads.submit(client.evaluate_script, "", **script) for client in clients]
        wait_until(
            lambda: (
                agent.evaluate_script('return (await ctx.swarm.kv_getOrNull({ key: "asleep" }))?.value') == len(runs)
            )
        )
        _, megabytes = server.get_memory_mb()
        agent.evaluate_script('await ctx.swarm.kv_set({ key: "wake", value: 1 })')
        for run in runs:
            run.result()
    report_result(f"All child processes, with {SLEEPING_RUN_COUNT} Python runs asleep", f"{megabytes:.0f} MB")


def run_benchmark() -> None:
    with start_server() as server:
        compare_languages(server)
        print_header("Case", "Result")
        compare_computation(server)
        measure_first_runs(server)
        measure_sleeping_runs(server)
