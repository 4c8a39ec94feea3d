"""State transitions of a durable run. Each runs in the caller's transaction, under the lock on the run's row."""

from secrets import token_hex
from typing import Any
from uuid import uuid4

import orjson
from sqlalchemy import bindparam, insert, select, update

from swarmlet.core import clock
from swarmlet.core.context import commit_causes
from swarmlet.core.errors import ConflictError
from swarmlet.core.identity import OPERATOR_ID, Caller, Role
from swarmlet.core.outbox import outbox_handler
from swarmlet.core.services import Services
from swarmlet.durable.events import RunFinishedEvent, emit_run_events
from swarmlet.durable.models import AttemptKey, FinalStatus, NewRun
from swarmlet.durable.step_resolvers import complete_due_steps
from swarmlet.durable.tables import durable_runs
from swarmlet.sandbox.models import ModuleGraph
from swarmlet.scripts.history import limit_stored_size
from swarmlet.scripts.journal.repository import reopen_failed_entries
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.models import OnUnmatched
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction, TransactionFunction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.models import FINAL_STATUSES
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import transition_task
from swarmlet.swarm.tasks.tables import tasks

_run = durable_runs.c
SELECT_PHASE = select(_run.id, _run.phase, _run.attempt, _run.mishaps).where(_run.id == bindparam("run"))
_LOCK_RUN = SELECT_PHASE.with_for_update()
_UPDATE_DURABLE_RUN = update(durable_runs).where(_run.id == bindparam("run"))

_entry = journal_entries.c
_in_run = _entry.run_id == bindparam("run")
_INSERT_SCRIPT_RUN = insert(script_runs)
_INSERT_DURABLE_RUN = insert(durable_runs)
INPUT_VERSION = 2
"""The `input` of a run that started when Python scripts ran on Monty has no version."""
SELECT_INPUT = select(durable_runs.c.input, durable_runs.c.driver).where(durable_runs.c.id == bindparam("run"))
_SELECT_START = select(script_runs.c.started_at).where(script_runs.c.id == bindparam("run"))
_SELECT_OUTCOME = select(
    script_runs.c.id.label("run_id"),
    script_runs.c.script_name.label("name"),
    *script_runs.c["status", "agent_id", "error", "trigger"],
).where(script_runs.c.id == bindparam("run"))
_FINAL_COLUMNS = ("finished_at", "duration_ms", "error", "error_code", "error_details")
UPDATE_SCRIPT_RUN = update(script_runs).where(script_runs.c.id == bindparam("run"))
_UPDATE_OPEN_ENTRIES = update(journal_entries).where(_in_run, _entry.position.is_(None), _entry.status != "completed")
_UPDATE_TASK_ENTRY = update(journal_entries).where(_entry.task_id == bindparam("task"), _entry.status == "completed")
_SELECT_TASK_IDS = select(_entry.task_id).where(_in_run, _entry.task_id == tasks.c.id)


class SupersededError(ConflictError):
    """The attempt may no longer write, because its run was cancelled or has a newer attempt."""

    def __init__(self) -> None:
        super().__init__("This attempt is no longer current: its run has ended or has a newer attempt.")


def get_wake_channel(run_id: str) -> str:
    """Return the channel that is notified when a waiting step of the run may be due."""
    return f"run:{run_id}"


def lock_run(tx: Transaction, run_id: str) -> Row | None:
    return tx.first(_LOCK_RUN, run=run_id)


def is_current_attempt(run: Row | None, number: int) -> bool:
    return run is not None and run["attempt"] == number and run["phase"] == "active"


def require_current_attempt(tx: Transaction, key: AttemptKey) -> None:
    if not is_current_attempt(lock_run(tx, key.run_id), key.number):
        raise SupersededError()


