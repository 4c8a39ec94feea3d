"""A real, temporary server for testing scripts, workflows and extensions. As a pytest plugin, it provides fixtures."""

from collections.abc import Iterator

import pytest

from swarmlet.client.client import Client
from swarmlet.client.durable_runs import NO_RESPONSE, DurableRun, Response, Step
from swarmlet.client.throwaway_server import ThrowawayServer, run_file

__all__ = ["NO_RESPONSE", "DurableRun", "Response", "Step", "ThrowawayServer", "run_file"]


@pytest.fixture(scope="session")
def swarmlet_server() -> Iterator[ThrowawayServer]:
    with ThrowawayServer() as server:
        yield server


@pytest.fixture
def swarmlet_agent(swarmlet_server: ThrowawayServer) -> Client:
    """A new worker for each test, so its private key-value namespace is empty."""
    return swarmlet_server.add_agent()
