import json
import sys
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import (
    Args,
    AsJson,
    Scope,
    Script,
    build_script_arguments,
    escape_text,
    parse_json,
    print_effects,
    print_json,
    print_table,
    read_args_option,
    read_file,
)

app = typer.Typer(help="Launch and follow durable runs.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
OnUnmatched = Annotated[
    Literal["stop", "continue"] | None, typer.Option(help="What to do at a write whose arguments changed.")
]
Watch = Annotated[bool, typer.Option("--watch", help="Follow the run to its end, as `watch` does.")]
_POLL_INTERVAL_SECONDS = 0.3
_JOURNAL_PAGE_SIZE = 10_000


@app.command("launch")
@with_client
def launch_run(
    client: Client,
    script: Script,
    args: Args = None,
    scope: Scope = None,
    idempotency_key: Annotated[str | None, typer.Option(help="Launch only once for this key.")] = None,
    follow: Watch = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List its steps and writes, and make none.")] = False,
    step_results: Annotated[
        str | None, typer.Option(help="With --dry-run, each step's result by label, as JSON or @FILE.")
    ] = None,
) -> None:
    """Start a durable run, and print its id."""
    script_arguments = build_script_arguments(script, args)
    label = Path(script).stem if "source" in script_arguments and script != "-" else None
    run = client.call_operation(
        "launch_script_run",
        **script_arguments,
        scriptName=label,
        scope=scope,
        idempotencyKey=idempotency_key,
        dryRun=dry_run or None,
        stepResults=json.loads(read_args_option(step_results) or "null"),
    )
    if not dry_run:
        report_started_run(client, run["id"], follow)
        return
    print_effects(run)
    if "error" in run:
        sys.exit(escape_text(run["error"]))
    print_json(run.get("output"))


def report_started_run(client: Client, run_id: str, follow: bool) -> None:
    """Print `run_id` to standard output. With `follow`, print it to standard error and wait for the result."""
    print(run_id, file=sys.stderr if follow else sys.stdout)
    if follow:
        _follow_run(client, run_id)


@app.command("list")
@with_client
def list_runs(
    client: Client,
    status: Annotated[str | None, typer.Option(help="Such as running or failed.")] = None,
    limit: int = 20,
    as_json: AsJson = False,
) -> None:
    """List runs of every kind, newest first."""
    page = client.call_operation("list_script_runs", status=status, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = ((run["id"], run["status"], run.get("scriptName", ""), run["startedAt"]) for run in page["runs"])
    print_table(("Run", "Status", "Script", "Started"), rows, empty_message="No runs.")


@app.command("show")
@with_client
def show_run(client: Client, run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run with its steps, and its result or error."""
    details = _fetch_run(client, run_id)
    if as_json:
        print_json(details)
        return
    run = details["run"]
    print(f"Run {run['id']} is {run['status']}. It started at {run['startedAt']}.\n")
    rows = ((step["stepKey"], step["stepType"], step["status"], _describe_step(step)) for step in details["journal"])
    print_table(("Step", "Type", "Status", "Details"), rows, empty_message="No steps.")
    if "error" in run:
        print(f"\n{escape_text(run['error'])}")
    elif run["status"] == "completed":
        print()
        print_json(run.get("output"))


@app.command("watch")
@with_client
def watch_run(client: Client, run_id: RunId) -> None:
    """Follow a run to its end. Steps and logs go to standard error, and its result to standard output."""
    _follow_run(client, run_id)


@app.command("resume")
@with_client
def resume_run(
    client: Client,
    run_id: RunId,
    source: Annotated[Path | None, typer.Argument(help="Corrected source, or - for standard input.")] = None,
    follow: Watch = False,
    on_unmatched: OnUnmatched = None,
) -> None:
    """Continue a failed run. Its finished steps are not repeated."""
    client.call_operation("resume_script_run", id=run_id, source=source and read_file(source), onUnmatched=on_unmatched)
    print(f"Resumed {run_id}.", file=sys.stderr)
    if follow:
        _follow_run(client, run_id)


@app.command("cancel")
@with_client
def cancel_run(client: Client, run_id: RunId) -> None:
    """Cancel a run, and its open tasks."""
    client.call_operation("cancel_script_run", id=run_id)
    print(f"Run {run_id} is {client.call_operation('get_script_run', id=run_id, limit=0)['run']['status']}.")


@app.command("approvals")
@with_client
def list_approvals(client: Client, as_json: AsJson = False) -> None:
    """List the questions that wait for the operator."""
    page = client.call_operation("list_approvals", limit=1000)
    if as_json:
        print_json(page)
        return
    rows = (
        (
            approval["runId"],
            approval["label"],
            approval["question"],
            json.dumps(approval["schema"]) if "schema" in approval else "",
        )
        for approval in page["approvals"]
    )
    print_table(("Run", "Label", "Question", "Schema"), rows, empty_message="No run is waiting for an answer.")


@app.command("answer")
@with_client
def answer_run(
    client: Client,
    run_id: RunId,
    value: Annotated[str, typer.Argument(help='JSON, such as true or {"ok": true}. Anything else is sent as text.')],
    label: Annotated[str | None, typer.Option(help="Which question, if the run has or had several.")] = None,
    request: Annotated[str | None, typer.Option(help="The question's request id, instead of its label.")] = None,
) -> None:
    """Answer a run's question."""
    try:
        answer = json.loads(value)
    except ValueError:
        answer = parse_json(value, "The answer") if value.lstrip().startswith(("{", "[")) else value
    result = client.call_operation("answer_run", id=run_id, label=label, requestId=request, answer=answer)
    print(escape_text(f'Answered "{result["label"]}".'))


def _fetch_run(client: Client, run_id: str) -> Any:
    details = client.call_operation("get_script_run", id=run_id, limit=_JOURNAL_PAGE_SIZE)
    for offset in range(_JOURNAL_PAGE_SIZE, details.get("journalTotal", 0), _JOURNAL_PAGE_SIZE):
        details["journal"] += client.call_operation(
            "get_script_run", id=run_id, limit=_JOURNAL_PAGE_SIZE, offset=offset
        )["journal"]
    return details


def _describe_step(step: dict[str, Any]) -> str:
    if "error" in step:
        return str(step["error"].partition("\n")[0])
    return f"task {step['taskId']}" if "taskId" in step else (step["config"] or {}).get("question", "")


def _follow_run(client: Client, run_id: str) -> None:
    printed_statuses: dict[str, str] = {}
    while True:
        details = _fetch_run(client, run_id)
        for step in details["journal"]:
            if printed_statuses.get(step["id"]) != step["status"]:
                printed_statuses[step["id"]] = step["status"]
                print(
                    escape_text(f"{step['status']:<10} {step['stepKey']}  {_describe_step(step)}".rstrip()),
                    file=sys.stderr,
                )
        if (run := details["run"])["status"] != "running":
            break
        time.sleep(_POLL_INTERVAL_SECONDS)
    if run["status"] != "completed":
        sys.exit(escape_text(run.get("error") or f"The run is {run['status']}."))
    sys.stderr.write(escape_text(run.get("stdout", "") + run.get("stderr", "")))
    print_json(run.get("output"))
