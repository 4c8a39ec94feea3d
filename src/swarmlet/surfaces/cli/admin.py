"""Administration commands: `audit`, `dashboard`, `doctor`, and those that open the database directly."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY
from swarmlet.core.sign_in_links import create_sign_in_link
from swarmlet.surfaces.cli.client import DEFAULT_URL, Client, Data, Token, Url, find_token, with_client
from swarmlet.surfaces.cli.console import AsJson, print_json, print_table, read_file
from swarmlet.surfaces.cli.serve import DatabaseUrl, DataDirectory

if TYPE_CHECKING:
    from sqlalchemy import URL

    from swarmlet.core.settings import Settings
    from swarmlet.storage.backup import ProgressCallback


@with_client
def list_audit_trail(
    client: Client,
    actor: Annotated[str | None, typer.Option(help="An agent's id, or `operator`.")] = None,
    before: Annotated[int | None, typer.Option(help="Only entries with a lower number.")] = None,
    limit: int = 50,
    as_json: AsJson = False,
) -> None:
    """List the privileged actions of leads and the operator, newest first."""
    response = client.call_operation("list_audit_trail", actor=actor, before=before, limit=limit)
    if as_json:
        return print_json(response)
    rows = (
        (
            *(entry[key] for key in ("seq", "at", "actor", "via", "operation")),
            " ".join(f"{name}={value!r}" for name, value in entry["subject"].items()),
        )
        for entry in response["entries"]
    )
    return print_table(("Number", "Time", "Who", "Via", "Operation", "On"), rows, empty_message="No audit entries.")


def print_sign_in_link(url: Url = DEFAULT_URL, token: Token = None, data: Data = DEFAULT_DATA_DIRECTORY) -> None:
    """Print a link that signs a browser in to the dashboard, once."""
    # This fails unless the token is the server's operator key, so that no invalid link is printed.
    Client(url, token, data=data).call_operation("list_audit_trail", limit=1)
    print(create_sign_in_link(url, find_token(token, data)))


_ENCRYPTION_KEY_NOTICE = "The copy does not include the encryption key, which is required to read its secrets."


def create_backup(
    file: Annotated[Path, typer.Argument(help="The file to create.")],
    data: DataDirectory = None,
    database: DatabaseUrl = None,
) -> None:
    """Write a consistent snapshot of the database to a file. Servers may keep running."""
    from swarmlet.storage import backup

    with _prepare_database_command(data, database) as (_, url, progress):
        row_count = backup.create_backup(url, file, progress)
    print(f"Copied {row_count:,} rows into {file}, and checked them.\n{_ENCRYPTION_KEY_NOTICE}")


def restore_from_backup(
    file: Annotated[Path, typer.Argument(help="A file that `backup` created.")],
    data: DataDirectory = None,
    database: DatabaseUrl = None,
) -> None:
    """Copy a backup into a new data directory or an empty database."""
    from swarmlet.core.keys import create_data_directory
    from swarmlet.storage import backup, engine

    with _prepare_database_command(data, database) as (settings, url, progress):
        create_data_directory(settings)
        row_count = backup.restore_backup(file, url, progress)
    print(f"Copied {row_count:,} rows into {engine.format_url(url)}, and checked them.\n{_ENCRYPTION_KEY_NOTICE}")


def migrate_to_database(
    to: Annotated[str, typer.Option(help="The postgresql:// or sqlite:/// URL of an empty database.")],
    data: DataDirectory = None,
    database: DatabaseUrl = None,
) -> None:
    """Copy the database into another, such as from SQLite to PostgreSQL. Stop its servers first."""
    from swarmlet.storage import backup, engine

    with _prepare_database_command(data, database) as (_, url, progress):
        target = engine.parse_url(to)
        row_count = backup.move_database(url, target, progress)
    print(f"Copied {row_count:,} rows into {engine.format_url(target)}, and checked them.\n{_ENCRYPTION_KEY_NOTICE}")
    print("Start servers with that as --database. The old database is unchanged: do not serve from both.")


def rotate_encryption_key(
    new_key: Annotated[
        Path | None, typer.Option(help="A file with the new key, or - for standard input.", show_default="generated")
    ] = None,
    data: DataDirectory = None,
    database: DatabaseUrl = None,
) -> None:
    """Encrypt every secret with a new key. Stop the database's servers first."""
    from swarmlet.core import key_rotation, keys

    import_module("swarmlet.server")  # Importing it declares every table.
    key = read_file(new_key).strip() if new_key else None
    with _prepare_database_command(data, database) as (settings, url, progress):
        value_count = key_rotation.rotate_key(url, settings, key, progress)
    print(f"The database has the new key; {value_count:,} values were re-encrypted. Earlier backups need the old one.")
    if settings.encryption_key:
        print("Set SWARMLET_ENCRYPTION_KEY to the new key for every server.")
    else:
        print(f"The new key is in {settings.data / keys.ENCRYPTION_KEY_FILE}, and the old one beside it.")


@contextmanager
def _prepare_database_command(
    data: Path | None, database: str | None
) -> Iterator[tuple[Settings, URL, ProgressCallback]]:
    """Yield the settings, the database URL and a progress callback. Exit with the message of a storage error."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    from swarmlet.core.errors import StartupError
    from swarmlet.storage.engine import resolve_database_url
    from swarmlet.storage.errors import StorageError
    from swarmlet.surfaces.cli.server_runner import read_settings

    settings = read_settings(data=data, database=database)
    try:
        with Bar(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task("Opening", total=None)
            yield (
                settings,
                resolve_database_url(settings.database, settings.data),
                lambda description, completed_count, total: bar.update(
                    task, description=description, completed=completed_count, total=total
                ),
            )
    except (StartupError, StorageError) as error:
        sys.exit(str(error))


def print_diagnostics(
    data: DataDirectory = None,
    database: DatabaseUrl = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check that a server can run here with these settings. Exits with 1 if a check fails."""
    import uvloop

    from swarmlet.monitoring.diagnostics import run_diagnostics
    from swarmlet.surfaces.cli.server_runner import read_settings

    findings = uvloop.run(run_diagnostics(read_settings(data=data, database=database)))
    if as_json:
        print_json(
            [{"subject": finding.subject, "sound": finding.has_passed, "text": finding.text} for finding in findings]
        )
    else:
        rows = (("ok" if finding.has_passed else "PROBLEM", finding.subject, finding.text) for finding in findings)
        print_table(("", "Check", "Finding"), rows, empty_message="")
    sys.exit(0 if all(finding.has_passed for finding in findings) else 1)
