"""`swarmlet import agent-swarm` from a loopback mock, including the command's start-up and its check."""

import tempfile

from benchmarks.environment import start_server
from benchmarks.timing import format_number, print_header, print_row, time_call
from tests.surfaces.importer.mock_agent_swarm import API_KEY, MockAgentSwarm

SIZES = ((0, 0, 0), (50, 0, 0), (500, 0, 0), (0, 1000, 0), (0, 10_000, 0), (0, 0, 1000), (0, 0, 10_000))
"""The numbers of scripts, keys and memories that are added to the mock's own."""


def import_swarm(server, source, directory):
    arguments = ["import", "agent-swarm", source.url, directory, "--key", API_KEY, "--kv", "--memories"]
    process = server.run_command(*arguments)
    assert process.returncode == 0, process.stderr


def run_benchmark():
    print_header("Scripts", "Keys", "Memories", "Seconds")
    for size in SIZES:
        with MockAgentSwarm(*size) as source, start_server() as server, tempfile.TemporaryDirectory() as directory:
            seconds = time_call(import_swarm, server, source, directory)
        print_row(*(f"{count:,}" for count in size), format_number(seconds))
