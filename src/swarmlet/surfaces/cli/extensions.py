import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmlet.sandbox.models import Language
from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import (
    AsJson,
    escape_text,
    print_json,
    print_table,
    print_warnings,
    read_file,
    read_json_object,
)

app = typer.Typer(help="Create, validate, install, backtest, enable and disable extensions.", no_args_is_help=True)

_EXAMPLES = Path(__file__).with_name("example_extensions")
_MANIFEST = "manifest.json"

Name = Annotated[str, typer.Argument(help="The extension's name or id.")]
BundleDirectory = Annotated[
    Path, typer.Argument(help="The directory with manifest.json or .yaml and the files that it names.")
]
ConfigFile = Annotated[Path | None, typer.Option(help="A JSON file, or `-` for standard input.")]


@app.command("new")
def create_bundle(
    folder: Annotated[Path, typer.Argument(help="The directory to create, named after the extension.")],
    example: Annotated[
        str, typer.Option(help="What to start from: triage-by-keyword, guard-tools or daily-task-quota.")
    ] = "triage-by-keyword",
    language: Annotated[Language, typer.Option(help="The language of the hooks file.")] = "typescript",
) -> None:
    """Start a bundle from an example. A Python bundle gets the type files that give an editor completion."""
    example_names = sorted(path.name for path in _EXAMPLES.iterdir())
    if example not in example_names:
        sys.exit(f"There is no example {example}. There are: {', '.join(example_names)}.")
    hooks_file = "hooks.py" if language == "python" else "hooks.ts"
    manifest = read_json_object(_EXAMPLES / example / _MANIFEST)
    manifest |= {"name": folder.resolve().name, "assets": {"hooks": hooks_file}}
    files = {
        _MANIFEST: json.dumps(manifest, indent=2) + "\n",
        hooks_file: (_EXAMPLES / example / hooks_file).read_text(encoding="utf-8"),
        **(_build_python_stubs() if language == "python" else {}),
    }
    try:
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        sys.exit(f"Cannot create {folder}: {error.strerror}.")
    print(f"Edit {folder / hooks_file}, and then run `swarmlet extension install {folder}`.")


def _build_python_stubs() -> dict[str, str]:
    from swarmlet.extensions.declarations import build_python_stub
    from swarmlet.scripts.types.declarations import Declarations
    from swarmlet.server import registry

    return {
        "swarm_extension.pyi": build_python_stub(registry),
        "swarm_sdk.pyi": Declarations(registry).build_python_stub(),
    }


