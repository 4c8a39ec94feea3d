"""Turns a plan into one transaction.

Each change is a call of a single operation, which runs up to its commit. The call sees a preview of the changes that it
depends on, so a script is type-checked against an app of the same apply. The deferred commits then run together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

import orjson

from swarmlet.apply import repository
from swarmlet.apply.diagnostics import list_problems
from swarmlet.apply.formatting import encode_with_secrets, reveal_secrets
from swarmlet.apply.kinds.registry import KINDS
from swarmlet.apply.layout import Document
from swarmlet.apply.models import (
    ApplyConflictError,
    InvalidResourcesError,
    OperationCall,
    Problem,
    ResourceKey,
    raise_problems,
)
from swarmlet.apply.plan import ApplyRequest, Plan, Snapshot, create_plan, read_snapshot
from swarmlet.apply.preview import create_preview_services
from swarmlet.apply.repository import AppliedRecord
from swarmlet.apply.server_state import ServerState
from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import prepare_write
from swarmlet.core.errors import ConflictError, SwarmError
from swarmlet.core.large_requests import request_bytes
from swarmlet.storage.database import Transaction, TransactionFunction

Action = Literal["create", "update", "delete"]
type _References = dict[ResourceKey, list[ResourceKey]]


@dataclass(frozen=True)
class Change:
    key: ResourceKey
    before: Document | None
    after: Document | None

    @property
    def action(self) -> Action:
        return "create" if self.before is None else "delete" if self.after is None else "update"


@dataclass
class PreparedApply:
    call: CallContext
    plan: Plan
    _writes: list[tuple[ResourceKey, TransactionFunction[object]]] = field(default_factory=list)
    _write_indexes: dict[ResourceKey, set[int]] = field(default_factory=dict)
    """For each prepared resource, the indexes in `_writes` of its own writes and of those that it depends on."""
    _failed: set[ResourceKey] = field(default_factory=set)

    async def prepare_calls(
        self,
        key: ResourceKey,
        references: Iterable[ResourceKey],
        build_calls: Callable[[ServerState], Iterable[OperationCall]],
    ) -> None:
        """Prepare the calls, or add their problems to the plan. They are skipped if one of `references` failed."""
        references = [key, *references]
        if not self._failed.isdisjoint(references):
            self._failed.add(key)
            return
        indexes = {index for reference in references for index in self._write_indexes.get(reference, ())}

        def create_preview_call() -> CallContext:
            pending_writes = [self._writes[index][1] for index in sorted(indexes)]
            return replace(self.call, services=create_preview_services(self.call.services, pending_writes))

        try:
            database = create_preview_call().services.database
            for operation, arguments in await database.read(lambda tx: list(build_calls(ServerState(tx, self.call)))):
                with request_bytes.set(len(orjson.dumps(arguments))):  # What the storage quota is charged.
                    write = await prepare_write(operation, create_preview_call(), arguments)
                indexes.add(len(self._writes))
                self._writes.append((key, self._attribute_errors(key, write)))
            self._write_indexes[key] = indexes
        except SwarmError as error:
            self._failed.add(key)
            self.plan.problems += self._list_problems(key, error)

    def _list_problems(self, key: ResourceKey, error: SwarmError) -> list[Problem]:
        if error.status >= 500:
            raise error
        if isinstance(error, InvalidResourcesError):  # From a pending write, which a preview has repeated.
            problems = [Problem(**problem) for problem in error.details["problems"]]
            return [problem for problem in problems if problem not in self.plan.problems]
        return list(list_problems(error, self.plan.get_source(key)))

    def _attribute_errors(self, key: ResourceKey, write: TransactionFunction[object]) -> TransactionFunction[object]:
        def run_write(tx: Transaction) -> None:
            try:
                write(tx)
            except SwarmError as error:
                raise_problems(InvalidResourcesError, list_problems(error, self.plan.get_source(key)))

        return run_write

    def write_changes(self, tx: Transaction) -> list[Change]:
        """Run the prepared writes and store the records. The caller commits `tx`, or rolls it back."""
        plan, after = self.plan, self.plan.before
        tx.acquire_lock("apply")
        if self._writes:
            self._require_unchanged(self._read_snapshot(tx))
            for _, write in self._writes:
                write(tx)
            after = self._read_snapshot(tx)
        for key in plan.documents.keys() - plan.skipped:
            self._save_record(tx, key, after if key in plan.saved else plan.before)
        for key in plan.deleted | plan.detached:
            repository.delete_record(tx, key)
        return [
            Change(key, old, new)
            for key in dict.fromkeys(key for key, _ in self._writes)
            if _encode_document(old := _find_document(plan.before, key))
            != _encode_document(new := _find_document(after, key))
        ]

    def _read_snapshot(self, tx: Transaction) -> Snapshot:
        return read_snapshot(ServerState(tx, self.call), self.plan.names_by_kind)

    def _require_unchanged(self, current: Snapshot) -> None:
        for key in self.plan.saved | self.plan.deleted:
            if _encode_document(_find_document(current, key)) != _encode_document(
                _find_document(self.plan.before, key)
            ):
                message = f"Nothing was applied: `{key.kind}/{key.name}` was changed during the apply. Retry."
                raise ApplyConflictError(message)

    def _save_record(self, tx: Transaction, key: ResourceKey, after: Snapshot) -> None:
        request, previous = self.plan.request, self.plan.records.get(key)
        if key not in after:
            error = ConflictError(f"The server would store `{key.name}` under another name.", code="invalid_name")
            raise_problems(InvalidResourcesError, list_problems(error, self.plan.get_source(key)))
        is_created = key not in self.plan.before or self.plan.is_created_by_manager(key)
        document_digest, state_digest = map(request.compute_digest, (self.plan.documents[key], after[key].document))
        if (
            record := AppliedRecord(request.manager, is_created, document_digest, state_digest, after[key].id)
        ) != previous:
            repository.save_record(tx, self.call.services.cipher, key, record)


def _find_document(snapshot: Snapshot, key: ResourceKey) -> Document | None:
    return snapshot[key].document if key in snapshot else None


def _encode_document(document: Document | None) -> bytes | None:
    return None if document is None else encode_with_secrets(document)


async def prepare_apply(call: CallContext, request: ApplyRequest) -> PreparedApply:
    """Validate every change, and store nothing. Raises InvalidResourcesError or ApplyConflictError."""
    plan = await call.services.database.read(lambda tx: create_plan(ServerState(tx, call), request))
    raise_problems(ApplyConflictError, plan.conflicts)
    prepared = PreparedApply(call, plan)
    references = _index_references(plan.documents)
    for key in _sort_by_references(plan, references):
        if key.kind == "scripts" and key not in plan.skipped and not plan.saved.isdisjoint(references[key]):
            plan.saved.add(key)  # It is type-checked again. An unchanged source adds no version.
        if key in plan.saved:
            await _prepare_save(prepared, key, references[key])
    for key in sorted(plan.saved):
        await _prepare_links(prepared, key)
    deleted_documents = {key: plan.before[key].document for key in sorted(plan.deleted)}
    for key in reversed(_sort_by_references(plan, _index_references(deleted_documents))):
        await _prepare_deletion(prepared, key)
    raise_problems(InvalidResourcesError, plan.problems)
    return prepared


async def _prepare_save(prepared: PreparedApply, key: ResourceKey, references: list[ResourceKey]) -> None:
    kind, stored = KINDS[key.kind], prepared.plan.before.get(key)
    document = reveal_secrets(kind.defaults | prepared.plan.documents[key])
    await prepared.prepare_calls(
        key, references, lambda state: kind.build_save_calls(state, key.name, document, stored)
    )


async def _prepare_links(prepared: PreparedApply, key: ResourceKey) -> None:
    kind, document = KINDS[key.kind], prepared.plan.documents[key]
    if references := kind.list_late_references(document):
        revealed = reveal_secrets(document)
        await prepared.prepare_calls(key, references, lambda state: kind.build_link_calls(state, key.name, revealed))


async def _prepare_deletion(prepared: PreparedApply, key: ResourceKey) -> None:
    kind, stored = KINDS[key.kind], prepared.plan.before[key]
    await prepared.prepare_calls(key, (), lambda state: kind.build_delete_calls(state, key.name, stored))


def _index_references(documents: Mapping[ResourceKey, Document]) -> _References:
    """Return the references among `documents`. A reference to an extension's asset is one to the extension."""
    names = defaultdict[str, list[str]](list)
    for key in documents:
        names[key.kind].append(key.name)

    def list_targets(reference: ResourceKey) -> list[ResourceKey]:
        if reference in documents:
            return [reference]
        return [
            ResourceKey("extensions", name) for name in names["extensions"] if reference.name.startswith(f"{name}-")
        ]

    return {
        key: [
            target
            for reference in KINDS[key.kind].list_references(document, names)
            for target in list_targets(reference)
            if target != key
        ]
        for key, document in documents.items()
    }


def _sort_by_references(plan: Plan, references: _References) -> list[ResourceKey]:
    try:
        return list(TopologicalSorter(references).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"These resources refer to each other: {' -> '.join(f'{key.kind}/{key.name}' for key in cycle)}."
        source = plan.get_source(cycle[0])
        problem = Problem(file=source.path, line=1, code="reference_cycle", message=message)
        raise_problems(InvalidResourcesError, [*plan.problems, problem])
        raise
