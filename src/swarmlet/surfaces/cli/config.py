import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import AsJson, print_json, print_table, read_file

app = typer.Typer(help="Set, list and delete config values and secrets.", no_args_is_help=True)

ForAgent = Annotated[
    str | None, typer.Option("--for", metavar="AGENT_ID", help="Use this agent's scope instead of the global one.")
]


@app.command("set")
@with_client
def set_value(
    client: Client,
    key: str,
    value: Annotated[
        str | None, typer.Argument(help="`-` reads it from standard input. Without it, the stored value stays.")
    ] = None,
    for_agent: ForAgent = None,
    secret: Annotated[
        bool | None,
        typer.Option("--secret/--plain", help="Encrypt and mask it.", show_default="if it looks like a credential"),
    ] = None,
    export: Annotated[
        bool | None,
        typer.Option(
            help="Export it to workers' environments.", show_default="plain values, and harness and git credentials"
        ),
    ] = None,
    readable_by_scripts: Annotated[
        bool | None, typer.Option(help="Give scripts the secret's value and not its placeholder, for signing.")
    ] = None,
    description: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Store a value or a secret."""
    if value == "-":
        value = getpass(f"{key}: ") if sys.stdin.isatty() else read_file(Path("-")).rstrip("\r\n")
        if not value:
            sys.exit("Standard input was empty, so nothing was stored.")
    options = {
        "isSecret": secret,
        "exportToEnv": export,
        "readableByScripts": readable_by_scripts,
        "description": description,
    }
    row = client.call_operation("set_config", key=key, value=value, **_build_scope_arguments(for_agent), **options)
    if as_json:
        return print_json(row)
    if warning := row.get("warning"):
        print(warning, file=sys.stderr)
    return _print_rows([row])


@app.command("list")
@with_client
def list_values(
    client: Client,
    for_agent: Annotated[
        str | None, typer.Option("--for", metavar="AGENT_ID", help="Only the rows that apply to this agent.")
    ] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Show the secrets' real values.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the config, with secrets masked."""
    response = client.call_operation(
        "get_config" if for_agent else "list_config", agentId=for_agent, includeSecrets=reveal
    )
    return print_json(response) if as_json else _print_rows(response["configs"])


@app.command("delete")
@with_client
def delete_value(client: Client, key: str, for_agent: ForAgent = None, as_json: AsJson = False) -> None:
    """Delete a key from one scope."""
    rows = client.call_operation("list_config", key=key, **_build_scope_arguments(for_agent))["configs"]
    if not rows:
        sys.exit(f"{key} is not set in this scope. `swarmlet config list` lists the keys.")
    response = client.call_operation("delete_config", id=rows[0]["id"])
    return print_json(response) if as_json else print(f"Deleted {key}.")


def _build_scope_arguments(agent_id: str | None) -> dict[str, str | None]:
    return {"scope": "global" if agent_id is None else "agent", "scopeId": agent_id}


def _print_rows(rows: list[dict[str, Any]]) -> None:
    cells = (
        (
            row["key"],
            row["value"].replace("\n", r"\n"),
            f"{row['scope']} {row['scopeId'] or ''}",
            row.get("note", "exported"),
            row["description"] or "",
        )
        for row in rows
    )
    headings = ("Key", "Value", "Scope", "Environment", "Description")
    print_table(headings, cells, empty_message="No config. Try `swarmlet config set KEY VALUE`.")
