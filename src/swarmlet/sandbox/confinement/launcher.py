"""The Linux system calls that confine a process, and a program that makes them before it executes a command.

Usage: launcher.py PARENT_PID MODE SECCOMP_FILTER_HEX [RULE ...] -- COMMAND ...
MODE is `process` for a `Policy`, `program` for a `ProgramPolicy`, or `none`, which only binds the command to the
lifetime of its parent. A RULE is `r:PATH` or `w:PATH`.

`launcher.py serve` forks for each request on stdin, and the fork continues with the request as its arguments. It never
reads from a program that it started. `sandbox/spawner.py` is its client.

Every confined program starts through this file, so it imports as little as possible.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`.
import ctypes
import posix
import resource
import stat
import sys

OWN_PID_PLACEHOLDER = 0x7E57_C0DE
"""Stands for the confined process's pid in a seccomp filter that was compiled before the process existed."""

MAX_OPEN_FILES = 256
MAX_ADDITIONAL_THREADS = 4096

TRUNCATE_ABI, SCOPE_ABI, UNIX_SOCKET_ABI = 3, 6, 9
"""The Landlock ABI versions that first restrict truncation, signals and abstract sockets, and named sockets."""

_LOAD_AVERAGE_PATH = "/proc/loadavg"
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_SECCOMP_MODE_FILTER = 2
_BPF_INSTRUCTION_BYTES = 8
# These three system calls have the same numbers on every architecture.
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_LANDLOCK_CREATE_RULESET_VERSION = _LANDLOCK_RULE_PATH_BENEATH = 1
_ACCESS_EXECUTE, _ACCESS_WRITE_FILE, _ACCESS_READ_FILE, _ACCESS_READ_DIRECTORY = 1, 2, 4, 8
_ACCESS_REFER, _ACCESS_TRUNCATE, _ACCESS_RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
_READ_ACCESS = _ACCESS_EXECUTE | _ACCESS_READ_FILE | _ACCESS_READ_DIRECTORY
_NON_DIRECTORY_ACCESS = (
    _ACCESS_EXECUTE | _ACCESS_WRITE_FILE | _ACCESS_READ_FILE | _ACCESS_TRUNCATE | _ACCESS_RESOLVE_UNIX
)
_ACCESS_ALL_IN_ABI_1 = (1 << 13) - 1
"""Enough for a `Policy`, whose seccomp filter denies what later ABIs add: truncation, ioctl, TCP and signals."""
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_CLONE_SYSCALLS = {"x86_64": 56, "aarch64": 220}
"""By architecture. Deno runs on no others."""
_CLONE_PARENT = 0x8000
_MAX_REQUEST_BYTES = 1 << 16
_CAPABILITY_VERSION_3 = 0x20080522
_FILE_CAPABILITIES = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER. `tar` and package managers expect root to have them."""

_libc = ctypes.CDLL(None, use_errno=True)


def _call_libc(function_name: str, *arguments: object) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function_name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), posix.strerror(ctypes.get_errno()))
    return result


def get_landlock_abi() -> int:
    """Return the kernel's Landlock ABI version. Raises OSError if Landlock is unavailable."""
    return _call_libc("syscall", _LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_CREATE_RULESET_VERSION)


def _create_ruleset(rules: list[str], handled_access: int, scopes: int) -> int:
    """Return the descriptor of a Landlock ruleset that denies `handled_access`, except as `rules` allow."""
    attributes = (ctypes.c_uint64 * 3)(handled_access, 0, scopes)
    ruleset_fd = _call_libc("syscall", _LANDLOCK_CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0)
    for path_rule in rules:
        kind, _, path = path_rule.partition(":")
        try:
            path_fd = posix.open(path, posix.O_PATH)
        except FileNotFoundError, NotADirectoryError, PermissionError:
            continue
        try:
            access = handled_access if kind == "w" else _READ_ACCESS
            if not stat.S_ISDIR(posix.fstat(path_fd).st_mode):
                access &= _NON_DIRECTORY_ACCESS
            rule = access.to_bytes(8, sys.byteorder) + path_fd.to_bytes(4, sys.byteorder)
            _call_libc("syscall", _LANDLOCK_ADD_RULE, ruleset_fd, _LANDLOCK_RULE_PATH_BENEATH, rule, 0)
        finally:
            posix.close(path_fd)
    return ruleset_fd


def set_parent_death_signal(parent_pid: int) -> None:
    """Have Linux kill this process when the thread of `parent_pid` that started it exits. No effect elsewhere."""
    if sys.platform == "linux":
        _call_libc("prctl", _PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)
        if posix.getppid() != parent_pid:
            posix._exit(1)


