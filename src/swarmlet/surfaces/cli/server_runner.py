"""Runs a server within a command."""

import asyncio
import ctypes
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop
from pydantic import ValidationError

from swarmlet.core.defaults import OPERATOR_KEY_FILE
from swarmlet.core.errors import StartupError
from swarmlet.core.keys import load_operator_key
from swarmlet.core.settings import Settings
from swarmlet.core.sign_in_links import format_sign_in_message
from swarmlet.monitoring.logs import configure_logging
from swarmlet.storage.errors import DatabaseUnavailableError, StorageError
from swarmlet.surfaces.server import HttpServer, run_http_server

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_HEAP_ALLOCATION_BYTES = 8 << 20
_GIL_SWITCH_SECONDS = 0.0002
"""A query releases the GIL dozens of times. Beside a busy thread, the event loop waits this long after each."""


def read_settings(**options: Any) -> Settings:
    """Return the settings. Values of `options` other than None override the environment."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        sys.exit(
            "\n".join(f"The setting `{field_error['loc'][0]}`: {field_error['msg']}." for field_error in error.errors())
        )


def run_server(main: Callable[[HttpServer], Awaitable[None]], **options: Any) -> None:
    """Serve until `main` returns."""

    async def run_main() -> None:
        async with run_http_server(settings) as server:
            await main(server)

    settings = read_settings(**options)
    configure_logging(settings.log_level)
    _limit_retained_memory()
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    try:
        uvloop.run(run_main())
    except (DatabaseUnavailableError, StartupError, StorageError) as error:
        sys.exit(str(error))


def _limit_retained_memory() -> None:
    """Make glibc return large buffers to the system. By default each thread keeps up to 64 MiB of freed ones."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ALLOCATION_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_HEAP_ALLOCATION_BYTES)


def print_server_urls(server: HttpServer) -> None:
    print(f"Swarmlet is serving on {server.url}")
    print(format_sign_in_message(server.settings.public_url or server.url, load_operator_key(server.settings)))


async def serve_until_signal(server: HttpServer) -> None:
    print_server_urls(server)
    if not server.settings.operator_key:
        print(f"The operator key is in {server.settings.data / OPERATOR_KEY_FILE}")
    print("Add an agent with `swarmlet agent add NAME`.", flush=True)
    await wait_for_shutdown_signal()


async def wait_for_shutdown_signal() -> None:
    """Wait for Ctrl-C or SIGTERM."""
    interrupted = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, interrupted.set)
    await interrupted.wait()
