"""`swarmlet apply` and `swarmlet export`."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import AsJson, escape_text, print_json, print_warnings

CHANGES_EXIT_CODE = 3
"""1 is an error, and 2 a usage error."""


@with_client
def apply_directory(
    client: Client,
    directory: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The directory of resources.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print a diff and change nothing. The exit code is 3 if there is one.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete what an earlier apply created and the directory no longer has.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edits that were made on the server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make the server match a directory of scripts, schedules, workflows and other resources."""
    from swarmlet.apply.layout import KIND_NAMES, read_directory

    with _exit_on_file_error():
        files = read_directory(directory)
    if not files:
        sys.exit(f"{directory} has no swarm.yaml, and no files in: {', '.join(KIND_NAMES)}.")
    response = client.call_operation("apply_resources", files=files, dryRun=dry_run, prune=prune, force=force)
    print_warnings(response["warnings"])
    if as_json:
        print_json(response)
    else:
        for change in response["changes"]:
            diff = f"\n{change['diff']}\n" if dry_run else ""
            print(escape_text(f"{change['action']} {change['kind']}/{change['name']}{diff}"))
        counts = Counter(change["action"] for change in response["changes"])
        template = "{count} to {action}" if dry_run else "{count} {action}d"
        summary = [template.format(count=count, action=action) for action, count in sorted(counts.items())]
        print(", ".join([*summary, f"{response['unchangedCount']} unchanged."]))
    if dry_run and response["changes"]:
        raise typer.Exit(CHANGES_EXIT_CODE)


@with_client
def export_directory(
    client: Client,
    directory: Annotated[Path, typer.Argument(file_okay=False, help="The directory to write.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite or delete files that differ.")] = False,
) -> None:
    """Write the server's resources to a directory that `swarmlet apply` reads. No secret is written."""
    from swarmlet.apply.export_writer import plan_export

    response = client.call_operation("export_resources")
    with _exit_on_file_error():
        plan = plan_export(directory, response["files"])
        if plan.replaced_paths and not force:
            heading = "Nothing was written. --force overwrites or deletes these files:"
            sys.exit(escape_text("\n".join([heading, *plan.replaced_paths])))
        plan.write_files(directory)
    print_warnings(response["warnings"])
    print(f"Files written to {directory}: {len(plan.written_files)}.")


@contextmanager
def _exit_on_file_error() -> Iterator[None]:
    from swarmlet.core.errors import InvalidError

    try:
        yield
    except InvalidError as error:
        sys.exit(escape_text(error.message))
    except OSError as error:
        sys.exit(escape_text(f"{error.filename}: {error.strerror}."))