@app.command("validate")
@with_client
def validate_extension(
    client: Client, folder: BundleDirectory, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    """Check a bundle, and store nothing."""
    response = client.call_operation("extension_validate", **_read_bundle(folder, config))
    summary = f"{response['name']} is valid. It handles: {', '.join(response['events']) or 'no event'}."
    return print_json(response) if as_json else print(escape_text(summary))


@app.command("install")
@with_client
def install_extension(
    client: Client,
    folder: BundleDirectory,
    config: ConfigFile = None,
    priority: Annotated[int | None, typer.Option(help="Lower runs first.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a bundle and store it, as a new version if it has changed. It does not run yet."""
    response = client.call_operation("extension_install", **_read_bundle(folder, config), priority=priority)
    return print_json(response) if as_json else _print_change(response)


def _read_bundle(directory: Path, config: Path | None) -> dict[str, Any]:
    """Return the arguments of `extension_validate`."""
    from swarmlet.apply.layout import list_files
    from swarmlet.core.errors import InvalidError
    from swarmlet.extensions.manifest import MANIFEST_NAMES, parse_manifest

    manifest_paths = [path for name in MANIFEST_NAMES if (path := directory / name).exists()]
    if len(manifest_paths) != 1:
        sys.exit(f"{directory} must have exactly one of {', '.join(MANIFEST_NAMES)}, but has {len(manifest_paths)}.")
    manifest, files = _read_manifest(manifest_paths[0]), {}
    try:
        parsed = parse_manifest(manifest)
    except InvalidError as error:
        sys.exit(escape_text(f"{manifest_paths[0]}: {error.message.removeprefix('Invalid arguments. ')}"))
    for asset_path in parsed.list_paths():
        if not (directory / asset_path).resolve().is_relative_to(directory.resolve()):
            sys.exit(
                escape_text(f"In {manifest_paths[0]}, `assets` names {asset_path}, which is outside that directory.")
            )
        files[asset_path] = read_file(directory / asset_path)
    print_warnings(parsed.list_warnings(list(list_files(directory))))
    return {"manifest": manifest, "files": files, "config": config and read_json_object(config)}


def _read_manifest(path: Path) -> Any:
    from swarmlet.core.yaml_parser import YamlError, parse_yaml

    try:
        return read_json_object(path) if path.name == _MANIFEST else parse_yaml(read_file(path).encode())
    except YamlError as error:
        sys.exit(escape_text(f"{path}: {error.message}"))


@app.command("list")
@with_client
def list_extensions(client: Client, as_json: AsJson = False) -> None:
    """List the installed extensions."""
    response = client.call_operation("extension_list")
    return print_json(response) if as_json else _print_extensions(response["extensions"])


@app.command("enable")
@with_client
def enable_extension(
    client: Client,
    name: Name,
    shadow: Annotated[bool, typer.Option("--shadow", help="Log its decisions, and apply none.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start an extension's active version."""
    _change_extension_state(client, name, "enable_extension", as_json, mode="shadow" if shadow else "enforce")


@app.command("activate")
@with_client
def activate_version(
    client: Client,
    name: Name,
    version: int,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Log its decisions, while the active version enforces.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Choose the version that runs."""
    mode = "shadow" if shadow else "enforce"
    _change_extension_state(client, name, "activate_extension_version", as_json, version=version, mode=mode)


@app.command("disable")
@with_client
def disable_extension(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Stop an extension."""
    _change_extension_state(client, name, "disable_extension", as_json)


@app.command("logs")
@with_client
def show_logs(client: Client, name: Name, limit: int = 50, as_json: AsJson = False) -> None:
    """Show the latest calls of an extension's handlers, oldest first."""
    response = client.call_operation("list_extension_runs", id=name, limit=limit)
    return print_json(response) if as_json else _print_decisions(response["runs"][::-1], "No handler has run yet.")


@app.command("backtest")
@with_client
def backtest_extension(
    client: Client,
    name: Name,
    limit: Annotated[int, typer.Option(help="How many of the latest events to replay.")] = 500,
    version: Annotated[int | None, typer.Option(show_default="the newest")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay recent events through a stored version, with no side effects."""
    response = client.call_operation("extension_backtest", id=name, limit=limit, version=version)
    if as_json:
        return print_json(response)
    summary = "Version {version} would have blocked {blocked} of the last {events} events, changed {modified}"
    print(escape_text(f"{summary} and failed on {{errors}}.".format(**response)))
    return _print_decisions(response["samples"], "No samples.")


def _change_extension_state(client: Client, name: str, method_name: str, as_json: bool, **arguments: Any) -> None:
    response = client.call_operation(method_name, id=name, **arguments)
    return print_json(response) if as_json else _print_change(response)


def _print_change(response: dict[str, Any]) -> None:
    _print_extensions([response["extension"]])
    for outcome, assets in response.get("assets", {}).items():
        for asset in assets:
            print(escape_text(f"{outcome.capitalize()} the {asset['kind']} `{asset['name']}`."))
    for stopped_resource in response.get("stopped", ()):
        print(escape_text(f"Stopped {stopped_resource}."))


def _print_extensions(extensions: list[dict[str, Any]]) -> None:
    rows = (
        (
            extension["name"],
            extension["status"] + ", shadow" * (extension["mode"] == "shadow") + ", blocking" * extension["blocking"],
            f"{extension['activeVersion']}"
            + (f", shadow {number}" if (number := extension.get("shadowVersion")) else ""),
            extension["version"],
            extension["priority"],
            extension["lastError"] or "",
        )
        for extension in extensions
    )
    headings = ("Name", "Status", "Active", "Newest", "Priority", "Last error")
    print_table(headings, rows, empty_message="No extensions. Start one with `swarmlet extension new NAME`.")


def _print_decisions(decisions: list[dict[str, Any]], empty_message: str) -> None:
    def format_details(decision: dict[str, Any]) -> str:
        lines = [f"{line['level']}: {line['message']}" for line in decision.get("logs", ())]
        changes = json.dumps(decision["changes"], ensure_ascii=False) if "changes" in decision else None
        return "\n".join(filter(None, [decision["message"], changes, *lines]))

    rows = (
        (
            decision["createdAt"],
            decision["event"],
            decision["action"] + " (shadow)" * decision.get("shadow", False),
            decision["durationMs"],
            decision.get("subject", ""),
            format_details(decision),
        )
        for decision in decisions
    )
    print_table(("Time", "Event", "Result", "ms", "Subject", "Details"), rows, empty_message=empty_message)
