"""Fault injection for a server that a test has started."""

import signal
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.harness import Client

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a process that is running")


def connect_to_server(server, client):
    """Returns a client for `server` with the credentials of `client`."""
    return Client(server, client.token, client.id)


@contextmanager
def pause_server(server):
    """Suspends the process. Its connections stay open, so it keeps its locks until they time out."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@contextmanager
def simulate_full_disk(server, size=0):
    """Limits the size of every file that the server writes to `size` bytes."""
    process = psutil.Process(server.process.pid)
    original_limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, original_limits[1]))
    try:
        yield
    finally:
        for affected_process in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                affected_process.rlimit(psutil.RLIMIT_FSIZE, original_limits)


def retry_on_timeout(action):
    """Retries `action`, because a server's first type check can time out on an overloaded machine."""
    for _ in range(5):
        try:
            return action()
        except AssertionError as error:
            if "The type check took" not in str(error):
                raise
    return action()
