"""Runs the application on uvicorn for the duration of a context."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

import uvicorn

from swarmlet.core.errors import StartupError
from swarmlet.core.services import Services
from swarmlet.core.settings import Settings
from swarmlet.server import start_services
from swarmlet.storage.database import Database
from swarmlet.surfaces.app import create_app

_SHUTDOWN_TIMEOUT_SECONDS = 10
_LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class HttpServer:
    url: str
    settings: Settings
    database: Database
    services: Services


class _UvicornServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Install no signal handlers: the caller of `run_http_server` decides when to stop."""
        return nullcontext()


@asynccontextmanager
async def run_http_server(settings: Settings) -> AsyncIterator[HttpServer]:
    """Start all services and listen. On exit, requests in progress get `_SHUTDOWN_TIMEOUT_SECONDS` to finish."""
    with _create_listener(settings) as listener:
        host, port = listener.getsockname()[:2]
        host = _LOOPBACK_BY_WILDCARD_ADDRESS.get(host, host)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        async with start_services(settings, url) as services, create_app(services) as app:
            config = uvicorn.Config(
                app,
                interface="asgi3",
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            )
            server = _UvicornServer(config)
            serve_task = asyncio.create_task(server.serve([listener]))
            gc.freeze()  # A full collection would otherwise take 20 ms to traverse the objects created at start-up.
            gc.enable()  # `swarmlet serve` disables it during start-up.
            try:
                yield HttpServer(url, settings, services.database, services)
            finally:
                services.shutdown_event.set()
                server.should_exit = True
                await serve_task


def _create_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise StartupError(f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None
