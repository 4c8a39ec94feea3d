"""Resolves the script to run, executes it and records the run in the history."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Select, case, exists, select

from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, SwarmError
from swarmlet.core.identity import Caller
from swarmlet.core.large_requests import run_request_work
from swarmlet.core.redaction import Redactor
from swarmlet.sandbox.models import Language, SandboxJob
from swarmlet.scripts import history, repository
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.models import ResolvedScript, RunEnvelope, RunSummary, Scope, ScriptIdentity
from swarmlet.scripts.modules import load_modules, resolve_script_modules
from swarmlet.scripts.runner import RunInterruptedError, RunRecorder
from swarmlet.scripts.tables import script_runs
from swarmlet.storage.database import Transaction
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.swarm.approvals.tables import approval_requests, is_answerable


def build_awaits_answer_condition(now_ms: int | ColumnElement[int]) -> ColumnElement[bool]:
    has_question = exists().where(approval_requests.c.workflow_run_id == script_runs.c.id, is_answerable(now_ms))
    return case((script_runs.c.status == "running", has_question), else_=False)


def select_run_summaries() -> Select[*tuple[Any, ...]]:
    stored_columns = (script_runs.c[name] for name in RunSummary.model_fields if name in script_runs.c)
    return select(*stored_columns, build_awaits_answer_condition(clock.now_ms()).label("awaits_answer"))


async def execute_and_record_run(
    call: CallContext, run: history.RunRecord, timeout_ms: int, recorder: RunRecorder
) -> RunEnvelope:
    """Execute `run` as `run.caller`, and insert it into the history."""
    database, redactor = call.services.database, call.services.redactor
    start_time, initial_matcher = time.perf_counter(), redactor.matcher
    cause: SwarmError | None = None

    def store_run(tx: Transaction, result: RunEnvelope | BaseException) -> None:
        recorder.store_final_state(tx)
        if isinstance(result, RunEnvelope):
            run.insert_finished(tx, result, cause)
        elif isinstance(result, RunInterruptedError):
            run.insert_interrupted(tx, result)
        else:
            run.insert_cancelled(tx)

    job = SandboxJob(run.caller.id, run.script.source, run.args, timeout_ms / 1000, run.script.language)
    job.modules = run.script.modules
    job.script_id = run.script.identity.id if run.script.identity else None
    job.invoker = None if run.api_endpoint_id else call.services.script_runner.describe_invoker(call.caller)
    execution = call.services.script_runner.execute_job(run.caller, run.id, job, recorder)
    try:
        # A nested run is cancelled with its parent.
        outcome = await (execution if call.run else call.services.shutdown_deadline.wait_for_run(run.id, execution))
    except (asyncio.CancelledError, RunInterruptedError) as interruption:
        if not call.caller.is_dry_run:
            try:
                await asyncio.shield(database.write(partial(store_run, result=interruption)))
            except DatabaseUnavailableError:
                with suppress(SwarmError):  # The caller receives `interruption` instead.
                    recorder.handle_database_error()
        raise
    envelope, cause = recorder.build_result(run, outcome, round((time.perf_counter() - start_time) * 1000))

    def finish_run(tx: Transaction) -> RunEnvelope:
        store_run(tx, envelope)
        if not run.api_endpoint_id:
            call.services.activity_recorder.record_call(tx, call)
        return envelope

    try:
        await redactor.refresh()
        if redactor.matcher is not initial_matcher:
            # The result may contain a secret that was rotated during the run.
            fields = envelope.model_dump(exclude_defaults=True)
            envelope = RunEnvelope.model_validate(
                await run_request_work(lambda: Redactor(initial_matcher).redact_value(fields))
            )
            if cause:
                cause.details = Redactor(initial_matcher).redact_value(cause.details)
        if call.commit_callbacks and (call_recorder := CallRecorder.from_call(call)):
            return await call_recorder.commit_script_result(call, envelope, finish_run)
        return await call.commit(finish_run)
    except DatabaseUnavailableError:
        recorder.handle_database_error()
        raise


async def resolve_script(
    call: CallContext, name: str | None, source: str | None, language: Language, scope: Scope | None
) -> ResolvedScript:
    if name and not source:
        return await call.services.database.lookup_cached(
            repository.SCRIPTS_CHANGED,
            (call.caller.id, name, scope),
            lambda tx: _read_saved_script(tx, call.caller, name, scope),
        )
    if source and not name:
        modules = await load_modules(call.services.database, call.caller.id, source, language)
        return ResolvedScript(source, language, None, modules)
    raise ArgumentsError("Pass exactly one of `name` and `source`.")


def _read_saved_script(tx: Transaction, caller: Caller, name: str, scope: Scope | None) -> ResolvedScript:
    candidates = repository.find_scripts_by_name(tx, caller, name)
    row = repository.select_script(tx, caller, name, scope, candidates)
    identity = ScriptIdentity(id=row["id"], name=name, scope=repository.get_script_scope(row), version=row["version"])
    global_script = candidates.get("global")
    if scope is None and global_script and global_script["updated_at"] > row["updated_at"]:
        identity.notice = (
            f"A newer global script of this name exists (version {global_script['version']}); "
            'pass scope "global" to run that one.'
        )
    return ResolvedScript(row["source"], row["language"], identity, resolve_script_modules(tx, row))
