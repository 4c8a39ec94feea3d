"""Compares the declared resources with the server's, and decides which to save and to delete."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from swarmlet.apply import repository
from swarmlet.apply.diagnostics import build_problem, list_problems
from swarmlet.apply.formatting import compute_digest, encode_with_secrets
from swarmlet.apply.kinds.registry import KINDS
from swarmlet.apply.layout import SCRIPT_SUFFIXES, Document, get_path_stem
from swarmlet.apply.models import Problem, ResourceKey, ResourceSource, StoredResource
from swarmlet.apply.repository import AppliedRecord
from swarmlet.apply.server_state import ServerState
from swarmlet.core.errors import SwarmError
from swarmlet.core.identity import EXTENSION_PREFIX

type Snapshot = dict[ResourceKey, StoredResource]
type NamesToRead = Mapping[str, Collection[str] | None]
"""The names of resources by kind. None stands for all of a kind."""


def read_snapshot(state: ServerState, names_by_kind: NamesToRead) -> Snapshot:
    """Return the named resources that exist, and possibly others of their kinds."""
    snapshot: Snapshot = {}
    for kind_name, names in names_by_kind.items():
        kind = KINDS[kind_name]
        for name, stored in kind.list_stored(state) if names is None else kind.find_stored(state, names):
            snapshot[ResourceKey(kind_name, name)] = replace(stored, document=kind.omit_defaults(stored.document))
    return snapshot


@dataclass(frozen=True)
class ApplyRequest:
    manager: str
    """The directory's `name`, or an extension's agent id."""
    sources: Mapping[ResourceKey, ResourceSource]
    should_prune: bool = False
    should_overwrite: bool = False
    """Whether to save or delete a resource in spite of a conflict."""
    should_keep_disabled: bool = False
    """Whether a resource that is disabled on the server stays disabled."""

    @property
    def is_extension(self) -> bool:
        """An extension skips an edited asset instead of reporting a conflict, and switches assets on and off."""
        return self.manager.startswith(EXTENSION_PREFIX)

    def compute_digest(self, document: Document) -> str:
        return compute_digest(document | {"enabled": None} if self.is_extension else document)


@dataclass
class Plan:
    request: ApplyRequest
    records: dict[ResourceKey, AppliedRecord]
    names_by_kind: NamesToRead
    """The resources that are declared, or that an earlier apply of this manager declared."""
    before: Snapshot
    documents: dict[ResourceKey, Document] = field(default_factory=dict)
    """The declared resources, with their secrets resolved."""
    saved: set[ResourceKey] = field(default_factory=set)
    deleted: set[ResourceKey] = field(default_factory=set)
    skipped: set[ResourceKey] = field(default_factory=set)
    """Assets that keep an edit that was made on the server."""
    detached: set[ResourceKey] = field(default_factory=set)
    """Resources that are no longer declared, and are not deleted."""
    problems: list[Problem] = field(default_factory=list)
    conflicts: list[Problem] = field(default_factory=list)

    def get_source(self, key: ResourceKey) -> ResourceSource:
        """A resource that is no longer declared has the path that an export would give it."""
        if source := self.request.sources.get(key):
            return source
        is_script = key.kind == "scripts"
        suffix = SCRIPT_SUFFIXES[self.before[key].document["language"]] if is_script else ".yaml"
        return ResourceSource({}, get_path_stem(*key) + suffix, "")

    def is_created_by_manager(self, key: ResourceKey) -> bool:
        """False for a resource that was taken over, or that replaced the one that an apply created."""
        record = self.records.get(key)
        is_same_resource = record and key in self.before and record.resource_id == self.before[key].id
        return bool(record and is_same_resource and record.is_created and record.manager == self.request.manager)

    def add_conflict(self, key: ResourceKey, code: str, reason: str) -> None:
        message = f"`{key.kind}/{key.name}` {reason}"
        self.conflicts.append(Problem(file=self.get_source(key).path, line=1, code=code, message=message))

    def is_edited(self, key: ResourceKey) -> bool:
        record = self.records.get(key)
        return bool(record and record.state_digest != self.request.compute_digest(self.before[key].document))


def create_plan(state: ServerState, request: ApplyRequest) -> Plan:
    records = repository.list_records(state.tx, state.services.cipher)
    undeclared = [key for key in records if records[key].manager == request.manager and key not in request.sources]
    names_by_kind = defaultdict[str, list[str]](list)
    for key in (*request.sources, *undeclared):
        names_by_kind[key.kind].append(key.name)
    plan = Plan(request, records, names_by_kind, read_snapshot(state, names_by_kind))
    names_by_id = {(key.kind, stored.id): key.name for key, stored in plan.before.items()}
    for key, source in request.sources.items():
        stored = plan.before.get(key)
        try:
            document = KINDS[key.kind].resolve_secrets(state, source.document, stored.document if stored else {})
        except SwarmError as error:
            plan.problems += list_problems(error, source)
            continue
        if request.should_keep_disabled and stored and stored.document.get("enabled") is False:
            document = document | {"enabled": False}
        plan.documents[key] = KINDS[key.kind].omit_defaults(document)
        if stored:
            _plan_update(plan, key, stored.document)
        else:
            _plan_creation(plan, key, names_by_id)
    for key in undeclared if request.should_prune else ():
        _plan_deletion(plan, key)
    if request.is_extension:
        _detach_referenced_assets(plan)
    if plan.deleted:
        plan.problems += _list_pruned_references(plan)
    return plan


def _detach_referenced_assets(plan: Plan) -> None:
    """Keep the assets that an edited asset refers to, directly or indirectly."""
    retained_keys = [key for key in plan.skipped | plan.detached if key in plan.before]
    for key in retained_keys:
        kind, document = KINDS[key.kind], plan.before[key].document
        references = plan.deleted & {*kind.list_references(document, {}), *kind.list_late_references(document)}
        plan.deleted -= references
        plan.detached |= references
        retained_keys += references


def _list_pruned_references(plan: Plan) -> Iterator[Problem]:
    """The operation that deletes a script checks its own references."""
    for key, document in plan.documents.items():
        kind, source = KINDS[key.kind], plan.get_source(key)
        for reference in (*kind.list_references(document, {}), *kind.list_late_references(document)):
            if reference in plan.deleted and reference.kind != "scripts":
                message = f"`{reference.name}` is no longer in {reference.kind}/, so `prune` would delete it."
                yield build_problem("pruned_reference", message, source.path, source.text)


def _plan_creation(plan: Plan, key: ResourceKey, names_by_id: Mapping[tuple[str, str], str]) -> None:
    request, record = plan.request, plan.records.get(key)
    new_name = names_by_id.get((key.kind, record.resource_id)) if record and record.resource_id else None
    if new_name and not (request.is_extension or request.should_overwrite):
        reason = f"was renamed to `{new_name}` on the server. Rename its file, or create it again with `force`."
        plan.add_conflict(key, "edited_on_server", reason)
    else:
        plan.saved.add(key)


def _plan_update(plan: Plan, key: ResourceKey, stored: Document) -> None:
    request, record, document = plan.request, plan.records.get(key), plan.documents[key]
    is_equal = encode_with_secrets(document) == encode_with_secrets(stored)
    if request.is_extension and not (record and record.manager == request.manager):
        plan.add_conflict(key, "name_taken", "already exists, and is not an asset of this extension.")
    elif record and record.manager != request.manager and record.manager.startswith(EXTENSION_PREFIX):
        plan.add_conflict(key, "managed_elsewhere", f"is an asset of `{record.manager}`. Change it in that bundle.")
    elif record and record.manager != request.manager and not request.should_overwrite:
        plan.add_conflict(key, "managed_elsewhere", f"belongs to `{record.manager}`. `force` takes it over.")
    elif is_equal:
        pass
    elif plan.is_edited(key) and request.is_extension:
        plan.skipped.add(key)
        if document.get("enabled") != stored.get("enabled"):
            plan.documents[key] = stored | {"enabled": document.get("enabled", True)}
            plan.saved.add(key)
    elif plan.is_edited(key) and not request.should_overwrite:
        reason = (
            "was edited on the server since the last apply. Export it to keep the edit, or overwrite it with `force`."
        )
        plan.add_conflict(key, "edited_on_server", reason)
    elif (
        not record
        or plan.is_edited(key)
        or record.document_digest != request.compute_digest(document)
        or document.get("enabled") != stored.get("enabled")
    ):
        plan.saved.add(key)


def _plan_deletion(plan: Plan, key: ResourceKey) -> None:
    if not plan.is_created_by_manager(key):
        plan.detached.add(key)
    elif not plan.is_edited(key) or plan.request.should_overwrite:
        plan.deleted.add(key)
    elif plan.request.is_extension:
        plan.detached.add(key)
    else:
        plan.add_conflict(key, "edited_on_server", "was edited on the server since the last apply. `force` deletes it.")
