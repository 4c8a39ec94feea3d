"""Swarmlet: a server for teams of AI coding agents."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarmlet.client.client import Client as Client
    from swarmlet.client.requests import RefusedError as RefusedError
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that commands and subprocesses start without `httpx2`."""
        if name not in ("Client", "RefusedError"):
            raise AttributeError(f"module 'swarmlet' has no attribute '{name}'")
        from swarmlet.client import client, requests

        return client.Client if name == "Client" else requests.RefusedError
