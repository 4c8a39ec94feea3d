"""The server side of `swarmlet.testing.DurableRun`. Only `testing_main.py` imports it."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, func, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.outbox import outbox_table
from swarmlet.core.services import Services
from swarmlet.durable import service, steps
from swarmlet.durable.llm.providers import CompletionRequest, ModelError, Provider
from swarmlet.durable.tables import durable_runs
from swarmlet.durable.waits import RetainedProcesses
from swarmlet.durable.workflows.models import DRIVER_NAME, NodeExecution
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals import repository as approvals_repository
from swarmlet.swarm.approvals.service import expire_due_request
from swarmlet.swarm.tasks.models import FINAL_STATUSES
from swarmlet.swarm.tasks.repository import get_latest_task

_IDLE_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.002
_TIMER_KINDS = (service.wake_suspended_run.kind, expire_due_request.kind, "task.timeout")
"""The clock stops at these rows. A schedule is excluded, because it would always have a next time."""

_entry, _row = journal_entries.c, outbox_table.c
_SELECT_DUE_ROW = select(_row.seq).where(_row.due_at <= bindparam("now"), _row.held_by.is_distinct_from("")).limit(1)
_SELECT_NEXT_TIMER = select(func.min(_row.due_at)).where(_row.kind.in_(_TIMER_KINDS))
_SELECT_OPEN_RUNS = select(durable_runs.c.id, durable_runs.c.phase).where(durable_runs.c.phase != "ended")
_SELECT_OPEN_STEPS = (
    select(*_entry["run_id", "label", "task_id", "state", "started_at", "status"], durable_runs.c.driver)
    .where(_entry.status.in_(("running", "waiting")), _entry.label.is_not(None), durable_runs.c.id == _entry.run_id)
    .where(script_runs.c.id == _entry.run_id, durable_runs.c.phase != "ended")
    .order_by(script_runs.c.seq, _entry.number)
)


@dataclass
class _ModelRequest:
    request: CompletionRequest
    reply: asyncio.Future[str] = field(default_factory=asyncio.Future)


class _NoRetainedProcesses(RetainedProcesses):
    """Every wait suspends its run, which `wait_until_idle` can observe."""

    def try_retain(self, run_id: str) -> bool:
        return False


class StepController:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._model_requests: dict[str, _ModelRequest] = {}

    async def intercept_steps(self) -> None:
        """Cancel the open runs of earlier tests. From now on, model requests wait for `complete_model_request`."""

        def cancel_open_runs(tx: Transaction) -> None:
            for row in tx.all(_SELECT_OPEN_RUNS):
                if (run := service.lock_run(tx, row["id"])) and run["phase"] != "ended":
                    error = "Cancelled because the test started another run."
                    service.end_run(tx, self._services, run["id"], "cancelled", error=error)

        await self._services.database.write(cancel_open_runs)
        self._services.retained_processes = _NoRetainedProcesses(self._services)
        vars(steps).update(
            resolve_provider=lambda *_: Provider("openai", "", ""), request_metered_completion=self._wait_for_reply
        )

    async def _wait_for_reply(self, call: CallContext, provider: Provider, request: CompletionRequest) -> str:
        request_id = f"{call.caller.run_id}:{steps.require_recorder(call).entry.label}"
        pending = self._model_requests[request_id] = _ModelRequest(request)
        try:
            return await pending.reply
        finally:
            self._model_requests.pop(request_id, None)

    async def complete_model_request(self, request_id: str, text: str, error: str | None) -> None:
        if pending := self._model_requests.pop(request_id, None):
            if error:
                pending.reply.set_exception(ModelError(error))
            else:
                pending.reply.set_result(text)

    async def wake_outbox(self) -> None:
        def wake_consumers(tx: Transaction) -> None:
            for handler in self._services.registry.outbox_handlers:
                handler.wake_consumers(tx)

        await self._services.database.write(wake_consumers)

    async def wait_until_idle(self) -> dict[str, Any]:
        """Wait until a model request is pending, or until no run is active and no outbox row is due."""
        try:
            async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
                while not (state := await self._services.database.write(self._read_idle_state)):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"A run was still executing after {_IDLE_TIMEOUT_SECONDS} s of real time.") from None
        return state

    def _read_idle_state(self, tx: Transaction) -> dict[str, Any] | None:
        now_ms = clock.now_ms()
        is_idle = not tx.first(_SELECT_DUE_ROW, now=now_ms) and all(
            run["phase"] == "parked" for run in tx.all(_SELECT_OPEN_RUNS)
        )
        if not (is_idle or self._model_requests):
            return None
        open_steps = [step for entry in tx.all(_SELECT_OPEN_STEPS) if (step := self._describe_step(tx, entry))]
        open_steps = [step for step in open_steps if is_idle or step["kind"] == "model"]
        if not (is_idle or open_steps):
            return None
        return {"now_ms": now_ms, "next_due_ms": tx.scalar(_SELECT_NEXT_TIMER), "steps": open_steps}

    def _describe_step(self, tx: Transaction, entry: Row) -> dict[str, Any] | None:
        """Return None unless the step waits for a task, a model or an answer."""
        is_node, request_id = entry["driver"] == DRIVER_NAME, f"{entry['run_id']}:{entry['label']}"
        label = NodeExecution.from_label(entry["label"]).public_node_id if is_node else entry["label"]
        step = {"label": label, "is_node": is_node, "started_ms": clock.to_epoch_ms(entry["started_at"])}
        if pending := self._model_requests.get(request_id):
            prompt, has_schema = pending.request.prompt, pending.request.schema is not None
            return step | {"kind": "model", "id": request_id, "text": prompt, "has_schema": has_schema}
        if entry["task_id"] and (task := get_latest_task(tx, entry["task_id"])).status not in FINAL_STATUSES:
            has_schema = task.output_schema is not None
            return step | {"kind": "task", "id": task.id, "text": task.task, "has_schema": has_schema}
        state = entry["state"] and self._services.cipher.decrypt(entry["state"])
        if isinstance(state, dict) and "requestId" in state:
            request = approvals_repository.get_request(tx, state["requestId"])
            questions = [{"id": question.id, "type": question.type} for question in request.questions]
            text = request.title if is_node else request.questions[0].label
            return step | {"kind": "approval", "id": request.id, "text": text, "questions": questions}
        return None
