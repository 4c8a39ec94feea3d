"""`swarmlet import`."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY
from swarmlet.surfaces.cli.client import DEFAULT_URL, Client, Data, Token, Url, find_token
from swarmlet.surfaces.cli.console import escape_text
from swarmlet.surfaces.cli.scaffold import require_empty_directory, write_files

app = typer.Typer(help="Convert another server's resources to a directory for `swarmlet apply`.", no_args_is_help=True)


@app.command("agent-swarm")
def import_agent_swarm(
    source_url: Annotated[str, typer.Argument(help="The URL of agent-swarm's API.")],
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")],
    key: Annotated[
        str, typer.Option(envvar="SWARMLET_IMPORT_KEY", prompt=True, hide_input=True, help="agent-swarm's API key.")
    ],
    agents: Annotated[bool, typer.Option("--agents", help="Add its agents to the server, with their ids.")] = False,
    secrets: Annotated[bool, typer.Option("--secrets", help="Copy its global secrets to the server.")] = False,
    kv: Annotated[bool, typer.Option("--kv", help="Copy its KV entries to the server.")] = False,
    memories: Annotated[bool, typer.Option("--memories", help="Copy its memories. Implies --agents.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    data: Data = DEFAULT_DATA_DIRECTORY,
) -> None:
    """Read a running agent-swarm without changing it. Write its resources, and a report of what needs an edit."""
    import httpx2
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    import swarmlet
    from swarmlet.surfaces.importer.conversion import Converter
    from swarmlet.surfaces.importer.data_copy import DataCopier
    from swarmlet.surfaces.importer.models import REPORT_FILE
    from swarmlet.surfaces.importer.source import SourceClient, SourceError
    from swarmlet.surfaces.importer.validation import mark_rejected_resources

    require_empty_directory(directory)
    if agents or secrets or kv or memories:
        token = find_token(token, data)
        # Only Swarmlet's operator can call this. MCP_BASE_URL, a default of `url`, may still name agent-swarm.
        Client(url, token).call_operation("list_approvals", limit=1)
    progress = Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn(), console=Console(stderr=True))
    try:
        with closing(SourceClient(source_url, key.strip())) as source, progress:
            converter = Converter(source, key.strip())
            inventory = converter.inventory
            task_id = progress.add_task("Reading and checking resources", total=2)
            mask_secrets = converter.convert_resources()
            progress.advance(task_id)
            mark_rejected_resources(inventory)
            progress.advance(task_id)
            copier = DataCopier(source, partial(swarmlet.Client, url, token or ""), inventory, mask_secrets, progress)
            for is_requested, copy in (
                (agents or memories, copier.copy_agents),
                (secrets, copier.copy_secrets),
                (kv, copier.copy_kv_entries),
                (memories, copier.copy_memories),
            ):
                if is_requested:
                    copy()
    except (SourceError, swarmlet.RefusedError) as error:
        sys.exit(escape_text(str(error)))
    except httpx2.HTTPError as error:
        sys.exit(f"The copy to {url} was interrupted: {error}. Run the command again.")
    report = escape_text(mask_secrets(inventory.format_report()))
    files = {path: text for resource in inventory.resources for path, text in resource.render_files().items()}
    write_files(directory, files | {REPORT_FILE: report})
    print(f"{report}\nThis report is in {directory / REPORT_FILE}. Next, run `swarmlet apply {directory} --dry-run`.")
