"""`swarmlet script new`, and what the commands that create a directory share."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY
from swarmlet.sandbox.models import Language
from swarmlet.surfaces.cli.client import DEFAULT_URL, Client, Data, Token, Url
from swarmlet.surfaces.cli.console import get_file_language

_TYPESCRIPT_TEMPLATE = """\
import type { ScriptContext } from "swarm-sdk";

/** Greets, and counts the swarm's open tasks. */
export default async function (args: { name?: string } | undefined, ctx: ScriptContext) {
  const { success, data } = await ctx.swarm.task_list({ status: "unassigned" });
  if (!success) throw new Error(data.error);
  return { hello: args?.name ?? "world", unassigned: data.total };
}
"""
_PYTHON_TEMPLATE = '''\
from dataclasses import dataclass

from swarm_sdk import ScriptContext


@dataclass
class Args:
    name: str = "world"


async def main(args: Args, ctx: ScriptContext) -> dict[str, object]:
    """Greets, and counts the swarm's open tasks."""
    page = await ctx.swarm.task_list(status="unassigned")
    return {"hello": args.name, "unassigned": page["total"]}
'''
COMPILER_OPTIONS: dict[str, object] = {"strict": True, "noEmit": True, "target": "esnext", "module": "preserve"}
_TSCONFIG = {"compilerOptions": COMPILER_OPTIONS | {"paths": {"swarm-sdk": ["./swarm-sdk.d.ts"]}}}


def require_empty_directory(directory: Path) -> None:
    """Exit unless `directory` is absent, or has only hidden entries, such as `.git`."""
    if directory.is_file() or any(directory.glob("[!.]*")):
        sys.exit(f"{directory} must be a new or empty directory. Nothing was written.")


def write_files(directory: Path, files: dict[str, str]) -> None:
    from swarmlet.apply.layout import write_directory

    try:
        write_directory(directory, files)
    except OSError as error:
        sys.exit(f"Cannot write {error.filename}: {error.strerror}.")


def create_script(
    file: Annotated[Path, typer.Argument(help="The script to write. It ends in .ts or .py.")],
    language: Annotated[Language | None, typer.Option(help="For a file name without a suffix.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    data: Data = DEFAULT_DATA_DIRECTORY,
) -> None:
    """Write a script to start from, and beside it the type files that give an editor completion."""
    if not file.suffix:
        file = Path(f"{file}.py" if language == "python" else f"{file}.ts")
    file_language = get_file_language(file)
    if file.suffix not in (".ts", ".py") or language not in (None, file_language):
        sys.exit(f"{file} must end in .ts for TypeScript, or in .py for Python.")
    if file.exists():
        sys.exit(f"{file} exists already. Nothing was written.")
    sdk, stdlib = _fetch_declarations(file_language, url, token, data)
    if file_language == "python":
        files = {"swarm_sdk.pyi": sdk, file.name: _PYTHON_TEMPLATE}
    else:
        files = {"swarm-sdk.d.ts": sdk, "stdlib.d.ts": stdlib, file.name: _TYPESCRIPT_TEMPLATE}
        if not file.with_name("tsconfig.json").exists():
            files["tsconfig.json"] = json.dumps(_TSCONFIG, indent=2) + "\n"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            file.with_name(name).write_text(text, encoding="utf-8")
            print(f"Wrote {file.with_name(name)}")
    except OSError as error:
        sys.exit(f"Cannot write {error.filename}: {error.strerror}.")


def _fetch_declarations(language: Language, url: str, token: str | None, data: Path) -> tuple[str, str]:
    try:
        response = Client(url, token, data=data).call_operation("script_query_types", language=language)
        return response["sdkTypes"], response["stdlibTypes"]
    except SystemExit as error:
        print(f"{error}\nThe types are written without a server, so they lack its apps and APIs.", file=sys.stderr)
    from swarmlet.scripts.types.declarations import Declarations
    from swarmlet.server import registry

    declarations = Declarations(registry)
    return (
        declarations.build_python_stub() if language == "python" else declarations.build_typescript(),
        declarations.stdlib_types,
    )
