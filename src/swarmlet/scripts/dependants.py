"""Finds the saved scripts that import a module, and those that a change makes fail their type check."""

import time
from collections.abc import Iterator, Sequence

from swarmlet.core.errors import InvalidError
from swarmlet.core.identity import OPERATOR_ID, Caller, Role
from swarmlet.core.services import Services
from swarmlet.scripts import repository
from swarmlet.scripts.models import BrokenScript, ScriptReference
from swarmlet.scripts.modules import NO_PENDING_SCRIPTS, PendingScripts, find_module, load_modules
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_TIME_BUDGET_SECONDS = 20
_MAX_DIAGNOSTICS = 3


def _list_importers(tx: Transaction, owner: str, name: str, pending: PendingScripts) -> Iterator[Row]:
    """Yield the other scripts with an import that resolves to the script, now or once `pending` is stored."""
    for importer in repository.list_scripts_importing_name(tx, owner, name):
        if (importer["owner"], importer["name"]) == (owner, name):
            continue
        for sources in (pending, NO_PENDING_SCRIPTS) if pending else (pending,):
            module = find_module(tx, importer["owner"], importer["imported_name"], importer["language"], sources)
            if module and (module["owner"], module["name"]) == (owner, name):
                yield importer
                break


@repository.script_reference_finder
def find_import_references(tx: Transaction, script: Row) -> list[ScriptReference]:
    importers = _list_importers(tx, script["owner"], script["name"], NO_PENDING_SCRIPTS)
    return [ScriptReference(kind="script", id=row["id"], name=row["name"]) for row in importers]


def _list_dependants(tx: Transaction, pending: PendingScripts) -> list[Row]:
    keys, dependants = list(pending), dict[tuple[str, str], Row]()
    for owner, name in keys:
        for importer in _list_importers(tx, owner, name, pending):
            key = importer["owner"], importer["name"]
            if key not in pending and key not in dependants:
                dependants[key] = importer
                keys.append(key)
    return list(dependants.values())


async def find_broken_dependants(services: Services, pending: PendingScripts) -> tuple[list[BrokenScript], int]:
    """Like `find_broken_scripts`, for the stored scripts that import one of `pending`, directly or indirectly."""
    dependants = await services.database.read(lambda tx: _list_dependants(tx, pending))
    return await find_broken_scripts(services, dependants, pending)


def get_author_id(script: Row) -> str:
    """`script` has `owner` and `changed_by_agent_id`."""
    return str(script["owner"] or script["changed_by_agent_id"] or OPERATOR_ID)


async def find_broken_scripts(
    services: Services, scripts: Sequence[Row], pending: PendingScripts = NO_PENDING_SCRIPTS
) -> tuple[list[BrokenScript], int]:
    """Return the scripts that fail the type check, and the number left unchecked after `_TIME_BUDGET_SECONDS`."""
    broken, deadline = list[BrokenScript](), time.monotonic() + _TIME_BUDGET_SECONDS
    for checked_count, row in enumerate(scripts):
        if time.monotonic() > deadline:
            return broken, len(scripts) - checked_count
        source, language, author = row["source"], row["language"], Caller(get_author_id(row), Role.WORKER)
        try:
            modules = await load_modules(services.database, row["owner"], source, language, pending)
            await services.generated_types.check_script(author, source, language, modules)
        except InvalidError as error:
            identity = {
                "name": row["name"],
                "scope": repository.get_script_scope(row),
                "scope_id": row["owner"] or None,
            }
            diagnostics = error.details.get("diagnostics", [error.message])
            broken.append(BrokenScript(**identity, diagnostics=diagnostics[:_MAX_DIAGNOSTICS]))
    return broken, 0
