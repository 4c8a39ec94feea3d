import sys
from contextlib import suppress

import psutil
import pytest

NOBODY_ID = 65534
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux system calls")

_DENY_SYSCALLS_AND_EXECUTE = """
import errno, os, sys, pyseccomp as seccomp
syscall_filter = seccomp.SyscallFilter(seccomp.ALLOW)
for name in sys.argv[1].split():
    syscall_filter.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
syscall_filter.load()
os.execv(sys.argv[2], sys.argv[2:])
"""


def deny_syscalls(syscall_names, command):
    """Return a command line that runs `command` under a seccomp profile, as a container runtime does."""
    return [sys.executable, "-c", _DENY_SYSCALLS_AND_EXECUTE, syscall_names, *command]


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
