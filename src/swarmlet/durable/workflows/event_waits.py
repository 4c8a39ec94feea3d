"""Delivers events to `wait` nodes. Each change to a run's waits or buffered events holds the lock on the run's row."""

from typing import Any

from sqlalchemy import bindparam, delete, func, insert, select

from swarmlet.core import clock
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.durable import service as durable_service
from swarmlet.durable.waits import mark_step_due
from swarmlet.durable.workflows.event_matching import SUBSCRIPTIONS_CHANGED, matches_filter, require_event_access
from swarmlet.durable.workflows.repository import find_waiting_step
from swarmlet.durable.workflows.tables import workflow_events, workflow_waits
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

MAX_BUFFERED_EVENTS = 100

_wait, _event = workflow_waits.c, workflow_events.c
_is_wait_of_run, _is_event_of_run = _wait.run_id == bindparam("run"), _event.run_id == bindparam("run")
_INSERT_WAIT, _INSERT_EVENT = insert(workflow_waits), insert(workflow_events)
_DELETE_RUN_WAITS = delete(workflow_waits).where(_is_wait_of_run)
_DELETE_WAIT = _DELETE_RUN_WAITS.where(_wait.label == bindparam("step"))
_SELECT_WAITS = select(workflow_waits).where(_wait.event_name == bindparam("name")).order_by(_wait.run_id, _wait.label)
_SELECT_RUN_WAITS = _SELECT_WAITS.where(_is_wait_of_run)
_SELECT_EVENT_NAMES = select(_wait.event_name).distinct()
_SELECT_EVENTS = (
    select(_event.seq, _event.payload).where(_is_event_of_run, _event.name == bindparam("event")).order_by(_event.seq)
)
_COUNT_EVENTS = select(func.count().label("total")).select_from(workflow_events).where(_is_event_of_run)
_DELETE_EVENT = delete(workflow_events).where(_event.seq == bindparam("number"))


def normalize_event_name(services: Services, name: str) -> str:
    """Return the full name of a catalog event, and any other name unchanged."""
    event = services.registry.find_post_event(name)
    return event.name if event else name


def open_wait(tx: Transaction, services: Services, owner: Caller, wait: Row) -> Row | None:
    """Consume and return the run's oldest buffered event that matches `wait`. If there is none, insert `wait`."""
    run_id, name = wait["run_id"], normalize_event_name(services, wait["event_name"])
    durable_service.lock_run(tx, run_id)
    if catalog_event := services.registry.find_post_event(name):
        require_event_access(owner, catalog_event)
        tx.notify(SUBSCRIPTIONS_CHANGED)
    for event in tx.all(_SELECT_EVENTS, run=run_id, event=name):
        if matches_filter(event["payload"], wait["filter"]):
            tx.run(_DELETE_EVENT, number=event["seq"])
            return event
    close_wait(tx, run_id, wait["label"])
    redacted_filter = services.redactor.redact_value(wait["filter"])
    tx.run(_INSERT_WAIT, **wait | {"event_name": name, "owner": owner.id, "filter": redacted_filter})
    return None


def close_wait(tx: Transaction, run_id: str, label: str) -> None:
    tx.run(_DELETE_WAIT, run=run_id, step=label)


def close_run_waits(tx: Transaction, run_id: str) -> None:
    tx.run(_DELETE_RUN_WAITS, run=run_id)


def list_awaited_event_names(tx: Transaction) -> list[str]:
    return [row["event_name"] for row in tx.all(_SELECT_EVENT_NAMES)]


def list_matching_waits(tx: Transaction, name: str, payload: Any, run_id: str | None = None) -> list[Row]:
    """Return the waits for `name` whose filter accepts `payload`, in the run `run_id` or in all runs."""
    waits = tx.all(_SELECT_RUN_WAITS, name=name, run=run_id) if run_id else tx.all(_SELECT_WAITS, name=name)
    return [wait for wait in waits if matches_filter(payload, wait["filter"])]


def deliver_event(tx: Transaction, services: Services, wait: Row, payload: Any, at_ms: int) -> bool:
    """Make the step of `wait` due with `payload`. Return False if it had ended or was due before `at_ms`."""
    run = durable_service.lock_run(tx, wait["run_id"])
    step = run and find_waiting_step(tx, wait["run_id"], wait["label"])
    if not (run and step) or (step["due_at"] is not None and step["due_at"] <= at_ms):
        return False
    if "payload" in (state := services.cipher.decrypt(step["state"])):
        return False
    close_wait(tx, wait["run_id"], wait["label"])
    mark_step_due(tx, run, step, state=services.cipher.encrypt(state | {"firedAtMs": at_ms, "payload": payload}))
    return True


def send_run_event(tx: Transaction, services: Services, run_id: str, name: str, payload: Any) -> int:
    """Return the number of waits that received the event. If there is none, buffer it for the run's next wait."""
    name, now_ms = normalize_event_name(services, name), clock.now_ms()
    waits = list_matching_waits(tx, name, payload, run_id)
    if delivered_count := sum(deliver_event(tx, services, wait, payload, now_ms) for wait in waits):
        return delivered_count
    if tx.scalar(_COUNT_EVENTS, run=run_id) >= MAX_BUFFERED_EVENTS:
        raise ConflictError(
            f"Run {run_id} already has {MAX_BUFFERED_EVENTS} events that no `wait` has received.",
            code="too_many_events",
        )
    tx.run(_INSERT_EVENT, run_id=run_id, name=name, payload=payload)
    return 0
