"""`swarmlet init`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from swarmlet.surfaces.cli.scaffold import COMPILER_OPTIONS, require_empty_directory, write_files

_TEMPLATE_DIRECTORY = Path(__file__).with_name("project_template")
_EXTENSION_DIRECTORY = Path(__file__).with_name("example_extensions") / "guard-tools"
_PACKAGE = {"private": True, "type": "module", "devDependencies": {"zod": "^4"}}
"""Only an editor needs this package. The sandbox has its own copy."""


def create_project(
    directory: Annotated[Path, typer.Argument(help="A directory with no files, except hidden ones.")] = Path(),
) -> None:
    """Start a directory for `swarmlet apply`, with a script, an extension, editor types and tests."""
    from swarmlet.extensions.declarations import build_type_definitions
    from swarmlet.scripts.types.declarations import Declarations
    from swarmlet.server import registry

    require_empty_directory(directory)
    declarations = Declarations(registry)
    tsconfig = {"compilerOptions": COMPILER_OPTIONS | {"paths": {"swarm-sdk": ["./types/swarm-sdk.d.ts"]}}}
    copied_files = {
        "scripts/release.ts": _TEMPLATE_DIRECTORY / "release.ts",
        "extensions/guard-tools/manifest.json": _EXTENSION_DIRECTORY / "manifest.json",
        "extensions/guard-tools/hooks.ts": _EXTENSION_DIRECTORY / "hooks.ts",
        "tests/test_swarm.py": _TEMPLATE_DIRECTORY / "test_swarm.py.in",
    }
    files = {name: path.read_text(encoding="utf-8") for name, path in copied_files.items()} | {
        "extensions/guard-tools.yaml": "enabled: true\n",
        "types/swarm-sdk.d.ts": declarations.build_typescript(),
        "types/stdlib.d.ts": declarations.stdlib_types,
        "types/swarm-extension.d.ts": build_type_definitions(registry),
        "tsconfig.json": json.dumps(tsconfig, indent=2) + "\n",
        "package.json": json.dumps(_PACKAGE, indent=2) + "\n",
        "pytest.ini": "[pytest]\naddopts = -p swarmlet.testing\ntestpaths = tests\n",
    }
    write_files(directory, files)
    print(*(f"Wrote {directory / name}" for name in files), sep="\n")
    print("For zod's types in an editor, run `npm install` there.")
    print(f"Test it with `pytest {directory}`, and deploy it with `swarmlet apply {directory}`.")
