"""Confinement on macOS, with a Seatbelt profile. This module has not been tested on macOS."""

import ctypes
import json
import os
from collections.abc import Sequence
from pathlib import Path

from swarmlet.sandbox.confinement.policy import Policy, ProgramPolicy

_BASE_PROFILE = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-info* (target self))
(allow signal (target self))
(allow file-read-metadata)
(allow file-read-data (literal "/") (literal "/dev/null") (literal "/dev/urandom"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "kern.os") (sysctl-name-prefix "machdep.cpu."))
(allow sysctl-read (sysctl-name "kern.version" "kern.hostname" "kern.usrstack64" "kern.maxfilesperproc"))
"""
_PROGRAM_PROFILE = """\
(allow process-fork ipc-posix-sem ipc-posix-shm user-preference-read system-socket)
(allow process-info* signal (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name-prefix "com.apple.system.opendirectoryd.") (global-name-prefix "com.apple.trustd"))
(allow mach-lookup (global-name "com.apple.bsd.dirhelper" "com.apple.SystemConfiguration.configd"))
"""
_NETWORK_PROFILE = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
"""
_READ_OPERATIONS = "file-read* file-map-executable"


def _quote_path(path: str | Path) -> str:
    """Seatbelt matches a path after it has resolved symbolic links."""
    return json.dumps(os.path.realpath(path), ensure_ascii=False)


def _format_process_rules(policy: Policy) -> str:
    operations = _READ_OPERATIONS + (" process-exec" if policy.executable else "")
    paths = filter(None, (*policy.read_paths, policy.executable))
    return "\n".join(f"(allow {operations} (subpath {_quote_path(path)}))" for path in paths)


def _format_program_rules(policy: ProgramPolicy) -> str:
    """The last rule that matches decides, so longer paths come later."""
    read_operations = f"{_READ_OPERATIONS} process-exec"
    write_operations = f"{read_operations} file-write* file-ioctl network-bind network-outbound"
    actions = (
        (f"allow {read_operations}", policy.read_paths),
        (f"allow {write_operations}", policy.write_paths),
        (f"deny {write_operations}", policy.denied_paths),
        ("allow file-read-metadata", policy.denied_paths),  # `realpath` of an allowed path inside one requires it.
    )
    rules = sorted(
        ((_quote_path(path), action) for action, paths in actions for path in paths), key=lambda rule: len(rule[0])
    )
    path_rules = "\n".join(f"({action} (subpath {path}))" for path, action in rules)
    return _PROGRAM_PROFILE + (_NETWORK_PROFILE if policy.allow_network else "") + path_rules


class SeatbeltConfinement:
    def __init__(self, policy: Policy | ProgramPolicy) -> None:
        rules = _format_process_rules(policy) if isinstance(policy, Policy) else _format_program_rules(policy)
        self.profile = _BASE_PROFILE + rules
        self._libc = ctypes.CDLL(None)

    def apply(self, parent_pid: int) -> None:
        error_message = ctypes.c_char_p()
        if self._libc.sandbox_init(self.profile.encode(), ctypes.c_uint64(0), ctypes.byref(error_message)):
            raise OSError(f"sandbox_init failed: {error_message.value!r}")

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        return ["/usr/bin/sandbox-exec", "-p", self.profile, *command]
