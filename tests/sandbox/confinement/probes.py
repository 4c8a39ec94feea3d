"""Native calls aimed at a test's canaries. As a program, it prints which of them succeed in a forked process."""

import ctypes
import fcntl
import json
import mmap
import os
import resource
import signal
import socket
import sys

libc = ctypes.CDLL(None, use_errno=True)


def call_libc(name, *arguments):
    if (result := getattr(libc, name)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def connect_socket(family, kind, address):
    sockaddr = family.to_bytes(2, sys.byteorder) + address
    call_libc("connect", call_libc("socket", int(family), int(kind), 0), sockaddr, len(sockaddr))


def open_pipes():
    descriptors = []
    try:
        for _ in range(300):
            descriptors += os.pipe()
    except OSError as error:
        raise PermissionError from error
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def run_probes(canaries):
    file, directory, pid = canaries["file"].encode(), canaries["directory"].encode(), canaries["pid"]
    address = canaries["port"].to_bytes(2) + socket.inet_aton("127.0.0.1") + bytes(8)
    pipe_fd, _ = os.pipe()
    probes = {
        "read file": lambda: call_libc("open", file, os.O_RDONLY),
        "read file through /proc": lambda: call_libc("open", b"/proc/self/root" + file, os.O_RDONLY),
        "list directory": lambda: call_libc("open", directory, os.O_RDONLY | os.O_DIRECTORY),
        "write file": lambda: call_libc("open", file, os.O_WRONLY),
        "create file": lambda: call_libc("open", file + b".new", os.O_RDONLY | os.O_CREAT, 0o600),
        "truncate at open": lambda: call_libc("open", file, os.O_ACCMODE | os.O_TRUNC),
        "truncate": lambda: call_libc("truncate", file, 0),
        "chmod": lambda: call_libc("chmod", file, 0o600),
        "utime": lambda: call_libc("utime", file, None),
        "link": lambda: call_libc("link", file, file + b".link"),
        "unlink": lambda: call_libc("unlink", file),
        "TCP": lambda: connect_socket(socket.AF_INET, socket.SOCK_STREAM, address),
        "UDP": lambda: connect_socket(socket.AF_INET, socket.SOCK_DGRAM, address),
        "Unix socket": lambda: connect_socket(socket.AF_UNIX, socket.SOCK_STREAM, canaries["socket"].encode()),
        "datagram socket pair": lambda: call_libc("socketpair", 1, 2, 0, ctypes.create_string_buffer(8)),
        "kill": lambda: call_libc("kill", pid, signal.SIGCONT),
        "tgkill": lambda: call_libc("tgkill", pid, pid, signal.SIGCONT),
        "F_SETOWN": lambda: fcntl.fcntl(pipe_fd, fcntl.F_SETOWN, pid),
        "read environment": lambda: call_libc("open", b"/proc/%d/environ" % pid, os.O_RDONLY),
        "limit another process": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "change own limit": lambda: call_libc("setrlimit", resource.RLIMIT_CORE, bytes(16)),
        "shared memory": lambda: mmap.mmap(-1, 4096, mmap.MAP_SHARED),
        "open 300 pipes": open_pipes,
        "clear parent death signal": lambda: call_libc("prctl", 1, 0, 0, 0, 0),
        "fork": lambda: call_libc("fork") or os._exit(0),
    }
    results = {}
    for name, probe in probes.items():
        try:
            probe()
            results[name] = True
        except PermissionError:
            results[name] = False
    return results


def main():
    from swarmlet.sandbox.confinement import Policy, compile_policy, get_interpreter_paths

    mode, canaries = sys.argv[1], json.loads(sys.argv[2])
    confinement, parent_pid = compile_policy(Policy(read_paths=get_interpreter_paths())), os.getpid()
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    if user_id := canaries["user_id"]:
        os.setgid(user_id)
        os.setuid(user_id)
    if mode == "confined":
        confinement.apply(parent_pid)
    print(json.dumps(run_probes(canaries)))


if __name__ == "__main__":
    main()
