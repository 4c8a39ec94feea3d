"""Sending an event to `wait` nodes."""

from typing import Any

import orjson

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, TooLargeError
from swarmlet.core.models import Arguments, Id, Result
from swarmlet.core.operations import Access, operation
from swarmlet.durable import service as durable_service
from swarmlet.durable.workflows import event_waits, repository
from swarmlet.durable.workflows.service import MAX_DATA_BYTES
from swarmlet.storage.database import Transaction


class EventArguments(Arguments):
    name: Id
    """The `eventName` of the `wait` nodes."""
    payload: dict[str, Any] = {}


class RunEventArguments(EventArguments):
    run_id: Id


class EventResult(Result):
    ok: bool
    name: str
    run_id: str | None = None
    delivered_count: int
    """The number of `wait` nodes that received the event."""


def _require_payload_size(args: EventArguments) -> None:
    if len(orjson.dumps(args.payload)) > MAX_DATA_BYTES:
        raise TooLargeError("`payload` exceeds the limit of 1 MiB.")


@operation(
    "POST /api/workflow-runs/{runId}/events",
    name="send_workflow_run_event",
    topic="workflows",
    access=Access.WRITE,
    quota=None,
)
def send_workflow_run_event(call: CallContext, args: RunEventArguments, tx: Transaction) -> EventResult:
    """Send an event to a run's `wait` nodes. If none waits for it yet, the next one receives it."""
    _require_payload_size(args)
    durable_service.lock_run(tx, args.run_id)
    run = repository.get_authorized_run(tx, call.caller, args.run_id)
    if run["status"] not in ("running", "waiting"):
        raise ConflictError(f"Run `{args.run_id}` has already ended as {run['status']}.", code="wrong_state")
    delivered_count = event_waits.send_run_event(tx, call.services, args.run_id, args.name, args.payload)
    return EventResult(ok=True, name=args.name, run_id=args.run_id, delivered_count=delivered_count)


@operation("POST /api/workflow-events", name="send_workflow_event", topic="workflows", access=Access.WRITE, quota=None)
def send_workflow_event(call: CallContext, args: EventArguments, tx: Transaction) -> EventResult:
    """Send an event to the current `wait` nodes with the scope `global`. A worker's reaches only its own runs."""
    _require_payload_size(args)
    name, now_ms = event_waits.normalize_event_name(call.services, args.name), clock.now_ms()
    delivered_count = sum(
        event_waits.deliver_event(tx, call.services, wait, args.payload, now_ms)
        for wait in event_waits.list_matching_waits(tx, name, args.payload)
        if wait["is_global"] and call.caller.can_manage(wait["owner"])
    )
    return EventResult(ok=True, name=args.name, delivered_count=delivered_count)