def activate_run(tx: Transaction, run: Row, *, at_ms: int | None = None, **changes: object) -> None:
    """Enqueue a new attempt. Incrementing `attempt` fences out all earlier attempts."""
    number = run["attempt"] + 1
    tx.run(_UPDATE_DURABLE_RUN, run=run["id"], phase="active", attempt=number, **changes)
    enqueue_attempt.enqueue(tx, [run["id"], number], at_ms=at_ms)


def suspend_run(tx: Transaction, key: AttemptKey, wake_at_ms: int | None) -> None:
    run_id, number = key
    if wake_at_ms is not None and wake_at_ms <= clock.now_ms():
        activate_run(tx, {"id": run_id, "attempt": number}, mishaps=0)
        return
    tx.run(_UPDATE_DURABLE_RUN, run=run_id, phase="parked", mishaps=0)
    if wake_at_ms is not None:
        wake_suspended_run.enqueue(tx, [run_id, number], at_ms=wake_at_ms)


def wake_run(tx: Transaction, run: Row) -> None:
    if run["phase"] == "parked":
        activate_run(tx, run)
    tx.notify_after_commit(get_wake_channel(run["id"]))


@outbox_handler("run.enqueue", concurrency=2)
async def enqueue_attempt(services: Services, payload: list[Any]) -> None:
    await services.attempt_queue.enqueue(AttemptKey(*payload))


# DBOS polls delayed workflows only once a second, and a restored backup lacks them, so this uses the outbox.
@outbox_handler("run.alarm")
async def wake_suspended_run(services: Services, payload: list[Any]) -> TransactionFunction[object]:
    key = AttemptKey(*payload)

    def wake_if_current(tx: Transaction) -> None:
        if (run := lock_run(tx, key.run_id)) and run["attempt"] == key.number:
            wake_run(tx, run)

    return wake_if_current


def get_creator_id(definition: Row) -> str | None:
    """Return the id of the agent that created a schedule or workflow, or None if the operator did."""
    return None if definition["owner"] == OPERATOR_ID else str(definition["owner"])


def get_run_owner(definition: Row, system_agent_id: str) -> Caller:
    """Return the caller to store on a run of `definition`. Each attempt reads the agent's current role."""
    return Caller(get_creator_id(definition) or system_agent_id, Role.WORKER)


def record_instant_run(
    tx: Transaction, services: Services, owner: Caller, *, is_skipped: bool = False, **columns: Any
) -> str:
    """Insert a finished run that needed no attempt into `script_runs`, and return its id."""
    run_id, now = str(uuid4()), clock.now()
    default_columns = {"kind": "inline", "intent": "", "started_at": now, "finished_at": now, "duration_ms": 0}
    tx.run(
        _INSERT_SCRIPT_RUN, id=run_id, agent_id=owner.id, **default_columns, **services.redactor.redact_value(columns)
    )
    emit_run_events(tx, _get_outcome(tx, run_id), is_skipped=is_skipped)
    return run_id


def create_run(tx: Transaction, services: Services, new_run: NewRun) -> str:
    """Insert the run and return its id. Its first attempt is enqueued when `tx` commits."""
    run_id, redactor = str(uuid4()), services.redactor
    args = None if new_run.args is None else limit_stored_size(orjson.dumps(new_run.args))
    history_columns = {"source": new_run.source, "args": args, "intent": new_run.intent, "trigger": new_run.trigger}
    history_columns["pinned_modules"] = new_run.modules
    tx.run(
        _INSERT_SCRIPT_RUN,
        id=run_id,
        agent_id=new_run.owner.id,
        parent_run_id=new_run.owner.run_id,
        kind="workflow",
        status="running",
        language=new_run.language,
        script_id=new_run.script and new_run.script.id,
        script_name=new_run.script.name if new_run.script else new_run.name,
        script_scope=new_run.script and new_run.script.scope,
        script_version=new_run.script and new_run.script.version,
        idempotency_key=new_run.idempotency_key,
        requested_by_user_id=new_run.requested_by_user_id,
        started_at=clock.now(),
        **redactor.redact_value(history_columns),
    )
    causes = new_run.owner.causes or commit_causes.get()
    run_input = {"source": new_run.source, "language": new_run.language, "args": new_run.args, "causes": causes}
    run_input["invoker"] = None if new_run.trigger else services.script_runner.describe_invoker(new_run.owner)
    run_input["script_id"] = new_run.script and new_run.script.id
    run_input["modules"] = new_run.modules
    encrypted_input = services.cipher.encrypt(run_input | {"version": INPUT_VERSION})
    initial_state = {"phase": "active", "attempt": 1, "mishaps": 0, "resumed_at_position": 0, "seed": token_hex(32)}
    tx.run(_INSERT_DURABLE_RUN, id=run_id, driver=new_run.driver, input=encrypted_input, **initial_state)
    enqueue_attempt.enqueue(tx, [run_id, 1])
    return run_id


