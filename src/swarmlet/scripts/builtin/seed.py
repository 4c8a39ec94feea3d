"""Seeds the catalog with the built-in global scripts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from swarmlet.core.builtin_content import claim_builtin_update, is_unmodified_builtin
from swarmlet.core.identity import OPERATOR
from swarmlet.scripts import repository
from swarmlet.scripts.tables import GLOBAL_OWNER
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

SIGNATURES_PATH = Path(__file__).with_name("signatures.json")
"""Each script's precomputed signature and argument schema, so that start-up needs no type checker or sandbox."""
_SOURCE_DIRECTORY = Path(__file__).with_name("sources")
_HELPER_IMPORT = re.compile(r'^import .* from "\./(helpers/.+)";\n', re.MULTILINE)
_IMPORT_OR_EXPORT = re.compile(r"^(?:import .*\n|export )", re.MULTILINE)


class BuiltinScript(NamedTuple):
    name: str
    content: Row
    metadata: dict[str, str]


def read_sources() -> dict[str, str]:
    paths = sorted(_SOURCE_DIRECTORY.glob("*.ts"))
    return {path.stem: _inline_helpers(path.read_text(encoding="utf-8")) for path in paths}


def _inline_helpers(source: str) -> str:
    """Append each helper module that `source` imports, so that the stored script is self-contained."""
    helpers = [(_SOURCE_DIRECTORY / path).read_text(encoding="utf-8") for path in _HELPER_IMPORT.findall(source)]
    return _HELPER_IMPORT.sub("", source) + "".join(_IMPORT_OR_EXPORT.sub("", helper) for helper in helpers)


def load_builtin_scripts() -> list[BuiltinScript]:
    """Load the scripts. A source's first line is its `intent`, and its entry's doc comment its `description`."""
    signatures, scripts = orjson.loads(SIGNATURES_PATH.read_bytes()), []
    for name, source in read_sources().items():
        content = {"source": source, **signatures[name]}
        intent = source.partition("\n")[0].removeprefix("// ")
        scripts.append(
            BuiltinScript(name, content, {"description": content["signature"]["description"], "intent": intent})
        )
    return scripts


def seed_scripts(tx: Transaction, scripts: Sequence[BuiltinScript]) -> None:
    # Lock every script before the first save locks the search index. An upsert takes these locks in the same order.
    for script in scripts:
        repository.lock_script(tx, GLOBAL_OWNER, script.name)
    for name, content, metadata in scripts:
        row = repository.find_scripts_by_name(tx, OPERATOR, name).get("global")
        if claim_builtin_update(
            tx,
            "script",
            name,
            stored_content=_serialize_editable_fields(row) if row else None,
            builtin_content=_serialize_editable_fields(content | metadata),
        ):
            repository.save_script(tx, OPERATOR, "global", name, content, metadata, "Shipped with Swarmlet")


def is_builtin_script(tx: Transaction, script: Row) -> bool:
    """Return whether the global `script` is built in, and has not been edited."""
    return is_unmodified_builtin(tx, "script", script["name"], _serialize_editable_fields(script))


def _serialize_editable_fields(script: Row) -> str:
    return orjson.dumps([script["source"], script["description"], script["intent"]]).decode()
