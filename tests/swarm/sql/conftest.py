import pytest

from tests.conftest import BOTH_DATABASES, create_database
from tests.harness import Server
from tests.swarm.sql.support import open_row_inserter


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def own_server(request, tmp_path_factory):
    """A server for a module that inserts rows directly. Its directory name needs escaping in a URI."""
    directory = tmp_path_factory.mktemp("own") / "a %41#?b"
    with Server(
        directory, database=None if request.param == "sqlite" else create_database(request, directory)
    ) as server:
        yield server


@pytest.fixture(scope="module")
def insert(own_server):
    with open_row_inserter(own_server) as insert:
        yield insert
