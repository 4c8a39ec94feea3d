"""`swarmlet worker` and `swarmlet up`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY, DEFAULT_WORK_DIRECTORY
from swarmlet.surfaces.cli.client import DEFAULT_URL, Data, Token, Url, find_token
from swarmlet.surfaces.cli.console import read_file

_REGISTRATION_PANEL = "With the operator key"


def start_worker(
    harness: Annotated[Literal["claude", "codex", "acp", "command"], typer.Option(help="The coding agent to run.")],
    command: Annotated[
        list[str] | None, typer.Argument(help="After `--`: the program and its arguments.", show_default="the harness")
    ] = None,
    model: Annotated[str | None, typer.Option(help="For tasks that name no model.")] = None,
    model_tier: Annotated[
        list[str] | None, typer.Option(help="TIER=MODEL: the model for tasks with that modelTier. Repeat for more.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(help="NAME passes a variable on; NAME=VALUE sets one. Repeat for more.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(help="The workspace directory.", show_default=f"{DEFAULT_WORK_DIRECTORY}/AGENT_ID")
    ] = None,
    read_path: Annotated[
        list[str] | None, typer.Option(help="A file or directory that the harness may also read. Repeat for more.")
    ] = None,
    write_path: Annotated[
        list[str] | None, typer.Option(help="A file or directory that the harness may also write. Repeat for more.")
    ] = None,
    unconfined: Annotated[
        bool, typer.Option("--unconfined", help="Give the harness all the permissions of this user.")
    ] = False,
    heartbeat_seconds: Annotated[float, typer.Option(help="The interval between heartbeats.")] = 30,
    lead: Annotated[bool, typer.Option("--lead", help="Run as a lead.")] = False,
    name: Annotated[
        str | None,
        typer.Option(help="The agent's name and id.", show_default="ROLE-HOST", rich_help_panel=_REGISTRATION_PANEL),
    ] = None,
    capability: Annotated[
        list[str] | None,
        typer.Option(help="A capability of the agent. Repeat for more.", rich_help_panel=_REGISTRATION_PANEL),
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    data: Data = DEFAULT_DATA_DIRECTORY,
) -> None:
    """Run a coding agent on tasks, one at a time, until interrupted."""
    import asyncio

    from pydantic import ValidationError

    from swarmlet.worker.main_loop import run_worker
    from swarmlet.worker.models import Profile, WorkerError
    from swarmlet.worker.registration import WorkerOptions, resolve_assignment
    from swarmlet.worker.workspace import resolve_profile_paths

    model_tiers: dict[Any, str] = dict(assignment.partition("=")[::2] for assignment in model_tier or ())
    try:
        profile = Profile(
            harness=harness,
            command=command or [],
            model=model,
            model_tiers=model_tiers,
            env=env or [],
            heartbeat_seconds=heartbeat_seconds,
            read_paths=read_path or [],
            write_paths=write_path or [],
        )
        profile = resolve_profile_paths(profile, Path())
        worker_options = WorkerOptions(name, lead, capability or [], folder, not unconfined, data)
        run_worker(*asyncio.run(resolve_assignment(worker_options, profile, url.rstrip("/"), find_token(token, data))))
    except ValidationError as error:
        field_error = error.errors()[0]
        if field_error["loc"]:
            option = str(field_error["loc"][0]).replace("_tiers", "_tier").replace("_paths", "_path").replace("_", "-")
            sys.exit(f"--{option}: {field_error['msg']}.")
        sys.exit(f"The harness `{harness}` needs a command. Pass it last, after `--`.")
    except WorkerError as error:
        sys.exit(str(error))


def start_team(file: Annotated[Path, typer.Argument(help="The team, in TOML.")] = Path("swarmlet.toml")) -> None:
    """Run a server, a lead and workers from one file, until interrupted."""
    from swarmlet.core.errors import StartupError
    from swarmlet.core.keys import create_data_directory, load_operator_key
    from swarmlet.surfaces.cli.server_runner import (
        print_server_urls,
        read_settings,
        run_server,
        wait_for_shutdown_signal,
    )
    from swarmlet.surfaces.server import HttpServer
    from swarmlet.worker.models import WorkerError
    from swarmlet.worker.supervisor import WorkerSupervisor
    from swarmlet.worker.team import parse_team

    async def run_workers(server: HttpServer) -> None:
        async with supervisor.run_workers(server.url, load_operator_key(server.settings)):
            print_server_urls(server)
            print(f"Agents: {', '.join(member.name for member in team.list_members())}", flush=True)
            await wait_for_shutdown_signal()

    try:
        team = parse_team(read_file(file), file)
        options = team.server.model_dump()
        if team.server.data:
            options["data"] = file.parent / Path(team.server.data).expanduser()
        settings = read_settings(**options)
        create_data_directory(settings)
        private_paths = [settings.data.absolute()]
        if settings.database and settings.database.startswith("sqlite:///"):
            database = Path(settings.database.removeprefix("sqlite:///")).absolute()
            private_paths.append(database if database.exists() else database.parent)
            private_paths += [database.with_name(database.name + suffix) for suffix in ("-wal", "-shm", ".queue")]
        supervisor = WorkerSupervisor(team, file, private_paths)
        run_server(run_workers, **options)
    except (WorkerError, StartupError) as error:
        sys.exit(str(error))
