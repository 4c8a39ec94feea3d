"""Resolves the saved scripts that a source imports.

An import is resolved in the scope of the source that contains it, whoever runs that source. A global script therefore
never imports private code, and a private script never imports another agent's.
"""

from collections import deque
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from swarmlet.core.errors import ConflictError, InvalidError
from swarmlet.sandbox.models import MODULE_FILE_PREFIX, Language, ModuleGraph, SharedModule
from swarmlet.scripts import repository
from swarmlet.scripts.import_scanner import find_imported_names, list_candidate_names
from swarmlet.scripts.tables import GLOBAL_OWNER
from swarmlet.storage.database import Database, Transaction
from swarmlet.storage.statements import Row

MAX_IMPORT_DEPTH = 16
MAX_IMPORTED_MODULES = 100
MAX_IMPORTED_CHARACTERS = 2_000_000
_PENDING_VERSION = 0


class PendingScript(NamedTuple):
    source: str
    language: Language


type PendingScripts = Mapping[tuple[str, str], PendingScript]
"""Sources that are not stored yet, by owner and name. They take precedence over the stored ones."""

NO_PENDING_SCRIPTS: PendingScripts = MappingProxyType({})


def resolve_modules(
    tx: Transaction, owner: str, source: str, language: Language, pending: PendingScripts = NO_PENDING_SCRIPTS
) -> ModuleGraph | None:
    """Return the current versions of the modules that `source` of `owner` imports, or None if it has no import."""
    names = find_imported_names(source, language)
    return _GraphBuilder(tx, language, pending).build_graph(owner, names) if names else None


async def load_modules(
    database: Database, owner: str, source: str, language: Language, pending: PendingScripts = NO_PENDING_SCRIPTS
) -> ModuleGraph | None:
    """Like `resolve_modules`. It opens a transaction only if `source` has an import."""
    if names := find_imported_names(source, language):
        return await database.lookup(lambda tx: _GraphBuilder(tx, language, pending).build_graph(owner, names))
    return None


def resolve_script_modules(tx: Transaction, script: Row) -> ModuleGraph | None:
    """`script` has `owner`, and the `source` and `language` of one version."""
    return resolve_modules(tx, script["owner"], script["source"], script["language"])


def find_module(
    tx: Transaction, owner: str, imported_name: str, language: Language, pending: PendingScripts = NO_PENDING_SCRIPTS
) -> Row | None:
    """Return the script of `language` that `imported_name` refers to in a source of `owner`."""
    for candidate_owner in dict.fromkeys([owner, GLOBAL_OWNER]):
        for name in list_candidate_names(imported_name, language):
            if unsaved := pending.get((candidate_owner, name)):
                script: Row | None = {
                    "owner": candidate_owner,
                    "name": name,
                    "version": _PENDING_VERSION,
                    **unsaved._asdict(),
                }
            else:
                script = repository.find_owned_script(tx, candidate_owner, name)
            if script and script["language"] == language:
                return script
    return None


def reject_import_cycle(graph: ModuleGraph) -> None:
    """Raise if a pending script is in a cycle. The sandbox misses one that has a type import or a deferred import."""
    modules = {module["file"]: module for module in graph["modules"]}
    for start in (file for file, module in modules.items() if module["version"] == _PENDING_VERSION):
        paths, visited = [[start]], {start}
        for path in paths:
            for file in modules[path[-1]]["imports"].values():
                if file == start and len(path) > 1:
                    cycle = " -> ".join([*path, start])
                    message = f"The imports form a cycle: {cycle}. Move the shared code to another module."
                    raise InvalidError(message, code="import_violation")
                if file not in visited:
                    visited.add(file)
                    paths.append([*path, file])


def lock_imported_scripts(tx: Transaction, owner: str, name: str, graph: ModuleGraph) -> None:
    """Lock the script `name` and its direct imports for a save. Raise if one was deleted after `graph` was resolved."""
    imported_keys = {
        (GLOBAL_OWNER if module["scope"] == "global" else owner, module["name"])
        for module in graph["modules"]
        if module["file"] in graph["imports"].values()
    }
    for key in sorted({(owner, name), *imported_keys}):
        repository.lock_script(tx, *key)
        if key != (owner, name) and not repository.find_owned_script(tx, *key):
            message = f"The imported script `{key[1]}` was deleted while `{name}` was being saved."
            raise ConflictError(message, code="unknown_script", name=key[1])


class _GraphBuilder:
    def __init__(self, tx: Transaction, language: Language, pending: PendingScripts) -> None:
        self._tx, self._language, self._pending = tx, language, pending
        self._modules: dict[tuple[str, str], SharedModule] = {}
        self._files_by_import: dict[tuple[str, str], str | None] = {}
        self._unscanned: deque[tuple[str, SharedModule, int]] = deque()
        self._character_count = 0

    def build_graph(self, owner: str, names: list[str]) -> ModuleGraph:
        imports = self._resolve_names(owner, names, depth=1)
        while self._unscanned:
            module_owner, module, depth = self._unscanned.popleft()
            module_names = find_imported_names(module["source"], self._language)
            module["imports"] = self._resolve_names(module_owner, module_names, depth + 1)
        return ModuleGraph(imports=imports, modules=list(self._modules.values()))

    def _resolve_names(self, owner: str, names: list[str], depth: int) -> dict[str, str]:
        files = self._files_by_import
        for name in names:
            if (owner, name) not in files:
                # A name may be resolved in two scopes.
                if len(files) >= 2 * MAX_IMPORTED_MODULES:
                    raise _build_limit_error(name, f"{MAX_IMPORTED_MODULES} modules", MAX_IMPORTED_MODULES)
                script = find_module(self._tx, owner, name, self._language, self._pending)
                files[owner, name] = self._add_module(script, depth)["file"] if script else None
        return {name: file for name in names if (file := files[owner, name])}

    def _add_module(self, script: Row, depth: int) -> SharedModule:
        owner, name, scope = script["owner"], script["name"], repository.get_script_scope(script)
        if module := self._modules.get((owner, name)):
            return module
        self._character_count += len(script["source"])
        for value, limit, unit in (
            (depth, MAX_IMPORT_DEPTH, "levels"),
            (len(self._modules) + 1, MAX_IMPORTED_MODULES, "modules"),
            (self._character_count, MAX_IMPORTED_CHARACTERS, "characters"),
        ):
            if value > limit:
                raise _build_limit_error(name, f"{limit:,} {unit}", limit)
        file = MODULE_FILE_PREFIX + name
        while any(other["file"] == file for other in self._modules.values()):
            file += f"@{scope}"
        module = self._modules[owner, name] = SharedModule(
            file=file, name=name, scope=scope, version=script["version"], source=script["source"], imports={}
        )
        self._unscanned.append((owner, module, depth))
        return module


def _build_limit_error(name: str, limit_text: str, limit: int) -> InvalidError:
    message = f"With the module `{name}`, the script's imports exceed the limit of {limit_text}."
    return InvalidError(message, code="import_limit", name=name, limit=limit)
