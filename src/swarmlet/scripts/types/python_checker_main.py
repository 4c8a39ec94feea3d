"""The process that type-checks Python sources with ty. Its responses have the TypeScript checker's format.

Each source is parsed and checked in a confined child, which can read only the stubs and the importable modules.
"""

import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import orjson
from ty import find_ty_bin

from swarmlet.core import subprocess_main
from swarmlet.sandbox.confinement import Policy, compile_policy, get_interpreter_paths, set_parent_death_signal
from swarmlet.sandbox.models import ModuleGraph
from swarmlet.scripts.types.python_idioms import BUILTINS_STUB, is_ignored_diagnostic
from swarmlet.scripts.types.python_source import Insertion, prepare_source, restore_column

_RESULT_FRAME = b"R"
_SOURCE_FILE = "user-script.py"
_MAX_FILE_STEM_BYTES = 250
_MAX_REPORTED_ERRORS = 20
_MAX_MESSAGE_LENGTH = 2000
_MAX_OUTPUT_BYTES = 64 << 20
_ERROR_SEVERITIES = ("major", "critical")
_TY_ARGUMENTS = (
    "check",
    "--output-format=gitlab",
    "--no-progress",
    "--no-respect-ignore-files",
    "--python-version={}.{}".format(*sys.version_info),
    _SOURCE_FILE,
)


def _check_source(frame: bytes) -> bytes:
    request = orjson.loads(frame)
    with tempfile.TemporaryDirectory(prefix="swarmlet-types-") as directory_name:
        directory = Path(directory_name)
        (directory / "ty.toml").touch()  # Stops ty from searching the parent directories for a configuration.
        for module_name, stub_text in (request["modules"] | {"__builtins__": BUILTINS_STUB}).items():
            (directory / f"{module_name}.pyi").write_text(stub_text, encoding="utf-8")
        if graph := request["graph"]:
            _write_shared_modules(directory / "scripts", graph)
        package_paths = list(_find_package_paths(request["packages"]))
        for path in package_paths:
            (directory / path.name).symlink_to(path)
        with tempfile.TemporaryFile() as output_file:
            exit_status = _run_ty(request, directory, package_paths, output_file)
            output_file.seek(0)
            metadata, _, report = output_file.read().partition(b"\n")
    if exit_status not in (0, 1):
        return _RESULT_FRAME + orjson.dumps({"exitStatus": exit_status})
    insertions, signature = orjson.loads(metadata)
    if errors := _collect_errors(orjson.loads(report)):
        insertions = [Insertion(*fields) for fields in insertions]
        problems = [_restore_columns(error, insertions) for error in errors[:_MAX_REPORTED_ERRORS]]
        return _RESULT_FRAME + orjson.dumps({"problems": problems, "total": len(errors)})
    return _RESULT_FRAME + orjson.dumps({"signature": signature})


def _write_shared_modules(package_directory: Path, graph: ModuleGraph) -> None:
    """Write each module under the name in its import. Of two that share a name, the one nearest the script is used."""
    package_directory.mkdir()
    (package_directory / "__init__.py").touch()
    sources = {module["file"]: module["source"] for module in graph["modules"]}
    for imports in [*(module["imports"] for module in reversed(graph["modules"])), graph["imports"]]:
        for name, file in imports.items():
            if len(name.encode()) <= _MAX_FILE_STEM_BYTES:
                (package_directory / f"{name}.py").write_text(sources[file], encoding="utf-8")


def _find_package_paths(package_names: Sequence[str]) -> Iterator[Path]:
    for name in dict.fromkeys(package_names):
        if spec := importlib.util.find_spec(name):
            yield from map(Path, list(spec.submodule_search_locations or filter(None, [spec.origin]))[:1])


def _run_ty(request: dict[str, Any], directory: Path, package_paths: list[Path], output_file: IO[bytes]) -> int:
    """Write a line of metadata and then ty's report to `output_file`, and return ty's exit status."""
    executable, parent_pid = find_ty_bin(), os.getpid()
    read_paths: list[str | Path] = [directory, *package_paths, *get_interpreter_paths()]
    confinement = compile_policy(Policy(read_paths=read_paths, executable=executable))
    limits = {
        resource.RLIMIT_CPU: request["cpuSeconds"],
        resource.RLIMIT_FSIZE: _MAX_OUTPUT_BYTES,
        **({resource.RLIMIT_DATA: request["memoryBytes"]} if sys.platform == "linux" else {}),
    }

    with (directory / _SOURCE_FILE).open("wb") as source_file:

        def confine_and_prepare() -> None:
            for limit, value in limits.items():
                resource.setrlimit(limit, (value, value))
            confinement.apply(parent_pid)
            prepared = prepare_source(request["source"], request["implicitTypes"])
            source_file.write(prepared.text.encode())
            source_file.flush()
            output_file.write(orjson.dumps([list(map(list, prepared.insertions)), prepared.signature]) + b"\n")
            output_file.flush()

        return subprocess.call(
            [executable, *_TY_ARGUMENTS],
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=subprocess.DEVNULL,
            cwd=directory,
            env={"TY_MAX_PARALLELISM": "1"},
            preexec_fn=confine_and_prepare,  # Safe, because this process has one thread.
        )


def _restore_columns(error: dict[str, Any], insertions: list[Insertion]) -> dict[str, Any]:
    return error | {
        "column": restore_column(insertions, error["line"], error["column"]),
        "end_column": restore_column(insertions, error["end_line"], error["end_column"]),
    }


def _collect_errors(diagnostics: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return one error for each rule and range. ty repeats an error for each member of a union."""
    errors: dict[tuple[object, ...], dict[str, Any]] = {}
    for diagnostic in diagnostics:
        location, rule = diagnostic["location"], diagnostic["check_name"]
        if diagnostic["severity"] not in _ERROR_SEVERITIES or location["path"] != _SOURCE_FILE:
            continue
        if is_ignored_diagnostic(diagnostic["description"]):
            continue
        start, end = location["positions"]["begin"], location["positions"]["end"]
        position = {
            "line": start["line"],
            "column": start["column"],
            "end_line": end["line"],
            "end_column": end["column"],
        }
        message = diagnostic["description"].removeprefix(f"{rule}: ")[:_MAX_MESSAGE_LENGTH]
        errors.setdefault((rule, *position.values()), {"code": rule, "message": message, **position})
    ordered_errors = sorted(errors.values(), key=lambda error: (error["line"], error["column"]))
    # The errors after a syntax error are mostly consequences of it.
    return [error for error in ordered_errors if error["code"] == "invalid-syntax"][:1] or ordered_errors


if __name__ == "__main__":
    set_parent_death_signal(int(sys.argv[1]))
    subprocess_main.serve_requests(_check_source)
