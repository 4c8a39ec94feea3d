import pytest

from tests.conftest import create_database, shared_server_fixture
from tests.connections.mock_http_server import MockHttpServer
from tests.notifications.support import Webhook
from tests.slack.mock import MockSlack
from tests.slack.support import SlackServer


@shared_server_fixture(scope="directory")
def notification_server(request, tmp_path_factory):
    """A channel receives every event, so these tests have their own server."""
    settings = {
        "notification_interval_seconds": 1,
        "heartbeat_interval_seconds": 0.2,
        "stall_no_session_minutes": 0.02,
        "extension_max_failures": 2,
    }
    directory = tmp_path_factory.mktemp("data")
    with (
        MockSlack() as slack,
        SlackServer(directory, slack, database=create_database(request, directory), **settings) as server,
    ):
        yield server


@pytest.fixture
def server(notification_server):
    yield notification_server
    operator = notification_server.operator
    for channel in operator.request_json("GET", "/api/notification-channels")["channels"]:
        operator.request_json("DELETE", f"/api/notification-channels/{channel['id']}")


@pytest.fixture(scope="session")
def receiver():
    with MockHttpServer() as receiver:
        yield receiver


@pytest.fixture
def webhook(operator, receiver):
    return Webhook(operator, receiver)
