import pytest

from tests.harness import Server
from tests.swarm.changes.support import Remote
from tests.worker.git.support import run_git_worker

FILES = {"README.md": "one\ntwo\nthree\n", ".gitignore": "*.log\n", "src/app.py": "print(1)\n"}
WORKER_VARIABLES = {"GH_TOKEN": "made-up-push-token", "SSH_AUTH_SOCK": "/made-up", "MODEL_KEY": "made-up-model-key"}


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Every worker of a server claims its checks, so these tests share none with the other packages."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def remote(server, tmp_path):
    with Remote(server, tmp_path, FILES) as remote:
        yield remote


@pytest.fixture(scope="module")
def coder(server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers") / "a: b"
    with run_git_worker(server, server.add_agent(), directory, "--env", "MODEL_KEY", env=WORKER_VARIABLES) as worker:
        yield worker
