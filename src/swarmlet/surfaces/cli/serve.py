"""The commands that run a server."""

import gc
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY, DEFAULT_PORT

DataDirectory = Annotated[
    Path | None, typer.Option(help="The data directory.", show_default=str(DEFAULT_DATA_DIRECTORY))
]
DatabaseUrl = Annotated[
    str | None, typer.Option(help="A postgresql:// URL.", show_default="SQLite in the data directory")
]


def start_server(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(help="The port; 0 selects a free one.", show_default=str(DEFAULT_PORT))
    ] = None,
    data: DataDirectory = None,
    database: DatabaseUrl = None,
) -> None:
    """Run the server until it is interrupted."""
    gc.disable()  # Until start-up ends: collections would take a fifth of that time and free almost nothing.
    from swarmlet.surfaces.cli.server_runner import run_server, serve_until_signal

    run_server(serve_until_signal, host=host, port=port, data=data, database=database)


def start_demo(
    port: Annotated[int, typer.Option(help="The port; 0 selects a free one.")] = 0,
    stay: Annotated[
        bool | None, typer.Option(help="Keep serving, with the dashboard.", show_default="in a terminal")
    ] = None,
) -> None:
    """Start a throwaway server with sample tasks, and triage their failures with one script."""
    from swarmlet.surfaces.cli.demo_runner import run_demo
    from swarmlet.surfaces.cli.server_runner import run_server

    run_until_done = partial(run_demo, stay=sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay)
    with TemporaryDirectory(prefix="swarmlet-demo-") as data_directory:
        # Set the address and storage explicitly, so that no SWARMLET_* variable directs the samples to real data.
        options = {
            "host": "127.0.0.1",
            "port": port,
            "data": Path(data_directory),
            "database": f"sqlite:///{data_directory}/swarmlet.db",
        }
        run_server(run_until_done, **options, log_level="error")  # A sample schedule fails on purpose.
