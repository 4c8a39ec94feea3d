"""Computes the result of a waiting step that is due."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import orjson
from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.errors import SwarmError
from swarmlet.core.features import Registry
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.models import UPSERT_ENTRY, Entry, StepArguments, build_step_failure
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.storage.database import Transaction

_entry = journal_entries.c
_IN_RUN = _entry.run_id == bindparam("run")
SELECT_DUE_ENTRIES = (
    select(journal_entries)
    .where(_IN_RUN, _entry.due_at.is_not(None), _entry.due_at <= bindparam("by"))
    .order_by(_entry.due_at)
)
_SELECT_LAST_RESULT = (
    select(_entry.position, _entry.completed_at)
    .where(_IN_RUN, _entry.scope == ROOT_SCOPE, _entry.position.is_not(None))
    .order_by(_entry.position.desc())
    .limit(1)
)

type ResolverFunction = Callable[[Transaction, Any, str | None], Any]


@dataclass(frozen=True)
class StepResolver:
    step_type: str
    resolve: ResolverFunction
    """Returns the step's value from its stored state and task id. Raises `SwarmError` to fail the step."""


def step_resolver(step: type[StepArguments]) -> Callable[[ResolverFunction], StepResolver]:
    return lambda resolve: StepResolver(step.step_type, resolve)


@cache
def _index_resolvers(registry: Registry) -> dict[str, ResolverFunction]:
    return {resolver.step_type: resolver.resolve for resolver in registry.list_contributions(StepResolver)}


def resolve_step(tx: Transaction, services: Services, entry: Entry) -> CallReply:
    try:
        value = _index_resolvers(services.registry)[entry.type](tx, entry.state, entry.task_id)
    except SwarmError as error:
        return build_step_failure(entry.label, services.redactor.redact_text(error.message))
    return CallReply(services.redactor.redact_json(orjson.dumps(value)))


def complete_due_steps(tx: Transaction, services: Services, run_id: str) -> None:
    """Record the due steps of an ending run that succeed, so that a resume repeats no task, question or wait."""
    if not (rows := tx.all(SELECT_DUE_ENTRIES, run=run_id, by=clock.now_ms())):
        return
    last = tx.first(_SELECT_LAST_RESULT, run=run_id)
    position, last_result_ms = (last["position"], clock.to_epoch_ms(last["completed_at"])) if last else (0, 0)
    for row in rows:
        entry = Entry.from_row(row, services.cipher)
        if not (reply := resolve_step(tx, services, entry)).error_message:
            position += 1
            entry.status, entry.position = "completed", position
            entry.completed_at = max(row["due_at"], last_result_ms)  # A replay orders it among timers by this time.
            tx.run(UPSERT_ENTRY, run_id=run_id, scope=ROOT_SCOPE, **entry.build_row(None, reply))
