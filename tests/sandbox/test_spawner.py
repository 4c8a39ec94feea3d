"""Programs that the long-lived launcher forks."""

import json
import os
import signal
import socket
import sys

import psutil
import pytest

from swarmlet.sandbox.confinement import Policy, compile_policy, get_interpreter_paths
from swarmlet.sandbox.spawner import Spawner
from tests.harness import wait_until
from tests.sandbox.confinement.support import has_exited, linux_only

pytestmark = linux_only

EXECUTABLE = os.path.realpath(sys.executable)
REPORT_SOURCE = """
import json, os, sys
descriptors = [descriptor for descriptor in range(256) if os.path.exists(descriptor)]
print(json.dumps([descriptors, os.getppid(), os.environ["NAME"], os.access(sys.argv[1], os.F_OK)]), flush=True)
open(sys.argv[1])
"""


@pytest.fixture
def spawner():
    spawner = Spawner({"NAME": "value"})
    yield spawner
    spawner._stop_launcher()


def run_python(spawner, source, *arguments):
    """Return the exit status, stdout and stderr."""
    confinement = compile_policy(Policy(read_paths=get_interpreter_paths(), executable=EXECUTABLE))
    command = confinement.wrap_command([EXECUTABLE, "-I", "-S", "-c", source, *arguments])
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        process = spawner.spawn_process(command, child_socket.fileno())
    with parent_socket, parent_socket.makefile() as stdout, process.stderr:
        return process.wait(), stdout.read(), process.stderr.read().decode()


def test_each_program_is_a_confined_child_with_only_the_standard_descriptors(spawner, tmp_path):
    (canary_file := tmp_path / "canary é").touch()
    for _ in range(2):
        status, stdout, stderr = run_python(spawner, REPORT_SOURCE, str(canary_file))
        assert json.loads(stdout) == [[0, 1, 2], os.getpid(), "value", True]
        assert (status, "PermissionError" in stderr) == (1, True)


def test_the_status_of_a_killed_program_is_the_negated_signal(spawner):
    assert run_python(spawner, "import os; os.kill(os.getpid(), 9)") == (-signal.SIGKILL, "", "")


def test_a_killed_launcher_is_replaced(spawner):
    run_python(spawner, "")
    launcher = psutil.Process(spawner._launcher[0].pid)
    launcher.kill()
    wait_until(lambda: has_exited(launcher))
    assert run_python(spawner, "print(1)") == (0, "1\n", "")