def get_end_channel(run_id: str) -> str:
    return f"run-ended:{run_id}"


def end_run(tx: Transaction, services: Services, run_id: str, status: FinalStatus, **columns: Any) -> None:
    """End an open run whose row is locked. `columns` are redacted values for `script_runs`."""
    now, started = clock.now_ms(), tx.one(_SELECT_START, run=run_id)
    duration_ms = min(now - clock.to_epoch_ms(started["started_at"]), 2**31 - 1)
    ended_at = clock.format_epoch_ms(now)
    tx.run(UPDATE_SCRIPT_RUN, run=run_id, status=status, finished_at=ended_at, duration_ms=duration_ms, **columns)
    tx.run(_UPDATE_DURABLE_RUN, run=run_id, phase="ended", ended_at=ended_at)
    if status != "completed":
        complete_due_steps(tx, services, run_id)
    tx.run(_UPDATE_OPEN_ENTRIES, run=run_id, status="cancelled", due_at=None)
    tx.notify_after_commit(get_end_channel(run_id))
    if status != "completed":
        _cancel_tasks(tx, run_id, "was cancelled" if status == "cancelled" else "failed")
    emit_run_events(tx, _get_outcome(tx, run_id))


def _get_outcome(tx: Transaction, run_id: str) -> RunFinishedEvent:
    return RunFinishedEvent.model_validate(tx.one(_SELECT_OUTCOME, run=run_id))


def _cancel_tasks(tx: Transaction, run_id: str, cause: str) -> None:
    for row in tx.all(_SELECT_TASK_IDS, run=run_id):
        if (task := get_latest_task(tx, row["task_id"], for_update=True)).status not in FINAL_STATUSES:
            transition_task(tx, task, "cancelled", actor_id=None, failure_reason=f"Its run {run_id} {cause}.")
            # Also cancel the entry of a step with `waitForCompletion: false`, so that a resume runs it again.
            tx.run(_UPDATE_TASK_ENTRY, task=row["task_id"], status="cancelled", position=None)


def reopen_run(
    tx: Transaction,
    services: Services,
    run: Row,
    source: str | None,
    on_unmatched: OnUnmatched,
    modules: ModuleGraph | None = None,
) -> None:
    """Enqueue a failed run. Its completed entries are replayed, and the others run again."""
    run_id, redactor, cipher = run["id"], services.redactor, services.cipher
    run_input = cipher.decrypt(tx.scalar(SELECT_INPUT, run=run_id)) | {"on_unmatched": on_unmatched}
    if source:
        run_input |= {"source": source, "modules": modules}
        columns = redactor.redact_value({"source": source, "pinned_modules": modules})
        tx.run(UPDATE_SCRIPT_RUN, run=run_id, script_scope=None, script_version=None, **columns)
    position = reopen_failed_entries(tx, run_id, ROOT_SCOPE)
    changes = {"ended_at": None, "mishaps": 0, "resumed_at_position": position, "input": cipher.encrypt(run_input)}
    tx.run(UPDATE_SCRIPT_RUN, run=run_id, status="running", **dict.fromkeys(_FINAL_COLUMNS))
    activate_run(tx, run, at_ms=None, **changes)
