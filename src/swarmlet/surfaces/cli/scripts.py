import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from swarmlet.sandbox.models import Language
from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import (
    Args,
    AsJson,
    Scope,
    Script,
    build_script_arguments,
    escape_text,
    get_file_language,
    print_effects,
    print_json,
    print_table,
    print_truncation_notice,
    read_file,
)
from swarmlet.surfaces.cli.scaffold import create_script

app = typer.Typer(help="Run, save and find scripts.", no_args_is_help=True)
app.command("new")(create_script)


@app.command("run")
@with_client
def request_script_run(
    client: Client,
    script: Script,
    args: Args = None,
    scope: Scope = None,
    timeout: Annotated[float, typer.Option(help="Seconds, up to 300.", min=0.001, max=300)] = 30,
    idempotency_key: Annotated[str | None, typer.Option(help="Run only once for this key.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List its writes, and make none.")] = False,
    resume: Annotated[
        str | None, typer.Option(help="Do not repeat the finished writes of this run.", metavar="RUN_ID")
    ] = None,
    on_unknown: Annotated[
        Literal["stop", "repeat"] | None, typer.Option(help="With --resume, at a write that got no response.")
    ] = None,
    on_unmatched: Annotated[
        Literal["stop", "continue"] | None, typer.Option(help="With --resume, at a write whose arguments changed.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a script. Its result goes to standard output and its logs to standard error."""
    envelope = client.call_operation(
        "script_run",
        **build_script_arguments(script, args),
        scope=scope,
        timeoutMs=round(timeout * 1000),
        idempotencyKey=idempotency_key,
        dryRun=dry_run or None,
        resumeFrom=resume,
        onUnknown=on_unknown,
        onUnmatched=on_unmatched,
    )
    if as_json:
        print_json(envelope)
    elif "error" in envelope:
        print(escape_text(envelope["message"]), file=sys.stderr)
    else:
        notice = envelope.get("script", {}).get("notice")
        sys.stderr.write(escape_text(envelope["stdout"] + envelope["stderr"] + (f"{notice}\n" if notice else "")))
        print_json(envelope["result"])
    if not as_json and "effects" in envelope:
        print_effects(envelope)
    if "error" in envelope:
        raise typer.Exit(1)


@app.command("save")
@with_client
def save_script(
    client: Client,
    file: Annotated[Path, typer.Argument(help="The source, or - for standard input.")],
    name: Annotated[str | None, typer.Option(show_default="the file's name")] = None,
    description: Annotated[str | None, typer.Option(help="What it does.")] = None,
    intent: Annotated[str | None, typer.Option(help="When to choose it.")] = None,
    scope: Scope = None,
    as_json: AsJson = False,
) -> None:
    """Type-check a script and save it as a new version."""
    if str(file) == "-" and not name:
        sys.exit("A script from standard input needs --name.")
    metadata = {"description": description, "intent": intent, "scope": scope, "language": get_file_language(file)}
    saved = client.call_operation("script_upsert", name=name or file.stem, source=read_file(file), **metadata)
    if as_json:
        print_json(saved)
    else:
        state = "Unchanged" if saved["contentDeduped"] else "Saved"
        print(f"{state}: {saved['name']}, version {saved['version']}, {saved['scope']} scope.")
        for script in saved.get("brokenScripts", []):
            heading = f"Warning: the {script['scope']} script {script['name']} now fails its type check:"
            print(escape_text("\n".join([heading, *script["diagnostics"]])), file=sys.stderr)
        if unchecked_count := saved.get("uncheckedScripts"):
            print(f"Warning: {unchecked_count} importing scripts were not checked.", file=sys.stderr)


@app.command("list")
@with_client
def list_scripts(client: Client, scope: Scope = None, limit: int = 100, as_json: AsJson = False) -> None:
    """List the saved scripts."""
    page = client.call_operation("list_scripts", scope=scope, limit=limit)
    _print_scripts(page, "scripts", as_json)
    print_truncation_notice(len(page["scripts"]), page["total"])


@app.command("search")
@with_client
def search_scripts(
    client: Client,
    words: Annotated[list[str], typer.Argument(help="A description of what the script should do.")],
    scope: Scope = None,
    limit: int = 10,
    as_json: AsJson = False,
) -> None:
    """Find saved scripts by what they do."""
    response = client.call_operation("script_search", query=" ".join(words), scope=scope, limit=limit)
    _print_scripts(response, "results", as_json)


def _print_scripts(response: dict[str, Any], key: str, as_json: bool) -> None:
    if as_json:
        print_json(response)
    else:
        rows = ((script["name"], script["scope"], script["version"], script["description"]) for script in response[key])
        print_table(("Name", "Scope", "Version", "Description"), rows, empty_message="No scripts.")


@app.command("types")
@with_client
def print_types(
    client: Client,
    only: Annotated[list[str] | None, typer.Argument(help="SDK methods or topics, such as task_send or kv.")] = None,
    language: Language = "typescript",
) -> None:
    """Print the declarations that scripts are checked against."""
    response = client.call_operation("script_query_types", methods=only or None, language=language)
    print(response["sdkTypes"], response["stdlibTypes"], sep="\n")
