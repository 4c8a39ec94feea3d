import pytest

from tests.conftest import create_database, shared_server_fixture
from tests.github.mock import TOKEN, MockGitHub
from tests.github.support import SECRET
from tests.harness import Server


@shared_server_fixture(scope="directory")
def server(request, tmp_path_factory):
    """Has no token, so it does not call GitHub."""
    directory = tmp_path_factory.mktemp("data")
    settings = {"github_webhook_secret": SECRET, "github_bot_aliases": "swarm", "github_allowed_senders": "Friend"}
    with Server(directory, database=create_database(request, directory), **settings) as server:
        server.lead = server.add_agent(isLead=True, maxTasks=20)
        yield server


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with MockGitHub(tmp_path_factory.mktemp("github")) as github:
        settings = {"github_webhook_secret": SECRET, "github_token": TOKEN, "github_api_url": github.url}
        with Server(tmp_path_factory.mktemp("data"), **settings) as server:
            server.github, server.lead = github, server.add_agent(isLead=True, maxTasks=20)
            yield server
