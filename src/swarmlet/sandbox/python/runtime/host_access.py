"""Clear errors for the parts of the standard library that need the host. The kernel denies them regardless."""

import asyncio
import errno
import os
import socket
import sqlite3
import subprocess
from collections.abc import Callable
from typing import Any, NoReturn

_NO_PROCESSES = "a script cannot start or signal a process. Use ctx.sh for shell commands"
_NO_NETWORK = "a script cannot open a socket. Use ctx.stdlib.fetch or a connection"
_PROCESS_FUNCTIONS = ("system", "fork", "forkpty", "execv", "execve", "posix_spawn", "posix_spawnp", "kill", "killpg")
_NETWORK_FUNCTIONS = ("getaddrinfo", "getnameinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "socketpair")


def _create_denial(name: str, reason: str) -> Callable[..., NoReturn]:
    def deny(*_: Any, **__: Any) -> NoReturn:
        raise PermissionError(errno.EPERM, f"{name} is not available: {reason}")

    return deny


def _connect_sqlite(*arguments: Any, **keywords: Any) -> sqlite3.Connection:
    """SQLite would otherwise fail to create a temporary file for a large sort, even in a `:memory:` database."""
    connection: sqlite3.Connection = sqlite3.dbapi2.connect(*arguments, **keywords)
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def deny_host_access() -> None:
    """Replace the functions that start processes, open sockets and create temporary files on the host."""
    vars(sqlite3)["connect"] = _connect_sqlite
    vars(os).update({name: _create_denial(f"os.{name}", _NO_PROCESSES) for name in _PROCESS_FUNCTIONS})
    vars(socket).update({name: _create_denial(f"socket.{name}", _NO_NETWORK) for name in _NETWORK_FUNCTIONS})
    deny_subprocess = _create_denial("subprocess", _NO_PROCESSES)
    type.__setattr__(subprocess.Popen, "__init__", deny_subprocess)
    type.__setattr__(socket.socket, "__init__", _create_denial("socket.socket", _NO_NETWORK))
    type.__setattr__(asyncio.BaseEventLoop, "_make_subprocess_transport", deny_subprocess)
