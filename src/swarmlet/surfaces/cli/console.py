"""Command input (files, JSON and scripts) and output (JSON and tables)."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from swarmlet.core.terminal_text import escape_control_characters
from swarmlet.sandbox.models import Language

Scope = Annotated[Literal["agent", "global"] | None, typer.Option(help="Private to the caller, or the whole swarm's.")]
Script = Annotated[str, typer.Argument(help="A .ts, .js or .py file, - for standard input, or a saved script's name.")]
Args = Annotated[str | None, typer.Option(help="The script's arguments as JSON, or @FILE.")]

_SOURCE_SUFFIXES = (".ts", ".mts", ".js", ".mjs", ".py")


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(escape_text(f"Warning: {warning}"), file=sys.stderr)


def read_file(path: Path) -> str:
    """Return the text of `path`, or of standard input for `-`. Exit if it cannot be read as UTF-8."""
    try:
        return (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}.")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.")


def parse_json(text: str, source_name: object) -> Any:
    """Parse `text`, or exit with an error that names `source_name`."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if members.setdefault(key, value) != value:
                sys.exit(f"{source_name} has the key `{key}` twice in one object, with different values. Keep one.")
        return members

    try:
        return json.loads(text, parse_constant=_reject_constant, object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        excerpt = text[error.pos : error.pos + 20].partition("\n")[0]
        cause = f"{error}, at {repr(excerpt) if excerpt else 'the end'}" if text.strip() else "it is empty"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    sys.exit(f"{source_name} is not JSON: {cause}.")


def _reject_constant(source_name: str) -> None:
    raise ValueError(f"JSON has no {source_name}")


def read_json_object(path: Path) -> dict[str, Any]:
    if not isinstance(value := parse_json(read_file(path), path), dict):
        sys.exit(f"{path} must hold a JSON object.")
    return value


def read_args_option(args: str | None) -> str | None:
    """Return the validated JSON text of `--args`. It is sent unparsed, so that its numbers keep their precision."""
    if not args:
        return None
    text = read_file(Path(args[1:])) if args.startswith("@") else args
    parse_json(text, "--args")
    return text


def get_file_language(file: Path) -> Language:
    return "python" if file.suffix.lower() == ".py" else "typescript"


def build_script_arguments(script: str, args: str | None) -> dict[str, str | None]:
    is_file = script == "-" or script.lower().endswith(_SOURCE_SUFFIXES)
    return {
        **(
            {"source": read_file(Path(script)), "language": get_file_language(Path(script))}
            if is_file
            else {"name": script}
        ),
        "args": read_args_option(args),
    }


AsJson = Annotated[bool, typer.Option("--json", help="Print the server's full response as JSON.")]

_MAX_WRAPPED_ROWS = 200
"""Rich takes half a millisecond for a row."""


def escape_text(text: str) -> str:
    """Escape control characters, so that text from an agent cannot send commands to the terminal."""
    return escape_control_characters(text)


def print_json(value: Any) -> None:
    print(escape_text(json.dumps(value, indent=2, ensure_ascii=False)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty_message: str) -> None:
    text_rows = [[escape_text(str(cell)) for cell in row] for row in rows]
    if len(text_rows) > _MAX_WRAPPED_ROWS:
        _print_columns([headings, *text_rows])
    else:
        _print_wrapped_table(headings, text_rows, empty_message)


def print_truncation_notice(shown_count: int, total: int) -> None:
    if total > shown_count:
        print(f"{shown_count} of {total}. --limit shows more.", file=sys.stderr)


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=False)).replace("\n", " ").rstrip())


def _print_wrapped_table(headings: Sequence[str], rows: Sequence[Sequence[str]], empty_message: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Do not wrap rows when the output is not a terminal.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)
    console.print(table if table.rows else empty_message)


def print_effects(envelope: dict[str, Any]) -> None:
    effects = envelope["effects"]
    lines = [
        f"{effect['status']:8} {effect['op']} {json.dumps(effect['args'], ensure_ascii=False)}" for effect in effects
    ]
    if counts := envelope.get("effectCounts"):
        lines.append(f"… and {sum(sum(by_status.values()) for by_status in counts.values()) - len(effects):,} more.")
    if envelope.get("dryRun"):
        lines.append("This was a dry run: nothing was written.")
    elif any(effect["status"] != "failed" for effect in effects):
        lines.append(f"To continue from this point, add --resume {envelope['runId']}")
    sys.stderr.write(escape_text("".join(f"{line}\n" for line in lines)))
