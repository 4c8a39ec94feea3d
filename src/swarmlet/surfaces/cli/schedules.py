import re
import sys
from typing import Annotated, Any

import typer

from swarmlet.client.requests import omit_none_values
from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import Args, AsJson, escape_text, print_json, print_table, read_args_option
from swarmlet.surfaces.cli.runs import Watch, report_started_run

app = typer.Typer(help="Start tasks, scripts and workflows at set times.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The schedule's name.")]
_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def _parse_duration_ms(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise typer.BadParameter("expected an integer followed by s, m, h or d, as in 15m.")
    return int(match[1]) * _UNIT_MS[match[2]]


def _find_schedule(client: Client, name: str) -> Any:
    candidates = client.fetch_all_pages(
        "list_schedules", "schedules", name=name, hideCompleted=False, includeFull=True
    )["schedules"]
    return next((schedule for schedule in candidates if schedule["name"] == name), None)


def _resolve_schedule_id(client: Client, name: str) -> str:
    """Return the id of the schedule named `name`, or else `name` itself, which may be an id."""
    schedule = _find_schedule(client, name)
    return schedule["id"] if schedule else name


@app.command("save")
@with_client
def save_schedule(
    client: Client,
    name: Name,
    cron: Annotated[str | None, typer.Option(help='As in "30 9 * * MON-FRI".')] = None,
    timezone: Annotated[str | None, typer.Option(help="For --cron, as in Europe/Berlin.", show_default="UTC")] = None,
    every: Annotated[
        int | None, typer.Option(parser=_parse_duration_ms, metavar="TIME", help="As in 15m or 2h.")
    ] = None,
    after: Annotated[
        int | None, typer.Option(parser=_parse_duration_ms, metavar="TIME", help="Once, after this delay.")
    ] = None,
    at: Annotated[str | None, typer.Option(help="Once, as in 2030-01-31T09:00+01:00.")] = None,
    task: Annotated[str | None, typer.Option(help="Send a task with this text.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="AGENT_ID", help="The task's agent.", show_default="the pool")
    ] = None,
    script: Annotated[str | None, typer.Option(help="Run this global script.")] = None,
    script_version: Annotated[
        int | None, typer.Option(min=0, help="Pin this version of the script. 0 selects the newest again.")
    ] = None,
    args: Args = None,
    workflow: Annotated[str | None, typer.Option(help="Start this workflow.")] = None,
    description: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Create a schedule, or change the given parts of the one with this name."""
    targets = [kind for kind, target in (("agent-task", task), ("script", script), ("workflow", workflow)) if target]
    if len(targets) > 1:
        sys.exit("Give only one of --task, --script and --workflow.")
    existing = _find_schedule(client, name)
    if not (existing or (targets and any((cron, every, after, at)))):
        sys.exit("A new schedule needs --cron, --every, --after or --at, and --task, --script or --workflow.")
    arguments = {
        "id": existing and existing["id"],
        "name": name,
        "description": description,
        "cronExpression": cron,
        "timezone": timezone,
        "intervalMs": every,
        "delayMs": after,
        "runAt": at,
        "targetType": targets[0] if targets else None,
        "taskTemplate": task,
        "targetAgentId": to,
        "scriptName": script,
        "scriptArgs": read_args_option(args),
        "workflowId": workflow,
    }
    pin = {} if script_version is None else {"scriptVersion": script_version or None}
    saved = client.send_request("update_schedule" if existing else "create_schedule", omit_none_values(arguments) | pin)
    return print_json(saved) if as_json else _print_schedules([saved])


@app.command("list")
@with_client
def list_schedules(client: Client, as_json: AsJson = False) -> None:
    """List the schedules, each with its next firing."""
    response = client.fetch_all_pages("list_schedules", "schedules")
    return print_json(response) if as_json else _print_schedules(response["schedules"])


@app.command("show")
@with_client
def show_schedule(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Show a schedule, with its next firings and its latest runs."""
    schedule = client.call_operation("get_schedule", id=_resolve_schedule_id(client, name))
    runs = client.call_operation("list_schedule_runs", id=schedule["id"])["runs"]
    if as_json:
        return print_json({"schedule": schedule, "runs": runs})
    print(escape_text(f"{schedule['name']}: {schedule['when']}"))
    print(f"Next: {', '.join(schedule['nextRuns']) or 'none, as it is disabled'}\n")
    rows = ((run["id"], run["status"], run["startedAt"], run.get("error", "").partition("\n")[0]) for run in runs)
    return print_table(("Run", "Status", "Started", "Error"), rows, empty_message="It has not fired.")


@app.command("run")
@with_client
def run_schedule(client: Client, name: Name, follow: Watch = False) -> None:
    """Fire a schedule now, and print the id of its run."""
    result = client.call_operation("run_schedule_now", id=_resolve_schedule_id(client, name), waitMs=0)
    report_started_run(client, result["runId"], follow)


@app.command("enable")
@with_client
def enable_schedule(client: Client, name: Name) -> None:
    """Let a schedule fire again."""
    _print_schedules([client.call_operation("update_schedule", id=_resolve_schedule_id(client, name), enabled=True)])


@app.command("disable")
@with_client
def disable_schedule(client: Client, name: Name) -> None:
    """Stop a schedule from firing."""
    _print_schedules([client.call_operation("update_schedule", id=_resolve_schedule_id(client, name), enabled=False)])


@app.command("delete")
@with_client
def delete_schedule(client: Client, name: Name) -> None:
    """Delete a schedule. Its runs stay in the history."""
    client.call_operation("delete_schedule", id=_resolve_schedule_id(client, name))
    print(f"Deleted {name}.")


def _print_schedules(schedules: list[Any]) -> None:
    rows = (
        (
            schedule["name"],
            schedule["when"],
            schedule["targetType"],
            schedule.get("nextRunAt", "disabled"),
            schedule["consecutiveErrors"],
        )
        for schedule in schedules
    )
    print_table(("Name", "When", "Target", "Next", "Failures"), rows, empty_message="No schedules.")
