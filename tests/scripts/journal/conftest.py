import pytest

from tests.connections.mock_http_server import MockHttpServer


@pytest.fixture
def server(each_server):
    return each_server


@pytest.fixture
def remote(server):
    """A mock remote service. Scripts may connect to it because a credential binding allows its host."""
    with MockHttpServer() as running:
        server.operator.call_tool(
            "credential-bindings",
            action="upsert",
            configKey="UNUSED",
            allowedHosts=[running.host],
            headerTemplate="X-Key: [REDACTED:UNUSED]",
        )
        yield running
