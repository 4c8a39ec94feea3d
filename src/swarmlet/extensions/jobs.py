"""Counts a handler's consecutive failures, disables its extension at the limit, and notifies the lead."""

import logging

from swarmlet.core import audit
from swarmlet.core.context import use_causes
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.extensions import repository, service
from swarmlet.extensions.events import EXTENSION_FAILED, ORIGIN_PREFIX, ExtensionFailedEvent
from swarmlet.extensions.handlers import Handler
from swarmlet.extensions.models import HandlerOutcome, HookEvent
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.swarm.agents.repository import find_lead_id
from swarmlet.swarm.tasks.events import ExtensionRef
from swarmlet.swarm.tasks.models import NewTask
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row

logger = logging.getLogger(__name__)


async def update_failure_count(services: Services, handler: Handler, event: HookEvent, outcome: HandlerOutcome) -> bool:
    """Update the handler's consecutive failure count, and return whether that disabled the extension."""
    extension, failure_counts = handler.extension, handler.extension.failure_counts
    error = services.redactor.redact_text(outcome.message or "")
    if outcome.failed:
        failure_counts[handler.index] = failure_counts.get(handler.index, 0) + 1
    elif not failure_counts.pop(handler.index, 0):
        return False
    handler_failure_count = failure_counts.get(handler.index, 0)

    def store_failure_count(tx: Transaction) -> str | None:
        tx.acquire_lock(f"extension:{extension.name}")
        row, max_failure_count = repository.find_extension(tx, extension.id), max(failure_counts.values(), default=0)
        if row is None or row["revision"] != extension.revision:
            return None
        last_error = error if outcome.failed else row["last_error"] if max_failure_count else None
        repository.update_extension(tx, extension.id, consecutive_failures=max_failure_count, last_error=last_error)
        should_disable = max_failure_count >= services.settings.extension_max_failures and row["status"] == "enabled"
        if should_disable or handler_failure_count == 1:
            failure = ExtensionFailedEvent(
                extension=ExtensionRef(id=extension.id, name=extension.name),
                event=handler.registration.event,
                error=last_error or "",
                consecutive_failures=max_failure_count,
                disabled=should_disable,
            )
            with use_causes(event.causes):
                EXTENSION_FAILED.emit(tx, failure)
        if not should_disable:
            return None
        row = repository.update_extension(tx, extension.id, status="auto-disabled")
        audit.record_server_action(tx, "auto_disable_extension", {"id": extension.id, "name": extension.name})
        stopped = service.stop_extension_resources(tx, services, extension.name)
        effect = "Only its fail-closed handlers run" if repository.is_fail_closed(row) else "Its hooks do not run"
        notice = (
            f"The extension {extension.name} was disabled because its {handler.registration.event} handler failed "
            f"{max_failure_count} consecutive times. {effect} until the operator enables or disables it. "
            + (f"Stopped with it: {', '.join(stopped)}. " if stopped else "")
            + f"The last error: {last_error}"
        )
        notify_lead_of_failure.enqueue(tx, {"name": extension.name, "notice": notice.replace("\0", "")})
        return notice

    if notice := await services.database.write(store_failure_count):
        logger.error("%s", notice)
    return notice is not None


@outbox_handler("extension.auto-disabled")
async def notify_lead_of_failure(services: Services, payload: dict[str, str]) -> TransactionFunction[object] | None:
    if not (lead := await services.database.lookup(find_lead_id)):
        return None
    new_task = NewTask.model_validate({"task": payload["notice"], "agentId": lead, "taskType": "extension-disabled"})
    # This origin exempts the task from the extension's own handlers.
    prepared = await prepare_task_row(services, new_task, origin=ORIGIN_PREFIX + payload["name"])
    return lambda tx: insert_task(tx, prepared)
