"""The CPU time to run and to save a TypeScript source of 90 kB and of 900 kB. A ratio of 10 is linear."""

from itertools import count

from benchmarks import environment
from benchmarks.timing import print_header, print_row

_STATEMENTS = {
    "constants": "const value{0}: number = {0};",
    "functions": "function add{0}(a: number, b: string): number {{ const sum = a + {0}; return sum + b.length; }}",
}
_ENUM = "enum Color { Red }\n"
"""An enum requires the transpiler. Other sources only have their types stripped."""


def build_source(statement, character_count, prefix):
    source_lines, length = [prefix], 0
    while length < character_count:
        source_lines.append(statement.format(len(source_lines)))
        length += len(source_lines[-1]) + 1
    return "\n".join([*source_lines, "export default async function () { return 1; }"])


def measure_cpu_seconds(server, agent, path, bodies):
    started_at = server.get_cpu_seconds()
    for body in bodies:
        assert agent.request_json("POST", path, body).get("exitCode", 0) == 0
    return (server.get_cpu_seconds() - started_at) / len(bodies)


def run_benchmark():
    print_header("Source", "90 kB", "900 kB", "Ratio")
    with environment.start_server() as server:
        agent, serial_numbers = server.add_agent(), count()
        for action, path, fields, prefix in (
            ("Run", "/api/scripts/run", {}, ""),
            ("Run, with an enum", "/api/scripts/run", {}, _ENUM),
            ("Save", "/api/scripts/upsert", {"name": "large"}, ""),
        ):
            for name, statement in _STATEMENTS.items():
                seconds = []
                for character_count, repeat_count in ((90_000, 3), (90_000, 10), (900_000, 2)):
                    prefixes = (f"{prefix}// {next(serial_numbers)}" for _ in range(repeat_count))
                    bodies = [fields | {"source": build_source(statement, character_count, text)} for text in prefixes]
                    seconds.append(measure_cpu_seconds(server, agent, path, bodies))
                _warm_up, small, large = seconds
                print_row(
                    f"{action}: {name}", f"{small * 1000:.0f} ms", f"{large * 1000:.0f} ms", f"{large / small:.0f}"
                )
