"""Executes one attempt of a run, until the run ends or is suspended."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import orjson
from sqlalchemy import bindparam, exists, select

from swarmlet.core import clock
from swarmlet.core.backoff import compute_backoff_delay
from swarmlet.core.context import use_causes
from swarmlet.core.errors import DatabaseCallError, SwarmError
from swarmlet.core.features import Registry
from swarmlet.core.hooks import GuardFailedError
from swarmlet.core.identity import OPERATOR_ID, Caller, Role
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.operations import ENVELOPE, Shape
from swarmlet.core.redaction import Redactor
from swarmlet.core.services import Services
from swarmlet.durable import service
from swarmlet.durable.models import AttemptKey
from swarmlet.durable.service import SupersededError
from swarmlet.durable.tables import durable_runs
from swarmlet.durable.waits import SELECT_NEXT_DUE_TIME, SuspendableJournal
from swarmlet.sandbox.models import ExecutionResult, Language, ModuleGraph, SandboxJob
from swarmlet.scripts.history import build_error_columns
from swarmlet.scripts.journal.durable_recorder import DurableRecorder
from swarmlet.scripts.journal.journal import Journal, JournalLimitError, JournalScope
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.storage.large_payloads import has_large_writes
from swarmlet.storage.statements import Row
from swarmlet.swarm.agents.repository import find_agent

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_FAILURES = 8
_POLL_INTERVAL_SECONDS = 2

_HAS_JOURNAL = exists().where(journal_entries.c.run_id == durable_runs.c.id).label("has_journal")
_SELECT_RUN = select(durable_runs, script_runs.c.agent_id, script_runs.c.started_at, _HAS_JOURNAL).where(
    durable_runs.c.id == bindparam("run"), script_runs.c.id == durable_runs.c.id
)

STEP_PREFIX = "ctx.step."
COMPUTE_TIMEOUT_SECONDS = 30
"""Applies to each period of computation between two waits."""


@dataclass(frozen=True, slots=True)
class Attempt:
    services: Services
    run_id: str
    owner: Caller
    source: str
    args: Any
    journal: SuspendableJournal
    language: Language
    input_version: int
    script_id: str | None
    invoker: dict[str, str] | None
    modules: ModuleGraph | None


type DriverFunction = Callable[[Attempt], Awaitable[ExecutionResult]]


@dataclass(frozen=True)
class Driver:
    name: str
    """Stored in `durable_runs.driver`, so it must not change."""
    execute: DriverFunction
    """Makes its calls through a replay of the journal, and returns when the replay has no next event."""


def run_driver(name: str) -> Callable[[DriverFunction], Driver]:
    return lambda execute: Driver(name, execute)


class AttemptExecutor:
    def __init__(self, services: Services) -> None:
        self._services, self._database = services, services.database
        self._drivers = {driver.name: driver.execute for driver in services.registry.list_contributions(Driver)}

    async def execute_attempt(self, key: AttemptKey) -> None:
        """If a failure cannot be recorded, the run stays active and `recover_runs` enqueues it again."""
        run_id = key.run_id
        loaded = await self._database.lookup(lambda tx: self._load_run(tx, key))
        if loaded is None:
            return
        run, owner, scope = loaded
        rows = await self._database.read(scope.read_entries) if run["has_journal"] else []
        run_input = self._services.cipher.decrypt(run["input"])
        scope.stops_at_unmatched = run_input.get("on_unmatched") == "stop"
        journal = SuspendableJournal(self._services, scope, rows)
        position = journal.position
        owner = replace(owner, causes=tuple(run_input["causes"]))
        attempt = Attempt(
            self._services,
            run_id,
            owner,
            run_input["source"],
            run_input["args"],
            journal,
            run_input["language"],
            run_input.get("version", 1),
            run_input.get("script_id"),
            run_input.get("invoker"),
            run_input.get("modules"),
        )
        try:
            await self._run_driver(run["driver"], attempt, journal, key)
        except SupersededError:
            pass
        except (DatabaseUnavailableError, DatabaseCallError) as outage:
            logger.warning("Run %s is retried because the database is unavailable: %s", run_id, outage)
            await self._database.write(partial(_retry_after_outage, key=key))
        except Exception as error:
            logger.warning("An attempt of run %s failed: %r", run_id, error, exc_info=not isinstance(error, SwarmError))
            failure_count = 1 if journal.position > position else run["mishaps"] + 1
            await self._database.write(
                partial(self._retry_or_fail_run, key=key, failure_count=failure_count, error=error, causes=owner.causes)
            )

    def _load_run(self, tx: Transaction, key: AttemptKey) -> tuple[Row, Caller, JournalScope] | None:
        run = tx.first(_SELECT_RUN, run=key.run_id)
        if run is None or not service.is_current_attempt(run, key.number):
            return None
        # Read the current role, so that the runs of a demoted lead lose its permissions.
        agent = find_agent(tx, run["agent_id"])
        is_lead = agent.is_lead if agent else run["agent_id"] == OPERATOR_ID
        guard = partial(service.require_current_attempt, key=key)
        started_at = clock.to_epoch_ms(run["started_at"])
        scope = JournalScope(run["id"], run["seed"], started_at, guard, optional_through=run["resumed_at_position"])
        return run, Caller(run["agent_id"], Role.LEAD if is_lead else Role.WORKER), scope

    async def _run_driver(self, driver: str, attempt: Attempt, journal: SuspendableJournal, key: AttemptKey) -> None:
        redactor = self._services.redactor
        initial_redactor = Redactor(redactor.matcher)
        try:
            with self._database.listen(service.get_wake_channel(attempt.run_id)) as journal.changed:
                watch_attempt = partial(self._halt_when_superseded, journal, key)
                async with self._services.supervisor.supervise_service("attempt watcher", watch_attempt):
                    outcome = await self._drivers[driver](attempt)
        finally:
            self._services.retained_processes.discard(attempt.run_id)
            await journal.close()
        if (halted := journal.halt_error) and (isinstance(halted, SupersededError) or not _is_expected_error(halted)):
            raise halted
        await redactor.refresh()
        # The output may contain a secret that was rotated during the attempt, so both redactors are applied.
        has_large_writes.set(isinstance(outcome.result, orjson.Fragment))
        unredacted_columns = _build_history_columns(outcome, journal)
        columns = await run_request_work(
            lambda: redactor.redact_value(initial_redactor.redact_value(unredacted_columns))
        )
        await self._database.write(lambda tx: _record_outcome(tx, key, journal, columns, attempt.owner.causes))

    async def _halt_when_superseded(self, journal: Journal, key: AttemptKey) -> None:
        with self._database.listen(service.get_end_channel(key.run_id)) as ended:
            while not journal.halt_error:
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _POLL_INTERVAL_SECONDS)
                ended.clear()
                try:
                    run = await self._database.lookup(lambda tx: tx.first(service.SELECT_PHASE, run=key.run_id))
                except Exception as error:
                    journal.halt_run(error)
                else:
                    if not service.is_current_attempt(run, key.number):
                        journal.halt_run(SupersededError())

    def _retry_or_fail_run(
        self, tx: Transaction, *, key: AttemptKey, failure_count: int, error: Exception, causes: Sequence[str]
    ) -> None:
        if not (run := service.lock_run(tx, key.run_id)) or not service.is_current_attempt(run, key.number):
            return
        if failure_count < MAX_CONSECUTIVE_FAILURES:
            base_delay_ms = 500 if isinstance(error, GuardFailedError) else 50
            delay_ms = round(compute_backoff_delay(failure_count, base_delay_ms))
            service.activate_run(tx, run, at_ms=clock.now_ms() + delay_ms, mishaps=failure_count)
            return
        redact_text = self._services.redactor.redact_text
        cause = redact_text(error.message) if isinstance(error, SwarmError) else "See the server log."
        message = f"Run {key.run_id} failed after {failure_count} consecutive attempts were interrupted. {cause}"
        with use_causes(causes):
            service.end_run(tx, self._services, key.run_id, "failed", error=message)


def _retry_after_outage(tx: Transaction, key: AttemptKey) -> None:
    """Enqueue another attempt. A database outage does not count toward `MAX_CONSECUTIVE_FAILURES`."""
    if (run := service.lock_run(tx, key.run_id)) and service.is_current_attempt(run, key.number):
        service.activate_run(tx, run, at_ms=clock.now_ms() + _POLL_INTERVAL_SECONDS * 1000)


def _is_expected_error(error: Exception) -> bool:
    return isinstance(error, SwarmError) and not error.is_server_fault


def _build_history_columns(outcome: ExecutionResult, journal: SuspendableJournal) -> Row:
    """Return the `script_runs` columns for `outcome`. A replay prints all logs again, so they are replaced."""
    logs: Row = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    if journal.halt_error:
        status = "aborted_limit" if isinstance(journal.halt_error, JournalLimitError) else "failed"
        cause = journal.halt_error if isinstance(journal.halt_error, SwarmError) else None
        return logs | {"status": status, "error": str(journal.halt_error)} | build_error_columns(cause)
    if journal.is_suspended:
        return logs
    if outcome.failure:
        return logs | {"status": "failed", "error": outcome.failure.report}
    return logs | {"status": "completed", "output": outcome.result}


def _record_outcome(
    tx: Transaction, key: AttemptKey, journal: SuspendableJournal, columns: Row, causes: Sequence[str]
) -> None:
    run_id = key.run_id
    service.require_current_attempt(tx, key)
    if "status" in columns:
        with use_causes(causes):
            service.end_run(tx, journal.services, run_id, **columns)
        return
    tx.run(service.UPDATE_SCRIPT_RUN, run=run_id, **columns)
    times = tx.scalar(SELECT_NEXT_DUE_TIME, run=run_id), journal.timer_due
    service.suspend_run(tx, key, min((time for time in times if time is not None), default=None))


@run_driver("script")
async def execute_script_attempt(attempt: Attempt) -> ExecutionResult:
    args = None if attempt.args is None else orjson.dumps(attempt.args)
    durable = build_durable_options(attempt.services.registry, attempt.run_id, attempt.owner.id)
    durable["usesLegacySemantics"] = attempt.input_version == 1
    job = SandboxJob(attempt.owner.id, attempt.source, args, COMPUTE_TIMEOUT_SECONDS, attempt.language, durable=durable)
    job.script_id, job.invoker, job.modules = attempt.script_id, attempt.invoker, attempt.modules
    return await attempt.services.script_runner.execute_job(
        attempt.owner, attempt.run_id, job, DurableRecorder(attempt.journal)
    )


def build_durable_options(registry: Registry, run_id: str, agent_id: str) -> dict[str, Any]:
    return {"run": {"id": run_id, "agentId": agent_id}, **_build_guest_context(registry)}


@cache
def _build_guest_context(registry: Registry) -> dict[str, Any]:
    steps = [name.removeprefix(STEP_PREFIX) for name in registry.runtime_calls if name.startswith(STEP_PREFIX)]
    wraps = {
        method: "" if operation.mcp_result_key in (None, ENVELOPE) else operation.mcp_result_key
        for method, operation in registry.methods.items()
        if operation.sdk[method] is not Shape.BARE
    }
    return {"steps": steps, "wraps": orjson.Fragment(orjson.dumps(wraps))}
