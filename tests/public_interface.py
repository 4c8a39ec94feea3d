"""Lists the public names by subject. `make interface` adds new names to public_interface.txt."""

import ast
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

import typer

import swarmlet
from swarmlet.core.schemas import get_json_schema, list_variants
from swarmlet.core.settings import Settings
from swarmlet.server import registry
from swarmlet.surfaces.cli import app
from swarmlet.swarm.sql.views import View
from swarmlet.worker.team import Team

SNAPSHOT_PATH = Path(__file__).with_suffix(".txt")
SOURCE_DIRECTORY = Path(swarmlet.__file__).parent
PYTHON_NAMES = {"swarmlet": ["Client", "RefusedError"], "swarmlet.testing": ["ThrowawayServer"]}
PYTHON_FUNCTIONS = ["run_file", "swarmlet_server", "swarmlet_agent"]


def list_fields(schema, root, ancestors=()):
    """Yield each property path of `schema`, and `path=value` for each string that an enum allows."""
    for variant in list_variants(schema, root):
        if id(variant) in ancestors:
            continue
        nested_ancestors = (*ancestors, id(variant))
        values = variant.get("enum", [variant.get("const")])
        yield from (f"={quote(value)}" for value in values if isinstance(value, str))
        for name, field in variant.get("properties", {}).items():
            yield f".{name}"
            yield from (f".{name}{path}" for path in list_fields(field, root, nested_ancestors))
        for keyword in ("items", "additionalProperties"):
            if isinstance(variant.get(keyword), dict):
                yield from list_fields(variant[keyword], root, nested_ancestors)


def list_model_fields(model, mode="validation"):
    schema = get_json_schema(model, mode)
    return {path.removeprefix(".") for path in list_fields(schema, schema)}


def list_commands(command, path):
    yield f"command {path}", {option for each in command.params for option in each.opts if option.startswith("-")}
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, f"{path} {name}")


def list_operations():
    for operation in {*registry.operations, *registry.runtime_calls.values()}:
        names = {"topic": [operation.topic], "tool": [operation.tool], "sdk": [*operation.sdk, operation.runtime]}
        names["route"] = [route.replace(" ", ":") for route in operation.routes]
        yield f"operation {operation.name}", {f"{kind}={each}" for kind in names for each in names[kind] if each}
        yield f"arguments {operation.name}", list_model_fields(operation.arguments)
        yield f"result {operation.name}", list_model_fields(operation.result, "serialization")


def list_error_codes():
    """Return the literals that the source gives as `code` or `default_code`, and snapshot codes that it still has."""
    codes, released_codes = set(), read_snapshot().get("error codes", set())
    for path in SOURCE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Constant(value=str(code)) if code in released_codes:
                    codes.add(code)
                case (
                    ast.keyword(arg="code", value=ast.Constant(value=str(code)))
                    | ast.Assign(targets=[ast.Name(id="default_code")], value=ast.Constant(value=str(code)))
                ):
                    codes.add(code)
    return codes


def list_python_names():
    for module_name, class_names in PYTHON_NAMES.items():
        for name in class_names:
            members = vars(getattr(import_module(module_name), name))
            yield f"python {module_name}.{name}", {each for each in members if not each.startswith("_")}
    yield "python swarmlet.testing", {name for name in PYTHON_FUNCTIONS if hasattr(swarmlet.testing, name)}


def list_interface():
    """Return `{subject: names}` for everything that can be listed without a running server."""
    interface = {
        **dict(list_commands(typer.main.get_command(app), "swarmlet")),
        "settings": {f"SWARMLET_{name.upper()}" for name in Settings.model_fields},
        "swarmlet.toml": list_model_fields(Team),
        **dict(list_operations()),
        "error codes": list_error_codes(),
        **{f"view {view.name}": set(view.named_columns) for view in registry.list_contributions(View)},
        **dict(list_python_names()),
    }
    for name, event in registry.events.items():
        interface[f"event {name}"] = list_model_fields(event.model, "serialization")
        if name in registry.pre_events and event.modify:
            interface[f"modify {name}"] = list_model_fields(event.modify)
    return interface


def read_snapshot():
    lines = SNAPSHOT_PATH.read_text().splitlines() if SNAPSHOT_PATH.exists() else []
    return {subject: set(names.split()) for subject, _, names in (line.partition(":") for line in lines)}


def update_snapshot():
    """Add the current names. A name leaves the snapshot only by hand, together with an upgrade step."""
    snapshot = read_snapshot()
    for subject, names in list_interface().items():
        snapshot[subject] = snapshot.get(subject, set()) | names
    lines = [" ".join([f"{subject}:", *sorted(names)]) for subject, names in sorted(snapshot.items())]
    SNAPSHOT_PATH.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    update_snapshot()
