"""The seccomp filters, compiled to BPF by libseccomp: an allowlist for a `Policy`, a denylist for a `ProgramPolicy`."""

import errno
import fcntl
import mmap
import os
import socket
import termios
from collections.abc import Iterator
from functools import cache
from typing import Any

from swarmlet.sandbox.confinement.launcher import OWN_PID_PLACEHOLDER
from swarmlet.sandbox.confinement.policy import ConfinementError

_UNCONDITIONAL_SYSCALLS = {
    "memory": "brk munmap mremap mprotect mincore membarrier pkey_alloc pkey_free pkey_mprotect",
    "descriptors": "read readv pread64 write writev lseek close dup dup2 dup3 pipe pipe2 eventfd2",
    "socket pairs": "recvfrom sendto shutdown getsockname getpeername",
    "file metadata": "fstat stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64",
    "polling": "poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2",
    "time": "clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep",
    "timers": "alarm getitimer setitimer pause timerfd_create timerfd_settime",
    "signal handlers": "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending sigaltstack restart_syscall",
    "threads": "futex set_robust_list set_tid_address rseq arch_prctl",
    "scheduling": "sched_yield sched_getaffinity sched_getparam sched_getscheduler getcpu",
    "own state": "getpid getppid gettid getuid geteuid getgid getegid getcwd getrusage getrlimit umask",
    "system": "getrandom uname sysinfo exit exit_group",
}
_DENIED_PROGRAM_SYSCALLS = ("io_uring_setup", "add_key", "keyctl", "request_key")
"""io_uring opens sockets without a system call, and the kernel's keyrings are shared by all of a user's processes."""
_CLONE_THREAD = 0x10000
_CLONE_NAMESPACES = 0x7E020000
_MAP_GROWSDOWN = 0x100
_MAP_HUGETLB = 0x40000
_MADV_FIRST_PRIVILEGED = 100
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_SOCKET_TYPE_MASK = 0xF
_INT_MASK = 0xFFFF_FFFF

type _Condition = tuple[int, int, int]
"""An argument's index, a mask, and the value that the masked argument must have."""


def _list_conditional_rules(*, allow_threads: bool) -> Iterator[tuple[str, *tuple[_Condition, ...]]]:
    # Before ABI 3, Landlock does not check O_TRUNC.
    write_flags = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    yield "open", (1, write_flags, os.O_RDONLY)
    yield "openat", (2, write_flags, os.O_RDONLY)
    # RLIMIT_DATA does not count shared anonymous memory, or a mapping that grows down.
    yield "mmap", (3, mmap.MAP_SHARED | _MAP_GROWSDOWN | _MAP_HUGETLB, 0)
    yield "mmap", (3, mmap.MAP_ANONYMOUS | _MAP_GROWSDOWN | _MAP_HUGETLB, 0)
    # A datagram socket could send to any address. A connected stream socket reaches only its peer.
    yield "socketpair", (0, _INT_MASK, socket.AF_UNIX), (1, _SOCKET_TYPE_MASK, socket.SOCK_STREAM)
    # F_SETOWN and FIOSETOWN are absent: they direct a signal at another process.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        yield "fcntl", (1, _INT_MASK, command)
    for request in (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX):
        yield "ioctl", (1, _INT_MASK, request)
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        yield "prctl", (0, _INT_MASK, option)
    for name in ("kill", "tgkill"):
        yield name, (0, _INT_MASK, OWN_PID_PLACEHOLDER)
    yield "prlimit64", (0, _INT_MASK, 0), (2, (1 << 64) - 1, 0)  # Reads its own limits, and sets none.
    if allow_threads:
        yield "clone", (0, _CLONE_THREAD | _CLONE_NAMESPACES, _CLONE_THREAD)


class _FilterBuilder:
    """Raises ConfinementError if libseccomp is not installed."""

    def __init__(self, *, allow_by_default: bool) -> None:
        try:
            import pyseccomp
        except (RuntimeError, OSError) as error:
            raise ConfinementError(
                f"libseccomp could not be loaded ({error}). Install the libseccomp2 or libseccomp package."
            ) from error
        self.seccomp: Any = pyseccomp
        self._filter = pyseccomp.SyscallFilter(pyseccomp.ALLOW if allow_by_default else pyseccomp.ERRNO(errno.EPERM))
        self._filter.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)

    def add_rule(self, action: int, name: str, *comparisons: object) -> None:
        # A negative number means that this architecture, or this version of libseccomp, lacks the system call.
        if self.seccomp.resolve_syscall(self.seccomp.Arch.NATIVE, name) >= 0:
            self._filter.add_rule(action, name, *comparisons)

    def add_masked_rule(self, action: int, name: str, *conditions: _Condition) -> None:
        seccomp = self.seccomp
        comparisons = [seccomp.Arg(index, seccomp.MASKED_EQ, mask, value) for index, mask, value in conditions]
        self.add_rule(action, name, *comparisons)

    def export_program(self) -> bytes:
        read_fd, write_fd = os.pipe()  # The program is under 2 KiB, so it fits in the pipe's buffer.
        with os.fdopen(read_fd, "rb") as reader:
            with os.fdopen(write_fd, "wb") as writer:
                self._filter.export_bpf(writer)
            return reader.read()


@cache
def compile_syscall_filter(*, allow_exec: bool, allow_threads: bool) -> bytes:
    """Return the BPF program for a `Policy`. A system call that it does not list fails with EPERM."""
    builder = _FilterBuilder(allow_by_default=False)
    seccomp = builder.seccomp
    for name in " ".join(_UNCONDITIONAL_SYSCALLS.values()).split():
        builder.add_rule(seccomp.ALLOW, name)
    for name, *conditions in _list_conditional_rules(allow_threads=allow_threads):
        builder.add_masked_rule(seccomp.ALLOW, name, *conditions)
    builder.add_rule(seccomp.ALLOW, "madvise", seccomp.Arg(2, seccomp.LT, _MADV_FIRST_PRIVILEGED))
    if allow_exec:
        builder.add_rule(seccomp.ALLOW, "execve")
    # A filter cannot read the flags of these calls. On ENOSYS, libc falls back to clone and openat.
    for name in ("clone3", "openat2"):
        builder.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    return builder.export_program()


@cache
def compile_program_filter(*, allow_network: bool, allow_unix_sockets: bool) -> bytes:
    """Return the BPF program for a `ProgramPolicy`.

    `allow_unix_sockets` must be false unless Landlock restricts them, because services such as D-Bus, Docker and tmux
    start unconfined processes on request.
    """
    builder = _FilterBuilder(allow_by_default=True)
    seccomp = builder.seccomp
    deny = seccomp.ERRNO(errno.EPERM)
    for name in _DENIED_PROGRAM_SYSCALLS:
        builder.add_rule(deny, name)
    builder.add_masked_rule(deny, "ioctl", (1, _INT_MASK, termios.TIOCSTI))  # It types into a terminal.
    if not allow_network:
        builder.add_rule(deny, "socket", seccomp.Arg(0, seccomp.GT, socket.AF_UNIX))
    if not allow_unix_sockets:
        builder.add_masked_rule(deny, "socket", (0, _INT_MASK, socket.AF_UNIX))
        for socket_type in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # Such a pair can send to any address.
            builder.add_masked_rule(deny, "socketpair", (1, _SOCKET_TYPE_MASK, socket_type))
    return builder.export_program()
