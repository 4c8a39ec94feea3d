"""Apps, global scripts and shared skills."""

import re
from collections.abc import Collection, Iterator
from itertools import batched

from sqlalchemy import select

from swarmlet.apply import documents
from swarmlet.apply.kinds.base import NamesByKind, ResourceKind, list_mentioned
from swarmlet.apply.layout import Document
from swarmlet.apply.models import OperationCall, ResourceKey, StoredResource
from swarmlet.apply.server_state import ServerState
from swarmlet.core.builtin_content import is_unmodified_builtin
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.scripts.builtin.seed import is_builtin_script
from swarmlet.scripts.import_scanner import find_imported_names, list_candidate_names
from swarmlet.scripts.operations.catalog import delete_script, upsert_script
from swarmlet.scripts.repository import WITH_CURRENT_VERSION
from swarmlet.scripts.tables import GLOBAL_OWNER, script_versions, scripts
from swarmlet.storage.statements import Statement
from swarmlet.swarm.apps.operations.definitions import GENERATED_ID, delete_app, upsert_app
from swarmlet.swarm.apps.tables import apps
from swarmlet.swarm.skills.operations import create_skill, delete_skill, update_skill
from swarmlet.swarm.skills.repository import find_in_namespace
from swarmlet.swarm.skills.tables import SHARED_NAMESPACE, skills

_MAX_NAMES_PER_QUERY = 500

_SELECT_APPS = select(apps).order_by(apps.c.created_at, apps.c.id)
_SELECT_SCRIPTS = WITH_CURRENT_VERSION.add_columns(script_versions.c.source).where(scripts.c.owner == GLOBAL_OWNER)
_SELECT_SKILLS = select(skills).where(skills.c.shelf == SHARED_NAMESPACE)


class AppKind(ResourceKind):
    name, model = "apps", documents.AppDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        rows = state.tx.all(_SELECT_APPS)
        used_names = {row["id"] for row in rows}
        for row in rows:
            name, warning = row["id"], None
            if GENERATED_ID.fullmatch(name):
                name = re.sub(r"[^a-z0-9]+", "-", row["name"].lower())[:50].strip("-") or "app"
                while name in used_names:
                    name += "_"
                used_names.add(name)
                warning = f"On another server its id is `{name}`. Scripts that use its generated id need an edit."
            document = {field: row[field] for field in ("name", "description", "definition")}
            yield name, StoredResource(row["id"], document, export_warning=warning)

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        yield OperationCall(upsert_app, document | {"appId": stored.id if stored else name})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_app, {"appId": stored.id})


class ScriptKind(ResourceKind):
    name, model = "scripts", documents.ScriptDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        return self._read_scripts(state, _SELECT_SCRIPTS)

    def find_stored(self, state: ServerState, names: Collection[str]) -> Iterator[tuple[str, StoredResource]]:
        for batch in batched(names, _MAX_NAMES_PER_QUERY, strict=False):
            yield from self._read_scripts(state, _SELECT_SCRIPTS.where(scripts.c.name.in_(batch)))

    def _read_scripts(self, state: ServerState, query: Statement) -> Iterator[tuple[str, StoredResource]]:
        for row in state.tx.all(query):
            document = {field: row[field] for field in ("source", "language", "description", "intent")}
            yield row["name"], StoredResource(row["id"], document, is_builtin=is_builtin_script(state.tx, row))

    def list_references(self, document: Document, names: NamesByKind) -> Iterator[ResourceKey]:
        yield from list_mentioned(document["source"], names, "apps", "connections")
        language = document.get("language", "typescript")
        for imported_name in find_imported_names(document["source"], language):
            yield from (ResourceKey("scripts", name) for name in list_candidate_names(imported_name, language))

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        yield OperationCall(upsert_script, document | {"name": name, "scope": "global"})

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_script, {"name": name, "scope": "global"})


class SkillKind(ResourceKind):
    name, model = "skills", documents.SkillDocument

    def list_stored(self, state: ServerState) -> Iterator[tuple[str, StoredResource]]:
        for row in state.tx.all(_SELECT_SKILLS):
            name, content = row["name"], row["content"]
            settings = {"scope": row["scope"], "systemDefault": row["system_default"], "enabled": row["is_enabled"]}
            has_builtin_settings = settings == {"scope": "global", "systemDefault": True, "enabled": True}
            is_builtin = has_builtin_settings and is_unmodified_builtin(state.tx, "skill", name, content)
            yield name, StoredResource(row["id"], {"content": content} | settings, is_builtin=is_builtin)

    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterator[OperationCall]:
        arguments = dict(document)
        arguments["isEnabled"] = arguments.pop("enabled")
        if stored:
            yield OperationCall(update_skill, arguments | _identify_skill(state, name, stored))
        else:
            yield OperationCall(create_skill, arguments)

    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterator[OperationCall]:
        yield OperationCall(delete_skill, _identify_skill(state, name, stored))


def _identify_skill(state: ServerState, name: str, stored: StoredResource) -> Document:
    """An asset that is not committed yet has another id in each preview, so it is identified by its name."""
    is_asset = state.caller.id.startswith(EXTENSION_PREFIX) and not find_in_namespace(state.tx, state.caller.id, name)
    return {"skillId": name if is_asset else stored.id}
