"""Passes catalog events to triggers and `wait` nodes, and links the end of a run to its parent and children."""

import logging
from typing import Any

from swarmlet.core import clock
from swarmlet.core.context import use_causes
from swarmlet.core.errors import InvalidError, TooLargeError
from swarmlet.core.events import MAX_CAUSES, EmittedEvent, event_listener, event_subscriber
from swarmlet.core.identity import TRIGGER_CAUSE_PREFIX
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.durable import service as durable_service
from swarmlet.durable.events import RUN_FINISHED, RunFinishedEvent
from swarmlet.durable.waits import mark_step_due
from swarmlet.durable.workflows import event_waits, repository, service
from swarmlet.durable.workflows.event_matching import SUBSCRIPTIONS_CHANGED, matches_trigger
from swarmlet.durable.workflows.templates import resolve_path
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row

logger = logging.getLogger(__name__)

_RUN_ID_PATHS = [("runId",), ("workflowRunId",), ("task", "workflowRunId")]
"""Where a catalog event names the run whose waits with the scope `run` receive it."""


def _list_subscribed_events(services: Services, tx: Transaction) -> list[str]:
    names = [trigger["eventName"] for _, trigger in repository.list_event_triggers(tx)]
    return [event_waits.normalize_event_name(services, name) for name in names] + (
        event_waits.list_awaited_event_names(tx)
    )


@event_subscriber(channel=SUBSCRIPTIONS_CHANGED, list_event_names=_list_subscribed_events)
def route_event(services: Services, tx: Transaction, event: EmittedEvent) -> None:
    """Filters see the redacted body, so that a match reveals nothing about a secret."""
    definition, body = event.definition, services.redactor.redact_value(event.body)

    def can_receive(owner_id: str) -> bool:
        return repository.get_owner(tx, owner_id).role >= definition.read_role

    triggered_workflows = {
        workflow["id"]: workflow
        for workflow, trigger in repository.list_event_triggers(tx)
        if services.registry.find_post_event(trigger["eventName"]) is definition
        and matches_trigger(body, trigger.get("match", {}))
        and can_receive(workflow["owner"])
    }
    for workflow in triggered_workflows.values():
        causes = [*event.causes, f"{TRIGGER_CAUSE_PREFIX}{workflow['name']} on {definition.name}"]
        if len(causes) > MAX_CAUSES:
            logger.warning(
                "A workflow was not started after %d causes in one chain: %s", MAX_CAUSES, " → ".join(causes)
            )
            continue
        trigger = {"type": "event", "eventName": definition.short_name, "eventId": event.id}
        payload = {"workflowId": workflow["id"], "trigger": trigger, "body": body, "causes": causes}
        start_triggered_run.enqueue(tx, payload, ordering_key=f"workflow-trigger:{workflow['id']}")
    run_ids = [resolve_path(body, path) for path in _RUN_ID_PATHS]
    for wait in event_waits.list_matching_waits(tx, definition.name, body):
        if (wait["is_global"] or wait["run_id"] in run_ids) and can_receive(wait["owner"]):
            payload = {"wait": {"run_id": wait["run_id"], "label": wait["label"]}, "body": body, "atMs": clock.now_ms()}
            deliver_catalog_event.enqueue(tx, payload, ordering_key=f"workflow-wait:{wait['run_id']}")


@outbox_handler("workflow.trigger")
async def start_triggered_run(services: Services, payload: Row) -> TransactionFunction[object] | None:
    workflow_id, trigger, body = payload["workflowId"], payload["trigger"], payload["body"]
    if not (workflow := await services.database.lookup(lambda tx: tx.first(repository.SELECT_BY_ID, id=workflow_id))):
        return None
    rejection = None
    try:
        await service.validate_trigger_data(services, workflow, body)
    except (InvalidError, TooLargeError) as error:
        rejection = error.message

    def start_run(tx: Transaction) -> None:
        if (current := tx.first(repository.LOCK_BY_ID, id=workflow_id)) and current["enabled"]:
            with use_causes(payload["causes"]):
                service.start_workflow_run(tx, services, workflow_id, trigger, body, skip_reason=rejection)

    return start_run


@outbox_handler("workflow.wait")
async def deliver_catalog_event(services: Services, payload: Row) -> TransactionFunction[object]:
    return lambda tx: event_waits.deliver_event(tx, services, payload["wait"], payload["body"], payload["atMs"])


@event_listener(RUN_FINISHED)
def finish_workflow_run(services: Services, tx: Transaction, run: RunFinishedEvent) -> None:
    if not (run.trigger and "workflowId" in run.trigger):
        return
    event_waits.close_run_waits(tx, run.run_id)
    for child_id in repository.list_running_children(tx, run.run_id):
        if (child := durable_service.lock_run(tx, child_id)) and child["phase"] != "ended":
            durable_service.end_run(tx, services, child_id, "cancelled", error=f"Its parent run {run.run_id} ended.")
    if parent_id := run.trigger.get("parentRunId"):
        # This transaction holds the child's lock, and a parent is always locked before its child.
        wake_parent_step.enqueue(tx, [parent_id, run.trigger["parentStep"], run.run_id])


@outbox_handler("workflow.child")
async def wake_parent_step(services: Services, payload: list[Any]) -> TransactionFunction[object]:
    parent_id, label, child_id = payload

    def wake_if_waiting(tx: Transaction) -> None:
        parent = durable_service.lock_run(tx, parent_id)
        step = parent and repository.find_waiting_step(tx, parent_id, label)
        # A retry of the parent may have reopened the child, or replaced it, since this row was inserted.
        is_awaited = step and services.cipher.decrypt(step["state"]).get("runId") == child_id
        if parent and step and is_awaited and child_id not in repository.list_running_children(tx, parent_id):
            mark_step_due(tx, parent, step)

    return wake_if_waiting
