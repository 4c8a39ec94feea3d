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
    print_truncation_notice,
    read_file,
)

app = typer.Typer(help="Send, follow, steer and cancel tasks.", no_args_is_help=True)

TaskId = Annotated[str, typer.Argument(help="As `swarmlet task list` shows it.")]

_PREVIEW_LENGTH = 60
_PROGRESS_INTERVAL_MS = 2000
_FIELD_LABELS = {
    "id": "Id",
    "status": "Status",
    "agentId": "Agent",
    "offeredTo": "Offered to",
    "taskType": "Type",
    "priority": "Priority",
    "tags": "Tags",
    "dependsOn": "Depends on",
    "parentTaskId": "Parent",
    "supersededBy": "Resumed as",
    "maxCostUsd": "Max USD",
    "timeoutSeconds": "Max secs",
    "createdAt": "Created",
    "finishedAt": "Finished",
}
_TEXT_FIELD_LABELS = {"task": "Task", "progress": "Progress", "output": "Output", "failureReason": "Reason"}


@app.command("send")
@with_client
def send_task(
    client: Client,
    text: Annotated[str, typer.Argument(help="The task's text. `-` reads it from standard input.")],
    to: Annotated[str | None, typer.Option(help="An agent's name or id.", show_default="the lead")] = None,
    pool: Annotated[bool, typer.Option("--pool", help="Leave it for any worker.")] = False,
    priority: Annotated[int | None, typer.Option(help="0 to 100. Higher is taken first.", show_default="50")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Repeat for more.")] = None,
    after: Annotated[list[str] | None, typer.Option(help="A task that must complete first. Repeat for more.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="Stop it above this cost.")] = None,
    timeout: Annotated[int | None, typer.Option(metavar="SECONDS", help="Stop it after running this long.")] = None,
    repo: Annotated[str | None, typer.Option(help="The name or URL of the repository to work in.")] = None,
    follow: Annotated[bool, typer.Option("--watch", help="Then follow it, as `task watch` does.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a task, and print its id."""
    if to and pool:
        sys.exit("Give --to or --pool, not both.")
    fields = {
        "task": read_file(Path(text)) if text == "-" else text,
        "priority": priority,
        "tags": tag,
        "vcsRepo": repo,
        "maxCostUsd": max_cost,
        "timeoutSeconds": timeout,
    }
    if pool:
        task = client.call_operation("task_action", action="create", dependsOn=after, **fields)
    else:
        task = client.call_operation(
            "send_task", agentId=to and resolve_agent_id(client, to), dependsOn=after, **fields
        )
    if follow:
        _follow_task(client, task, as_json)
    elif as_json:
        print_json(task)
    else:
        print(task["id"])


@app.command("list")
@with_client
def list_tasks(
    client: Client,
    status: Annotated[list[str] | None, typer.Option(help="Such as pending or failed. Repeat for more.")] = None,
    of: Annotated[str | None, typer.Option(help="Only this agent's, by its name or id.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="With this tag. Repeat for any of several.")] = None,
    search: Annotated[str | None, typer.Option(help="Part of the text, title or id.")] = None,
    limit: int = 25,
    as_json: AsJson = False,
) -> None:
    """List tasks, the last changed first."""
    agent_id = of and resolve_agent_id(client, of)
    page = client.call_operation("get_tasks", status=status, agentId=agent_id, tags=tag, search=search, limit=limit)
    if as_json:
        print_json(page)
        return
    names = fetch_agent_names(client)
    rows = (
        (task["id"], task["status"], names.get(task["agentId"], ""), task["lastUpdatedAt"], _format_preview(task))
        for task in page["tasks"]
    )
    print_table(("Id", "Status", "Agent", "Changed", "Task"), rows, empty_message="No tasks match.")
    print_truncation_notice(len(page["tasks"]), page["total"])


@app.command("show")
@with_client
def show_task(
    client: Client,
    task_id: TaskId,
    transcript: Annotated[bool, typer.Option("--transcript", help="Print the harness's output instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one task in full."""
    response = client.call_operation("read_transcript" if transcript else "get_task_details", taskId=task_id)
    if as_json:
        print_json(response)
    elif transcript:
        for line in response["logs"]:
            print(escape_text(line["content"]))
    else:
        _print_task(response, fetch_agent_names(client))


@app.command("watch")
@with_client
def watch_task(
    client: Client,
    task_id: TaskId,
    as_json: Annotated[bool, typer.Option("--json", help="Print the task as a line of JSON at each change.")] = False,
) -> None:
    """Follow a task to its end, also through a resume, and print its output. Exits with 1 unless it completes."""
    _follow_task(client, client.call_operation("wait_task", taskId=task_id, waitMs=0), as_json)


@app.command("steer")
@with_client
def steer_task(
    client: Client,
    task_id: TaskId,
    message: Annotated[str, typer.Argument(help="The message. `-` reads it from standard input.")],
    interrupt: Annotated[bool, typer.Option("--interrupt", help="Abort the agent's current tool call.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a message to a task's agent. If its harness cannot read one, the message becomes a follow-up task."""
    text = read_file(Path(message)) if message == "-" else message
    response = client.call_operation("steer_task", taskId=task_id, message=text, mode="steer" if interrupt else "queue")
    if as_json:
        print_json(response)
    elif response["outcome"] == "promoted":
        print(f"The task cannot read messages, so this one is a follow-up task. {response.get('promotedTaskId', '')}")
    else:
        print("Interrupting the agent." if response["outcome"] == "steered" else "Queued for the agent.")


@app.command("cancel")
@with_client
def cancel_task(
    client: Client,
    task_id: TaskId,
    reason: Annotated[str | None, typer.Option(help="Stored with the task.")] = None,
    as_json: AsJson = False,
) -> None:
    """Cancel a task, which stops its worker and fails the tasks that depend on it."""
    current = client.call_operation("wait_task", taskId=task_id, waitMs=0)
    response = client.call_operation("cancel_task", taskId=current["id"], reason=reason)
    if as_json:
        print_json(response)
    else:
        print(f"Cancelled {current['id']}.")


def _follow_task(client: Client, task: dict[str, Any], as_json: bool) -> None:
    """Wait for `task` to finish. Print its changes to standard error, and only its output to standard output."""
    printed_state = None
    while True:
        if (state := (task["id"], task["status"], task.get("progress", ""))) != printed_state:
            printed_state = state
            if as_json:
                print(escape_text(json.dumps(task, ensure_ascii=False)), flush=True)
            else:
                print(escape_text("  ".join(state).rstrip()), file=sys.stderr)
        if "finishedAt" in task:
            break
        task = client.call_operation(
            "wait_task", taskId=task["id"], status=task["status"], waitMs=_PROGRESS_INTERVAL_MS
        )
    if "output" in task and not as_json:
        print(escape_text(task["output"]))
    if task["status"] != "completed":
        sys.exit(escape_text(task.get("failureReason") or f"The task ended as {task['status']}."))


def _print_task(task: dict[str, Any], names: dict[str, str]) -> None:
    for field, label in _FIELD_LABELS.items():
        if (value := task.get(field)) not in (None, []):
            text = ", ".join(value) if isinstance(value, list) else str(value)
            display_text = f"{names[text]} ({text})" if field in ("agentId", "offeredTo") else text
            print(escape_text(f"{label + ':':<12}{display_text}"))
    for field, label in _TEXT_FIELD_LABELS.items():
        if task.get(field):
            print(escape_text(f"\n{label}:\n{task[field]}"))


def _format_preview(task: dict[str, Any]) -> str:
    text = " ".join((task.get("title") or task["task"]).split())
    return text if len(text) <= _PREVIEW_LENGTH else f"{text[:_PREVIEW_LENGTH]}…"


def fetch_agent_names(client: Client) -> dict[str, str]:
    return {agent["id"]: agent["name"] for agent in client.fetch_all_pages("get_swarm", "agents")["agents"]}


def resolve_agent_id(client: Client, name_or_id: str) -> str:
    names = fetch_agent_names(client)
    matches = (
        [name_or_id] if name_or_id in names else [agent_id for agent_id, name in names.items() if name == name_or_id]
    )
    if len(matches) != 1:
        problem = "Several agents have that name, so give an id" if matches else "No agent has that name or id"
        sys.exit(escape_text(f"{name_or_id}: {problem}. `swarmlet agent list` shows them."))
    return matches[0]
