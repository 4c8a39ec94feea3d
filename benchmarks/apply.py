"""`swarmlet apply` of a directory of scripts, including the command's start-up."""

import tempfile
from pathlib import Path

from benchmarks.environment import start_server
from benchmarks.timing import format_number, print_header, print_row, time_call
from swarmlet.apply.layout import render_files, write_directory
from tests.harness import Server


def apply_directory(server: Server, directory: str) -> None:
    process = server.run_command("apply", directory)
    assert process.returncode == 0, process.stderr


def write_scripts(directory: str, script_count: int) -> None:
    scripts = {
        f"script-{index}": {
            "source": f"export default async () => {index};\n" + "// A line.\n" * 100,
            "description": "Counts.",
        }
        for index in range(script_count)
    }
    write_directory(Path(directory), render_files({"scripts": scripts}))


def run_benchmark(script_counts: tuple[int, ...] = (250, 500, 1000)) -> None:
    print_header("Scripts", "New scripts (ms each)", "All unchanged (ms)")
    with start_server() as server, tempfile.TemporaryDirectory() as directory:
        for previous_count, script_count in zip((0, *script_counts), script_counts, strict=False):
            write_scripts(directory, script_count)
            new_seconds = time_call(apply_directory, server, directory) / (script_count - previous_count)
            unchanged_seconds = sorted(time_call(apply_directory, server, directory) for _ in range(3))[1]
            print_row(f"{script_count:,}", format_number(new_seconds * 1000), format_number(unchanged_seconds * 1000))
