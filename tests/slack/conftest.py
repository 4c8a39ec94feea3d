import pytest

from tests.conftest import create_database, shared_server_fixture
from tests.slack.mock import MockSlack, generate_slack_id
from tests.slack.support import Channel, SlackServer


@shared_server_fixture(scope="directory")
def slack_server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    with MockSlack() as slack, SlackServer(directory, slack, database=create_database(request, directory)) as server:
        server.lead = server.add_agent(isLead=True, maxTasks=20)
        yield server


@pytest.fixture
def server(slack_server):
    return slack_server


@pytest.fixture
def slack(server):
    return server.slack


@pytest.fixture
def lead(server):
    return server.lead


@pytest.fixture
def conversation(server):
    return Channel(server, generate_slack_id("C"))
