"""Starts the `swarmlet` command, as a new process or as a fork of a process that has preloaded its modules."""

import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.reduction import DupFd

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.preloaded_modules"])


def spawn_process(arguments, *, env, **streams):
    return subprocess.Popen([sys.executable, "-m", "swarmlet", *map(str, arguments)], env=env, **streams)


class ForkedProcess:
    """Like `spawn_process`, but starts two seconds faster. Implements the part of `Popen` that the tests use."""

    def __init__(self, arguments, *, env, stdin=None, stdout=None, stderr=None):
        streams = [
            _InheritedDescriptor(stream.fileno() if stream else index)
            for index, stream in enumerate((stdin, stdout, stderr))
        ]
        self._process = _FORK_CONTEXT.Process(
            target=_run_command, args=(list(map(str, arguments)), env, streams), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("swarmlet", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class _InheritedDescriptor:
    """A file descriptor that is duplicated into the child process when it is pickled."""

    def __init__(self, descriptor):
        self._descriptor = descriptor

    def __reduce__(self):
        return _detach_descriptor, (DupFd(self._descriptor),)


def _detach_descriptor(duplicate):
    return duplicate.detach()


def _run_command(arguments, env, streams):
    from swarmlet.surfaces.cli import main

    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    main()
