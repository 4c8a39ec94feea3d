"""Queries on saved scripts and their versions. A version is immutable, so a rollback adds a new one."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import bindparam, delete, insert, select, update

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError, NotFoundError, format_suggestion
from swarmlet.core.features import Registry
from swarmlet.core.identity import Caller, Role
from swarmlet.scripts.import_scanner import find_imported_names
from swarmlet.scripts.models import Scope, ScriptReference
from swarmlet.scripts.tables import GLOBAL_OWNER, script_imports, script_versions, scripts
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.search.repository import SHARED_AUDIENCE, Corpus

SCRIPTS_CHANGED = "scripts"
CORPUS = Corpus("scripts")
FORCE_HINT = ", or pass `force`"
_MAX_LISTED_REFERENCES = 20

_version = script_versions.c
WITH_CURRENT_VERSION = select(
    scripts,
    _version.content_hash,
    _version.signature,
    _version.args_json_schema,
    _version.language,
).join(script_versions, (_version.script_id == scripts.c.id) & (_version.version == scripts.c.version))
IS_OWN_OR_GLOBAL = scripts.c.owner.in_((bindparam("caller"), GLOBAL_OWNER))

WITH_SOURCE = WITH_CURRENT_VERSION.add_columns(_version.source, _version.changed_by_agent_id)
_BY_NAME = WITH_SOURCE.where(scripts.c.name == bindparam("name"), IS_OWN_OR_GLOBAL)
_BY_ID = WITH_SOURCE.where(scripts.c.id == bindparam("id"))
_NAMES = select(scripts.c.name).where(IS_OWN_OR_GLOBAL)
_INSERT = insert(scripts)
_UPDATE = update(scripts).where(scripts.c.id == bindparam("script_id"))
_NAME_AND_OWNER = (scripts.c.name == bindparam("name"), scripts.c.owner == bindparam("owner"))
_DELETE = delete(scripts).where(*_NAME_AND_OWNER).returning(scripts.c.id)
_BY_NAME_AND_OWNER = WITH_SOURCE.where(*_NAME_AND_OWNER)
_import = script_imports.c
_INSERT_IMPORT = insert(script_imports)
_DELETE_IMPORTS = delete(script_imports).where(_import.script_id == bindparam("id"))
_IMPORTERS = (
    WITH_SOURCE.add_columns(_import.imported_name)
    .join(script_imports, _import.script_id == scripts.c.id)
    .where(_import.imported_name.in_((bindparam("name"), bindparam("identifier"))))
    .order_by(scripts.c.name, scripts.c.owner)
)
_IMPORTERS_OF_OWNER = _IMPORTERS.where(scripts.c.owner == bindparam("owner"))
_INSERT_VERSION = insert(script_versions)
_VERSIONS = select(script_versions).where(_version.script_id == bindparam("id")).order_by(_version.version.desc())
_VERSIONS_PAGE = _VERSIONS.limit(bindparam("limit")).offset(bindparam("offset"))
_VERSION = _VERSIONS.where(_version.version == bindparam("version"))


def get_script_scope(script: Row) -> Scope:
    return "global" if script["owner"] == GLOBAL_OWNER else "agent"


def get_search_audience(scope: Scope, caller: Caller) -> str:
    return SHARED_AUDIENCE if scope == "global" else caller.id


def authorize_change(caller: Caller, scope: Scope) -> str:
    """Return the owner of `caller`'s scripts in `scope`. Raise if `caller` may not change that scope."""
    if scope == "agent":
        return caller.id
    caller.require_role(Role.LEAD, "change a global script")
    return GLOBAL_OWNER


def find_scripts_by_name(tx: Transaction, caller: Caller, name: str) -> dict[Scope, Row]:
    """Return the caller's private script and the global script called `name`, by scope, where they exist."""
    return {get_script_scope(row): row for row in tx.all(_BY_NAME, name=name, caller=caller.id)}


def find_owned_script(tx: Transaction, owner: str, name: str) -> Row | None:
    return tx.first(_BY_NAME_AND_OWNER, name=name, owner=owner)


def list_scripts_importing_name(tx: Transaction, owner: str, name: str) -> list[Row]:
    """Return the scripts whose `imported_name` may refer to the script `name` of `owner`."""
    names = {"name": name, "identifier": name.replace("-", "_")}
    return tx.all(_IMPORTERS, **names) if owner == GLOBAL_OWNER else tx.all(_IMPORTERS_OF_OWNER, owner=owner, **names)


def select_script(tx: Transaction, caller: Caller, name: str, scope: Scope | None, candidates: dict[Scope, Row]) -> Row:
    """Return the script of `scope` from `candidates`, or raise `unknown_script`. The default is the private one."""
    if script := (candidates.get(scope) if scope else candidates.get("agent") or candidates.get("global")):
        return script
    if candidates:
        suggestion = f" There is one with scope `{next(iter(candidates))}`."
    else:
        suggestion = format_suggestion(name, (row["name"] for row in tx.all(_NAMES, caller=caller.id)))
    raise NotFoundError(
        f"There is no {scope + ' ' if scope else ''}script `{name}`.{suggestion or ' Try script-search.'}",
        code="unknown_script",
        name=name,
        suggestion=suggestion.strip(),
    )


