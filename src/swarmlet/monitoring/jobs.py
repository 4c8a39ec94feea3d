"""Writes failed runs to the server log. The outbox defers the line until the failure is committed."""

import logging

from swarmlet.core.events import event_listener
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.durable.events import RUN_FAILED, RunFinishedEvent
from swarmlet.storage.database import Transaction

logger = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 500


@event_listener(RUN_FAILED)
def enqueue_run_failure(services: Services, tx: Transaction, run: RunFinishedEvent) -> None:
    error = (run.error or "").partition("\n")[0][:_MAX_ERROR_LENGTH]
    log_run_failure.enqueue(tx, {"runId": run.run_id, "agentId": run.agent_id, "runName": run.name, "error": error})


@outbox_handler("run.log-failure")
async def log_run_failure(services: Services, failure: dict[str, str]) -> None:
    fields = {name: value for name, value in failure.items() if value and name != "error"}
    logger.warning("Run %s failed: %r", failure["runId"], failure["error"], extra=fields)
