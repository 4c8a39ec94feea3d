import os
from contextlib import ExitStack, contextmanager
from functools import wraps

import pytest
from hypothesis import settings

from tests import databases, postgres, processes
from tests.harness import SELECTED_DATABASE, Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

Server.launch_process = processes.ForkedProcess
Server.uses_template_database = True

BOTH_DATABASES = [SELECTED_DATABASE] if SELECTED_DATABASE else ["sqlite", "postgresql"]


SLOWEST_PATHS = ("tests/servers/", "tests/worker/git/", "tests/worker/test_real_agents.py")
"""These run first. If one of them started last, the other test processes would be idle until it ends."""
_SHARED_SERVERS = pytest.StashKey[dict]()


def pytest_itemcollected(item):
    """Mark each test whose database parameter is PostgreSQL."""
    if hasattr(item, "callspec") and "postgresql" in item.callspec.id.split("-"):
        item.add_marker(pytest.mark.postgresql)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Apply `one_database`, and sort the tests by file, so that the files of a directory can share servers."""
    yield
    if not SELECTED_DATABASE:
        items[:] = [item for item in items if not all(map(item.get_closest_marker, ("one_database", "postgresql")))]
    items.sort(key=lambda item: (not item.nodeid.startswith(SLOWEST_PATHS), item.path.parent, item.path))


def require_postgres():
    if postgres.find_bin_directory() is None:
        assert not os.environ.get("REQUIRE_POSTGRES"), "PostgreSQL is required, and not installed"
        pytest.skip("PostgreSQL is not installed")


def create_database(request, directory, *, is_empty=False):
    """Returns the URL of a new database of the kind `request.param`. It is migrated unless `is_empty`."""
    if request.param == "postgresql":
        require_postgres()
    create = databases.create_empty_database if is_empty else databases.create_migrated_database
    return create(request.param, directory)


def shared_server_fixture(scope):
    """Declares a fixture with one server on each database, until the end of `scope`: `session` or `directory`.

    Pytest keeps only one instance of a parametrized fixture, so it would restart both servers for each file.
    """

    def decorate(run_server):
        @pytest.fixture(scope="module", params=BOTH_DATABASES)
        @wraps(run_server)
        def get_server(request, tmp_path_factory):
            node = request.session if scope == "session" else request.node.parent
            servers, key = node.stash.setdefault(_SHARED_SERVERS, {}), (run_server, request.param)
            if key not in servers:
                stack = ExitStack()
                node.addfinalizer(stack.close)
                servers[key] = stack.enter_context(contextmanager(run_server)(request, tmp_path_factory))
                stack.callback(servers.pop, key)
            return servers[key]

        return get_server

    return decorate


@pytest.fixture(params=BOTH_DATABASES)
def database_url(request, tmp_path):
    """A migrated database of each kind, in which no server has run."""
    return create_database(request, tmp_path)


@pytest.fixture(params=BOTH_DATABASES)
def empty_database_url(request, tmp_path):
    """A database of each kind, without tables."""
    return create_database(request, tmp_path, is_empty=True)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server that all tests share. Each test creates its own agents and uses unique names."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@shared_server_fixture(scope="session")
def each_server(request, tmp_path_factory):
    """Like `server`, on each database. A module selects it by overriding `server`."""
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory)) as server:
        yield server


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    """For a module whose agents poll. On a shared server they would claim the pool tasks of other tests."""
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture(scope="module", params=BOTH_DATABASES)
def each_module_server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    with Server(directory, database=create_database(request, directory)) as server:
        yield server


@pytest.fixture
def operator(server):
    return server.operator


@pytest.fixture
def worker(server):
    return server.add_agent()


@pytest.fixture
def other(server):
    """A second worker."""
    return server.add_agent()


@pytest.fixture
def lead(server):
    return server.add_agent(isLead=True)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}
