"""The processes that a server starts in advance."""

import pytest

from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow

MCP_HEADERS = {"Accept": "application/json, text/event-stream"}
SOURCE = "export default async function (args: { id?: string }) { return 1 }"


@pytest.fixture(scope="module")
def warm_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("warm"), warm_up=True) as server:
        yield server


def test_the_first_save_uses_the_checker_that_started_with_the_server(warm_server):
    checkers = wait_until(lambda: warm_server.find_children("checker.js"))
    warm_server.add_agent().request_json("POST", "/api/scripts/upsert", {"name": "first", "source": SOURCE})
    assert warm_server.find_children("checker.js") == checkers


def test_each_agent_that_connects_by_mcp_gets_a_process(warm_server):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for _ in range(5):
        warm_server.add_agent().request_json("POST", "/mcp", message, headers=MCP_HEADERS)
    wait_until(lambda: len(warm_server.find_children("runtime.js")) >= 5)
