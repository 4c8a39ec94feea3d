"""`swarmlet repo`, and the `swarmlet task` commands that read and review a change."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmlet.client.repos import UNDETECTED_BRANCH_WARNING, derive_repo_name, detect_default_branch, resolve_repo_url
from swarmlet.client.requests import omit_none_values
from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import AsJson, escape_text, print_json, print_table, print_truncation_notice
from swarmlet.surfaces.cli.tasks import TaskId

app = typer.Typer(help="Register git repositories, and list their changes.", no_args_is_help=True)

RepoName = Annotated[str, typer.Argument(help="As `swarmlet repo list` shows it.")]
Checks = Annotated[list[str] | None, typer.Option(help="A command that must pass before a merge. Repeat for more.")]
AllowMerge = Annotated[bool | None, typer.Option(help="Merge approved changes, instead of pushing only their branch.")]


@app.command("add")
@with_client
def add_repo(
    client: Client,
    repo_url: Annotated[str, typer.Argument(metavar="URL", help="An https or ssh URL, or a path on the server.")],
    name: Annotated[str | None, typer.Option(show_default="the last part of the URL")] = None,
    default_branch: Annotated[str | None, typer.Option(show_default="the remote's")] = None,
    check: Checks = None,
    allow_merge: AllowMerge = None,
    as_json: AsJson = False,
) -> None:
    """Register a repository."""
    url = resolve_repo_url(repo_url, Path())
    default_branch = default_branch or detect_default_branch(url)
    repo = client.call_operation(
        "create_repo",
        url=url,
        name=name or derive_repo_name(url),
        defaultBranch=default_branch,
        guidelines=omit_none_values({"prChecks": check, "allowMerge": allow_merge}) or None,
    )
    if not default_branch:
        print(UNDETECTED_BRANCH_WARNING, file=sys.stderr)
    _print_repo(repo, "Added", as_json)


@app.command("update")
@with_client
def update_repo(
    client: Client,
    name: RepoName,
    default_branch: str | None = None,
    check: Checks = None,
    allow_merge: AllowMerge = None,
    as_json: AsJson = False,
) -> None:
    """Change a repository's settings. --check replaces all its checks."""
    guidelines = omit_none_values({"prChecks": check, "allowMerge": allow_merge}) or None
    repo = client.call_operation("update_repo", id=name, defaultBranch=default_branch, guidelines=guidelines)
    _print_repo(repo, "Updated", as_json)


def _print_repo(repo: dict[str, Any], verb: str, as_json: bool) -> None:
    if as_json:
        return print_json(repo)
    if "warning" in repo:
        print(escape_text(repo["warning"]), file=sys.stderr)
    return print(escape_text(f"{verb} {repo['name']}, with the default branch {repo['defaultBranch']}."))


@app.command("list")
@with_client
def list_repos(client: Client, as_json: AsJson = False) -> None:
    """List the repositories."""
    response = client.call_operation("get_repos")
    if as_json:
        return print_json(response)
    rows = (
        (
            repo["name"],
            repo["defaultBranch"],
            "yes" if (guidelines := repo["guidelines"] or {}).get("allowMerge") else "no",
            "; ".join(guidelines.get("prChecks", ())),
            repo["url"],
        )
        for repo in response["repos"]
    )
    headings = ("Name", "Branch", "Merges", "Checks", "URL")
    return print_table(headings, rows, empty_message="No repositories. Try `swarmlet repo add URL`.")


@app.command("remove")
@with_client
def remove_repo(
    client: Client,
    name: RepoName,
    force: Annotated[bool, typer.Option("--force", help="Also delete work that is neither merged nor pushed.")] = False,
) -> None:
    """Unregister a repository, and delete its stored changes. The remote is not changed."""
    client.call_operation("delete_repo", id=name, force=force)
    print("Removed.")


@app.command("changes")
@with_client
def list_changes(
    client: Client,
    name: Annotated[str | None, typer.Argument(help="A repository.", show_default="all")] = None,
    awaiting: Annotated[bool, typer.Option("--awaiting", help="Only those that await review.")] = False,
    limit: int = 25,
    as_json: AsJson = False,
) -> None:
    """List changes, the last updated first."""
    review_status = "awaiting_review" if awaiting else None
    page = client.call_operation("list_changes", repo=name, reviewStatus=review_status, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = (
        (change["taskId"], change["reviewStatus"], change["mergeStatus"], _format_counts(change), change["title"])
        for change in page["changes"]
    )
    print_table(("Task", "Review", "Merge", "Lines", "Title"), rows, empty_message="No changes match.")
    print_truncation_notice(len(page["changes"]), page["total"])


def _format_counts(entry: dict[str, Any]) -> str:
    return "binary" if entry.get("isBinary") else f"+{entry['additions']} -{entry['deletions']}"


@with_client
def print_task_diff(
    client: Client,
    task_id: TaskId,
    stat: Annotated[bool, typer.Option("--stat", help="Print the changed files instead of the patch.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the patch of a task's branch. Its commit and status go to standard error."""
    diff = client.call_operation("get_task_diff", taskId=task_id)
    if as_json:
        print_json(diff)
        return
    status = f"{diff['branch']} at {diff['headCommit']}: {diff['reviewStatus']}, {diff['mergeStatus']}"
    print(
        escape_text("\n".join(filter(None, [status, diff.get("checkpointError"), diff.get("output")]))), file=sys.stderr
    )
    if stat:
        rows = (
            (file["status"], _format_counts(file), " -> ".join(filter(None, [file.get("oldPath"), file["path"]])))
            for file in diff["files"]
        )
        print_table(("Status", "Lines", "Path"), rows, empty_message="No file changed.")
    else:
        # `git apply` needs the carriage returns of a redirected patch.
        print(escape_text(diff["patch"]) if sys.stdout.isatty() else diff["patch"], end="")


@with_client
def review_task(
    client: Client,
    task_id: TaskId,
    approve: Annotated[bool, typer.Option("--approve", help="Approve the change.")] = False,
    request_changes: Annotated[str | None, typer.Option(help="Send it back with this text.")] = None,
    commit: Annotated[str | None, typer.Option(help="Fail unless the branch is at this commit.")] = None,
) -> None:
    """Approve a task's change, or request changes."""
    if approve == (request_changes is not None):
        sys.exit("Give either --approve or --request-changes.")
    decision = "approve" if approve else "request_changes"
    result = client.call_operation(
        "review_change", taskId=task_id, decision=decision, body=request_changes, commit=commit
    )
    print(result.get("revisionTaskId") or f"Approved {result['headCommit']}. Merge status: {result['mergeStatus']}.")
