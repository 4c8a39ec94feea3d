import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import (
    AsJson,
    escape_text,
    print_json,
    print_table,
    read_args_option,
    read_json_object,
)
from swarmlet.surfaces.cli.runs import OnUnmatched, RunId, Watch, report_started_run

app = typer.Typer(help="Save and start workflows. `swarmlet run` shows and cancels their runs.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The workflow's name, or its id.")]


@app.command("save")
@with_client
def save_workflow(
    client: Client,
    file: Annotated[Path, typer.Argument(help="The arguments of create-workflow as JSON, or - for standard input.")],
    as_json: AsJson = False,
) -> None:
    """Create a workflow, or update the one with this name. The name defaults to the file's name."""
    fields = read_json_object(file)
    if str(file) != "-":
        fields.setdefault("name", file.stem)
    existing = next(
        (workflow for workflow in client.call_operation("list_workflows") if workflow["name"] == fields.get("name")),
        None,
    )
    method_name, fields = (
        ("update_workflow", fields | {"id": existing["id"]}) if existing else ("create_workflow", fields)
    )
    saved = client.send_request(method_name, fields)
    return print_json(saved) if as_json else _print_workflows([saved])


@app.command("list")
@with_client
def list_workflows(client: Client, as_json: AsJson = False) -> None:
    """List the workflows."""
    workflows = client.call_operation("list_workflows")
    return print_json(workflows) if as_json else _print_workflows(workflows)


@app.command("show")
@with_client
def show_workflow(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Show a workflow's nodes and its latest runs."""
    workflow = client.call_operation("get_workflow", id=name)
    runs = client.call_operation("list_workflow_runs", workflowId=name)["runs"]
    if as_json:
        return print_json({"workflow": workflow, "runs": runs})
    nodes = (
        (node["id"], node["type"], json.dumps(node["next"], ensure_ascii=False) if "next" in node else "")
        for node in workflow["definition"]["nodes"]
    )
    print_table(("Node", "Type", "Next"), nodes, empty_message="")
    print()
    rows = ((run["id"], run["status"], run["trigger"]["type"], run["startedAt"]) for run in runs)
    return print_table(("Run", "Status", "Trigger", "Started"), rows, empty_message="It has not run.")


@app.command("trigger")
@with_client
def trigger_workflow(
    client: Client,
    name: Name,
    args: Annotated[str | None, typer.Option(help="The trigger's data as JSON, or @FILE.")] = None,
    follow: Watch = False,
) -> None:
    """Start a run, and print its id."""
    result = client.call_operation("trigger_workflow", id=name, triggerData=json.loads(read_args_option(args) or "{}"))
    if result["skipped"]:
        sys.exit("Skipped: the workflow is cooling down.")
    report_started_run(client, result["runId"], follow)


@app.command("retry")
@with_client
def retry_run(client: Client, run_id: RunId, follow: Watch = False, on_unmatched: OnUnmatched = None) -> None:
    """Resume a failed run with the workflow's current definition."""
    client.call_operation("retry_workflow_run", id=run_id, onUnmatched=on_unmatched)
    report_started_run(client, run_id, follow)


@app.command("enable")
@with_client
def enable_workflow(client: Client, name: Name) -> None:
    """Let a workflow be triggered again."""
    _print_workflows([client.call_operation("update_workflow", id=name, enabled=True)])


@app.command("disable")
@with_client
def disable_workflow(client: Client, name: Name) -> None:
    """Reject a workflow's triggers. Its open runs continue."""
    _print_workflows([client.call_operation("update_workflow", id=name, enabled=False)])


@app.command("delete")
@with_client
def delete_workflow(client: Client, name: Name) -> None:
    """Delete a workflow. Its runs stay in the history."""
    client.call_operation("delete_workflow", id=name)
    print(escape_text(f"Deleted {name}."))


def _print_workflows(workflows: list[Any]) -> None:
    rows = (
        (
            workflow["name"],
            workflow["nodeCount"],
            "enabled" if workflow["enabled"] else "disabled",
            workflow.get("webhookUrl", ""),
        )
        for workflow in workflows
    )
    print_table(("Name", "Nodes", "State", "Webhook"), rows, empty_message="No workflows.")