def get_readable_script(tx: Transaction, caller: Caller, name_or_id: str, scope: Scope | None) -> Row:
    """Return a script by name or id. By id, a lead or the operator can also read other agents' private scripts."""
    script = tx.first(_BY_ID, id=name_or_id)
    if script and (get_script_scope(script) == "global" or caller.can_manage(script["owner"])):
        return script
    return select_script(tx, caller, name_or_id, scope, find_scripts_by_name(tx, caller, name_or_id))


def lock_script(tx: Transaction, owner: str, name: str) -> None:
    tx.acquire_lock(f"script:{owner}:{name}")


def _begin_change(tx: Transaction, owner: str, name: str) -> None:
    lock_script(tx, owner, name)
    tx.notify(SCRIPTS_CHANGED)


def save_script(
    tx: Transaction, caller: Caller, scope: Scope, name: str, content: Row, metadata: dict[str, str], reason: str | None
) -> tuple[int, bool]:
    """Make `content` the current version. Return its number, and whether it was already current.

    `content` has `source`, `signature`, `args_json_schema` and optionally `language` (default TypeScript). A
    `description` or `intent` that `metadata` omits keeps its stored value.
    """
    owner, now = authorize_change(caller, scope), clock.now()
    _begin_change(tx, owner, name)
    script: dict[str, Any] | None = find_scripts_by_name(tx, caller, name).get(scope)
    if script is None:
        script = {"id": str(uuid4()), "version": 0, "description": "", "intent": ""}
        tx.run(
            _INSERT,
            **script,
            owner=owner,
            name=name,
            created_by_agent_id=caller.agent_id,
            created_at=now,
            updated_at=now,
        )
    metadata = {"description": script["description"], "intent": script["intent"], **metadata}
    language = content.get("language", "typescript")
    is_unchanged = (script.get("source"), script.get("language")) == (content["source"], language)
    version: int = script["version"] + (0 if is_unchanged else 1)
    if not is_unchanged:
        tx.run(
            _INSERT_VERSION,
            id=str(uuid4()),
            script_id=script["id"],
            version=version,
            content_hash=hashlib.sha256(content["source"].encode()).hexdigest(),
            changed_by_agent_id=caller.agent_id,
            changed_at=now,
            change_reason=reason,
            language=language,
            **metadata,
            **{key: content[key] for key in ("source", "signature", "args_json_schema")},
        )
        tx.run(_DELETE_IMPORTS, id=script["id"])
        for imported_name in find_imported_names(content["source"], language):
            tx.run(_INSERT_IMPORT, script_id=script["id"], imported_name=imported_name)
    if not is_unchanged or any(script[key] != metadata[key] for key in metadata):
        tx.run(_UPDATE, script_id=script["id"], version=version, updated_at=now, **metadata)
        # `name` is repeated to double its search weight.
        text = "\n".join([name, name, metadata["description"], metadata["intent"], content["signature"]["description"]])
        CORPUS.upsert_entry(tx, script["id"], text, audience=get_search_audience(scope, caller))
    return version, is_unchanged


def delete_script(tx: Transaction, caller: Caller, scope: Scope, name: str) -> bool:
    owner = authorize_change(caller, scope)
    _begin_change(tx, owner, name)
    if script_id := tx.scalar(_DELETE, name=name, owner=owner):
        CORPUS.delete_entry(tx, script_id)
    return script_id is not None


def list_versions(tx: Transaction, script: Row, limit: int, offset: int) -> list[Row]:
    return tx.all(_VERSIONS_PAGE, id=script["id"], limit=limit, offset=offset)


def get_version(tx: Transaction, script: Row, number: int) -> Row:
    if row := tx.first(_VERSION, id=script["id"], version=number):
        return row
    raise NotFoundError(
        f"`{script['name']}` has no version {number}; its versions are 1 to {script['version']}.",
        code="unknown_version",
    )


@dataclass(frozen=True)
class ScriptReferenceFinder:
    """Contributed by a feature that runs saved scripts, so that deleting a script in use is rejected."""

    find_references: Callable[[Transaction, Row], Iterable[ScriptReference]]
    """Receives the script's row, which has `id`, `name` and `owner`."""


def script_reference_finder(find: Callable[[Transaction, Row], Iterable[ScriptReference]]) -> ScriptReferenceFinder:
    return ScriptReferenceFinder(find)


def require_unreferenced(tx: Transaction, registry: Registry, script: Row) -> None:
    finders = registry.list_contributions(ScriptReferenceFinder)
    if references := [reference for finder in finders for reference in finder.find_references(tx, script)]:
        listed, omitted_count = references[:_MAX_LISTED_REFERENCES], len(references) - _MAX_LISTED_REFERENCES
        names = ", ".join(f"the {reference.kind} `{reference.name}`" for reference in listed)
        remainder = f" and {omitted_count} more" if omitted_count > 0 else ""
        raise ConflictError(
            f"`{script['name']}` is used by {names}{remainder}. Change or delete those references{FORCE_HINT}.",
            code="script_in_use",
            usedBy=[reference.to_body() for reference in references],
        )
