"""Opens copies of the data that released versions wrote. `write_release_data.py` made the files in data/."""

import json
import lzma
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import postgres
from tests.conftest import BOTH_DATABASES, create_database
from tests.harness import Client, Server
from tests.slack.mock import MockSlack
from tests.slack.support import SlackServer

RELEASE_DIRECTORIES = sorted((Path(__file__).parent / "data").iterdir())
# The data gets older with every day, and no retention job may delete it.
RETENTION_SETTINGS = dict.fromkeys(("history_days", "audit_days", "transcript_days"), 36_500)


@dataclass
class ReleasedData:
    data_directory: Path
    database_url: str
    manifest: dict


def copy_released_data(request, release_directory, data_directory):
    database_url = create_database(request, data_directory, is_empty=True)
    if request.param == "sqlite":
        database_file = lzma.decompress((release_directory / "sqlite.db.xz").read_bytes())
        (data_directory / "swarmlet.db").write_bytes(database_file)
    else:
        dump = lzma.decompress((release_directory / "postgresql.sql.xz").read_bytes())
        command = [postgres.find_bin_directory() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", database_url]
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)
    manifest = json.loads((release_directory / f"{request.param}.json").read_text())
    return ReleasedData(data_directory, database_url, manifest)


@pytest.fixture(scope="session", params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def release_directory(request):
    return request.param


@pytest.fixture(params=BOTH_DATABASES)
def released_data(request, release_directory, tmp_path):
    """A database as the release left it, which no server has opened since."""
    return copy_released_data(request, release_directory, tmp_path)


@pytest.fixture(params=BOTH_DATABASES)
def restored_server(request, release_directory, tmp_path):
    """A server on each database, restored from the release's backup."""
    backup_path = tmp_path / "backup.db"
    backup_path.write_bytes(lzma.decompress((release_directory / "backup.db.xz").read_bytes()))
    database_url = create_database(request, tmp_path / "data", is_empty=True)
    server = Server(tmp_path / "data", database=database_url, **RETENTION_SETTINGS)
    server.manifest = json.loads((release_directory / "sqlite.json").read_text())
    restored = server.run_command("restore", backup_path)
    assert restored.returncode == 0, restored.stderr
    with server:
        yield server


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def server(request, release_directory, tmp_path_factory):
    """A server that has upgraded the release's database."""
    data = copy_released_data(request, release_directory, tmp_path_factory.mktemp("data"))
    with (
        MockSlack() as slack,
        SlackServer(data.data_directory, slack, database=data.database_url, **RETENTION_SETTINGS) as running,
    ):
        running.manifest = data.manifest
        yield running


@pytest.fixture
def lead(server):
    return Client(server, *server.manifest["agents"]["lead"])


@pytest.fixture
def worker(server):
    return Client(server, *server.manifest["agents"]["worker"])
