import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.sandbox.confinement.support import NOBODY_ID


@pytest.fixture
def create_canaries():
    """Creates a file, two listening sockets and a process, all of which belong to the test."""
    with ExitStack() as stack:

        def create(*, unprivileged=False):
            user_id = NOBODY_ID if unprivileged and os.getuid() == 0 else None
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (directory / "canary").write_text("canary")
            tcp_listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            stack.enter_context(socket.create_server(str(directory / "socket"), family=socket.AF_UNIX))
            process = stack.enter_context(
                subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"CANARY": "1"}, user=user_id, group=user_id)
            )
            if user_id:
                for path in (directory, *directory.iterdir()):
                    os.chown(path, user_id, user_id)
            return {
                "directory": str(directory),
                "file": str(directory / "canary"),
                "socket": str(directory / "socket"),
                "port": tcp_listener.getsockname()[1],
                "pid": process.pid,
                "user_id": user_id,
            }

        yield create
