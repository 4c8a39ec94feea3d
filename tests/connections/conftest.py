import pytest

from tests.connections.mock_http_server import MockHttpServer


@pytest.fixture
def remote():
    with MockHttpServer() as running:
        yield running


@pytest.fixture
def other_remote():
    """A second mock server, which has a different origin."""
    with MockHttpServer() as running:
        yield running
