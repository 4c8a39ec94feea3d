"""Build hook: bundles the guest, the dashboard's scripts and their npm parts into the package."""

import os
import subprocess
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.config import BuilderConfig
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SANDBOX = Path(__file__).parent / "src" / "swarmlet" / "sandbox"
DASHBOARD = SANDBOX.parent / "surfaces" / "dashboard"

ENTRIES = {
    "runtime": "runtime/main.ts",
    "extension": "extension/main.ts",
    "decorators": "runtime/decorators.ts",
    "html": "runtime/html.ts",
    "shell": "shell/main.ts",
    "zod": "runtime/zod_bundle.ts",
    "jq": "shell/jq_main.ts",
    "checker": "checker/main.ts",
    **{name: f"libraries/{name}.ts" for name in ("crypto", "csv", "date-fns", "node", "yaml")},
}
"""Each bundle's name, and its entry point under guest/."""

_NODE_LOADER = 'process.getBuiltinModule("node:vm").runInThisContext(source)(process.getBuiltinModule, process);\n'
LOADERS = {
    "runtime": _NODE_LOADER,
    "extension": _NODE_LOADER,
    # With `process` undefined, TypeScript does not use the file system or the environment.
    "checker": "(0, eval)(source)();\n",
}
"""The code that evaluates `source`, for each bundle that is a process's main module.

Deno parses a module for its imports before V8 does, which would slow each start-up. So the main module is only a
loader, and imports the bundle as text: a function of `require` and `process`.
"""


def deno(command: str, *arguments: str | Path, folder: Path = SANDBOX / "guest") -> bytes:
    # Deno's own finder does not look into pip's isolated build environment.
    (program,) = (file.locate() for file in files("deno") or () if file.name == "deno")
    return subprocess.check_output(
        [str(program), command, "--quiet", "--frozen", *arguments],
        cwd=folder,
        env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"},
    )


def pack_library() -> None:
    """Gather the declaration files that go into the checker's bundle."""
    library = SANDBOX / "bundle" / "library.json"
    library.parent.mkdir(exist_ok=True)
    library.write_bytes(deno("run", "--allow-read", "--allow-env", "checker/pack.ts"))


def bundle(name: str) -> None:
    # Built for Deno, TypeScript would import Node's modules.
    platform = "deno" if name in ("runtime", "extension") else "browser"
    output = SANDBOX / "bundle" / f"{name}.js"
    # just-bash imports zlib even in a browser. As a `require`, the guest can answer that.
    options = ["--external=node:zlib"] if name == "shell" else []
    if name == "shell" or platform == "deno":
        options.append("--format=cjs")
    deno("bundle", "--minify", f"--platform={platform}", *options, "--output", output, ENTRIES[name])
    if name in ("shell", "jq", "zod"):
        deno("run", f"--allow-read={output}", f"--allow-write={output}", "shell/patch.ts", name, output)
    if name in LOADERS:
        source = b'(function (require, process) { "use strict"; %b\n})' % output.read_bytes()
        output.with_suffix(".txt").write_bytes(source)
        loader = f'import source from "./{name}.txt" with {{ type: "text" }};\n{LOADERS[name]}'
        output.write_text(loader, encoding="utf-8")


def bundle_dashboard() -> None:
    options = ("--minify", "--platform=browser", "--outdir", DASHBOARD / "bundle")
    deno("bundle", *options, "main.ts", "editor.ts", folder=DASHBOARD / "browser")


class GuestBundleHook(BuildHookInterface[BuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        bundle_dashboard()
        pack_library()
        for name in ENTRIES:
            bundle(name)