def _limit_kernel_resources() -> None:
    """Bound socket buffers and threads, which a memory limit does not count."""
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: MAX_OPEN_FILES}
    # RLIMIT_NPROC counts all of a user's threads, so the limit starts from the number that the host has now.
    if posix.access(_LOAD_AVERAGE_PATH, posix.R_OK):  # systemd's ProcSubset=pid hides it.
        load_fd = posix.open(_LOAD_AVERAGE_PATH, posix.O_RDONLY)
        host_thread_count = int(posix.read(load_fd, 128).split(b"/")[1].split()[0])
        posix.close(load_fd)
        limits[resource.RLIMIT_NPROC] = host_thread_count + MAX_ADDITIONAL_THREADS
    for limit, value in limits.items():
        if not 0 <= resource.getrlimit(limit)[1] < value:
            resource.setrlimit(limit, (value, value))


def _drop_capabilities() -> None:
    """Keep only `_FILE_CAPABILITIES`. Others let root load a module, or read /proc/PID/environ despite Landlock."""
    header, masks = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _call_libc("capget", header, masks)
    _call_libc("capset", header, (ctypes.c_uint32 * 6)(*(mask & _FILE_CAPABILITIES for mask in masks[:2])))


def restrict_process(rules: list[str], seccomp_filter: bytes) -> None:
    """Enforce a `Policy` on this process."""
    ruleset_fd = _create_ruleset(rules, _ACCESS_ALL_IN_ABI_1, 0)
    _limit_kernel_resources()
    _enforce_restrictions(ruleset_fd, seccomp_filter)


def restrict_program(rules: list[str], seccomp_filter: bytes) -> None:
    """Enforce a `ProgramPolicy` on this process and its descendants."""
    abi = get_landlock_abi()
    handled_access = _ACCESS_ALL_IN_ABI_1 | _ACCESS_REFER | _ACCESS_TRUNCATE
    if abi >= UNIX_SOCKET_ABI:
        handled_access |= _ACCESS_RESOLVE_UNIX
    ruleset_fd = _create_ruleset(rules, handled_access, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPE_ABI else 0)
    _drop_capabilities()
    _enforce_restrictions(ruleset_fd, seccomp_filter)


def _enforce_restrictions(ruleset_fd: int, seccomp_filter: bytes) -> None:
    """Enforce the Landlock ruleset, close `ruleset_fd`, and load the BPF program `seccomp_filter`."""
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call_libc("syscall", _LANDLOCK_RESTRICT_SELF, ruleset_fd, 0)
    posix.close(ruleset_fd)
    instructions = seccomp_filter.replace(
        OWN_PID_PLACEHOLDER.to_bytes(4, sys.byteorder), posix.getpid().to_bytes(4, sys.byteorder)
    )
    program = _FilterProgram(len(instructions) // _BPF_INSTRUCTION_BYTES, instructions)
    _call_libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0)


class _FilterProgram(ctypes.Structure):
    _fields_ = (("instruction_count", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _serve_requests() -> list[str]:
    """Fork for each request, and reply with the pid. Returns the request's arguments, and only in the fork.

    A request has the arguments, separated by NUL, a descriptor for stdin and stdout, and one for stderr.
    """
    import _socket

    control = _socket.socket(fileno=posix.dup(0))
    while True:
        request, ancillary_data, _, _ = control.recvmsg(
            _MAX_REQUEST_BYTES, _socket.CMSG_SPACE(8), _socket.MSG_CMSG_CLOEXEC
        )
        if not request:
            sys.exit()
        stdio_fd, stderr_fd = memoryview(ancillary_data[0][2]).cast("i")
        # With CLONE_PARENT the fork is a child of the client, which can wait for it as for any other.
        pid = _call_libc("syscall", _CLONE_SYSCALLS[posix.uname().machine], _CLONE_PARENT | _signal.SIGCHLD, 0, 0, 0, 0)
        if pid == 0:
            for standard_fd, fd in enumerate((stdio_fd, stdio_fd, stderr_fd)):
                posix.dup2(fd, standard_fd)
            return request.decode(sys.getfilesystemencoding(), "surrogateescape").split("\0")
        posix.close(stdio_fd)
        posix.close(stderr_fd)
        control.send(b"%d" % pid)


def main() -> None:
    arguments = _serve_requests() if sys.argv[1] == "serve" else sys.argv[1:]
    separator_index = arguments.index("--")
    parent_pid, mode, filter_hex, *rules = arguments[:separator_index]
    command = arguments[separator_index + 1 :]
    set_parent_death_signal(int(parent_pid))
    if mode == "process":
        restrict_process(rules, bytes.fromhex(filter_hex))
    elif mode == "program":
        restrict_program(rules, bytes.fromhex(filter_hex))
        for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, and `execv` preserves that.
            _signal.signal(signal_number, _signal.SIG_DFL)
    posix.execv(command[0], command)


if __name__ == "__main__":
    main()
