"""The `swarmlet` command. The server's modules are imported only by the commands that run one."""

import sys
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from swarmlet.surfaces.cli import (
    admin,
    agents,
    apply,
    approvals,
    budgets,
    config,
    extensions,
    importer,
    notifications,
    repos,
    runs,
    schedules,
    scripts,
    tasks,
    workflows,
)
from swarmlet.surfaces.cli.agents import print_mcp_config
from swarmlet.surfaces.cli.init import create_project
from swarmlet.surfaces.cli.serve import start_demo, start_server
from swarmlet.surfaces.cli.workers import start_team, start_worker

app = typer.Typer(
    help="A server for teams of AI coding agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("serve")(start_server)
app.command("up")(start_team)
app.command("worker")(start_worker)
app.command("demo")(start_demo)
app.command("init")(create_project)
app.command("connect")(print_mcp_config)
app.command("apply")(apply.apply_directory)
app.command("export")(apply.export_directory)
app.command("dashboard")(admin.print_sign_in_link)
app.command("backup")(admin.create_backup)
app.command("restore")(admin.restore_from_backup)
app.command("migrate")(admin.migrate_to_database)
app.command("rotate-key")(admin.rotate_encryption_key)
app.command("audit")(admin.list_audit_trail)
app.command("doctor")(admin.print_diagnostics)
app.add_typer(agents.app, name="agent")
app.add_typer(scripts.app, name="script")
app.add_typer(runs.app, name="run")
app.add_typer(schedules.app, name="schedule")
app.add_typer(workflows.app, name="workflow")
tasks.app.command("diff")(repos.print_task_diff)
tasks.app.command("review")(repos.review_task)
app.add_typer(tasks.app, name="task")
app.add_typer(approvals.app, name="approval")
app.add_typer(repos.app, name="repo")
app.add_typer(budgets.app, name="budget")
app.add_typer(config.app, name="config")
app.add_typer(extensions.app, name="extension")
app.add_typer(notifications.app, name="notification")
app.add_typer(importer.app, name="import")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        typer.echo(f"swarmlet {metadata.version('swarmlet')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    # JSON and source code are UTF-8 in every locale.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    # Keep only the invoked group: inspecting every command's signature would take a third of a short command's time.
    if groups := [group for group in app.registered_groups if [group.name] == sys.argv[1:2]]:
        app.registered_groups, app.registered_commands = groups, []
    app(prog_name="swarmlet")
