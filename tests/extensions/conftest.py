import pytest

from tests.conftest import create_database, shared_server_fixture
from tests.extensions.support import InstalledExtension, build_bundle, build_python_bundle, build_python_source
from tests.slack.mock import MockSlack
from tests.slack.support import SlackServer


@shared_server_fixture(scope="directory")
def extension_server(request, tmp_path_factory):
    """Hooks receive every event, so these tests have their own server."""
    settings = {"extension_timeout_seconds": 30, "heartbeat_interval_seconds": 0.2, "stall_no_session_minutes": 0.02}
    directory = tmp_path_factory.mktemp("data")
    with (
        MockSlack() as slack,
        SlackServer(directory, slack, database=create_database(request, directory), **settings) as running,
    ):
        running.lead = running.add_agent(isLead=True, maxTasks=20)
        yield running


@pytest.fixture
def server(extension_server):
    yield extension_server
    for extension in extension_server.operator.request_json("GET", "/api/extensions")["extensions"]:
        if extension["status"] != "disabled":
            extension_server.operator.request_json("POST", f"/api/extensions/{extension['id']}/disable")


@pytest.fixture
def lead(server):
    return server.lead


@pytest.fixture
def install(operator):
    return lambda body, before="", **settings: InstalledExtension(
        operator, build_bundle(body, before=before), **settings
    )


@pytest.fixture
def enable_handler(operator):
    def enable(handler_body, config=None, **options):
        settings = {"config": config} if config else {}
        return InstalledExtension(
            operator, build_python_bundle(build_python_source(handler_body, **options)), **settings
        ).enable()

    return enable
