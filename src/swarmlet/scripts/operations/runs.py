"""The operations that run a script and read the run history."""

from dataclasses import replace
from typing import Any, Self
from uuid import uuid4

from pydantic import Field, model_validator
from sqlalchemy import bindparam, select

from swarmlet.core import clock
from swarmlet.core.argument_secrets import check_resume_inputs
from swarmlet.core.context import CallContext
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Role
from swarmlet.core.json_codec import encode_request_value
from swarmlet.core.models import Arguments, Id, Offset, Result
from swarmlet.core.operations import ENVELOPE, Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.sandbox.models import Language, ModuleGraph
from swarmlet.scripts import history
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.journal.durable_recorder import DurableRecorder
from swarmlet.scripts.journal.journal import Journal
from swarmlet.scripts.journal.models import EntryStatus, JournalEntry
from swarmlet.scripts.journal.repository import hash_idempotency_key, read_journal
from swarmlet.scripts.journal.service import (
    find_previous_attempt,
    get_original_input,
    get_resumable_run,
    resume_write_recorder,
)
from swarmlet.scripts.journal.tables import effect_records
from swarmlet.scripts.journal.write_recorder import create_write_recorder
from swarmlet.scripts.models import (
    DEFAULT_TIMEOUT_MS,
    DescriptionText,
    FsMode,
    OnUnknown,
    OnUnmatched,
    ResolvedScript,
    RunEnvelope,
    RunIdArguments,
    RunPage,
    RunStatus,
    RunSummary,
    Scope,
    ScriptArgs,
    ScriptIdentity,
    ScriptName,
    ScriptRun,
    Source,
    SourceLanguage,
)
from swarmlet.scripts.runner import RunRecorder
from swarmlet.scripts.service import (
    build_awaits_answer_condition,
    execute_and_record_run,
    resolve_script,
    select_run_summaries,
)
from swarmlet.scripts.tables import script_runs, script_versions
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row

_RESUME_LINKS = select(effect_records.c.run_id, effect_records.c.resumed_by).where(
    (effect_records.c.run_id == bindparam("id")) | (effect_records.c.resumed_by == bindparam("id"))
)
_AWAITING_RUN = select(script_runs.c.id).where(
    script_runs.c.id == bindparam("id"), build_awaits_answer_condition(bindparam("now"))
)
_VERSION_SOURCE = select(script_versions.c.source).where(
    script_versions.c.script_id == bindparam("script"), script_versions.c.version == bindparam("number")
)


class RunArguments(IdempotentArguments):
    name: ScriptName | None = None
    """The name of a saved script. Pass either this or `source`."""
    source: Source | None = None
    """Inline source, run without a type check. In TypeScript: `export default async function (args, ctx) { … }`."""
    language: SourceLanguage = "typescript"
    args: ScriptArgs = None
    """The script's first parameter, usually an object."""
    scope: Scope | None = None
    """The scope of `name`. If omitted, your private script takes precedence over a global one."""
    intent: DescriptionText = ""
    """The purpose of the run, stored in the history."""
    timeout_ms: int = Field(DEFAULT_TIMEOUT_MS, ge=1, le=300_000)
    fs_mode: FsMode = "none"
    dry_run: bool = False
    """Perform reads, and list writes in `effects` without making them."""
    resume_from: Id | None = None
    """The `runId` of your run to resume. Its completed writes are not repeated. Source and args default to its own."""
    on_unknown: OnUnknown = "stop"
    """What a resume does at a write that was sent and got no response."""
    on_unmatched: OnUnmatched = "stop"
    """What a resume does at a new write while an earlier write of the same operation is unmatched."""

    @model_validator(mode="after")
    def _clear_key_for_dry_run(self) -> Self:
        """Leave the key unused, so that the same call can be repeated without `dryRun`."""
        if self.dry_run:
            self.idempotency_key = None
        return self


@operation(
    "POST /api/scripts/run",
    name="run_script",
    topic="scripts",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="script-run",
    sdk={"script_run": Shape.BODY_OR_THROW},
    mcp_result_key=ENVELOPE,
    format_message=RunEnvelope.format_summary,
)
async def run_script(call: CallContext, args: RunArguments) -> RunEnvelope:
    """Run a TypeScript or Python script instead of a chain of tool calls. You receive only its return value.

    The entry is `export default async function (args, ctx)`. `ctx.swarm.task_list(…)`, `kv_get`, `db_query` and
    the rest run as you and resolve to `{success, status, data}`; script-query-types lists them. It may import
    `zod`, `yaml`, `csv-parse/sync`, `date-fns`, `node:crypto`, `stdlib` and `script:NAME`. Return compact data.
    """
    # `call_recorder` is set only if a durable run made this call. `journal` is then the nested script's journal.
    call_recorder = CallRecorder.from_call(call) if call.commit_callbacks and not args.dry_run else None
    journal = None
    previous = await _find_run_to_resume(call, args)
    if call_recorder and not args.idempotency_key:
        script, journal = await _resolve_pinned_script(call, args, call_recorder)
    elif previous and _uses_previous_source(args, previous):
        script = await call.services.database.lookup(lambda tx: _read_previous_source(tx, previous))
    else:
        script = await resolve_script(call, args.name, args.source, args.language, args.scope)
    if call_recorder and args.idempotency_key:  # Its writes bypass the journal, so earlier reads must be on disk first.
        await call_recorder.journal.flush_buffer()
    encoded_args = None if args.args is None else await encode_request_value(args.args)
    run = history.RunRecord(
        id=str(uuid4()),
        caller=replace(call.caller, is_dry_run=True) if args.dry_run else call.caller,
        script=script,
        args=encoded_args,
        intent=args.intent,
        idempotency_key=args.idempotency_key,
        started_at=clock.now(),
        redactor=call.services.redactor,
    )
    recorder: RunRecorder
    if previous:
        recorder = await resume_write_recorder(call, run, previous["id"], args.on_unknown, args.on_unmatched)
    else:
        recorder = DurableRecorder(journal) if journal else create_write_recorder(call, run)
    return await execute_and_record_run(call, run, args.timeout_ms, recorder)


async def _find_run_to_resume(call: CallContext, args: RunArguments) -> Row | None:
    """Return the run that `resumeFrom` names, or the previous attempt with this `idempotencyKey`.

    With `resumeFrom`, an omitted `language` or `args` is set to that run's.
    """
    if run_id := args.resume_from:
        check_resume_inputs(call.services.redactor, source=args.source, args=args.args)
        await call.services.open_runs.close_orphaned_runs()  # The periodic check may not have recorded the run yet.
        previous = await call.services.database.lookup(lambda tx: get_resumable_run(tx, call, run_id))
        if "language" not in args.model_fields_set:
            args.language = previous["language"]
        if args.args is None:
            args.args = get_original_input(previous, "args")
        return previous
    idempotency_hash = hash_idempotency_key(call.caller, args.idempotency_key)
    return await find_previous_attempt(call.services, idempotency_hash) if idempotency_hash else None


def _uses_previous_source(args: RunArguments, previous: Row) -> bool:
    """A retry with the same `name` uses the previous source; `name` with `resumeFrom` selects the current version."""
    if args.source:
        return False
    if args.resume_from:
        return not args.name
    is_same_script = args.name == previous["script_name"] and args.scope in (None, previous["script_scope"])
    return bool(args.name) and is_same_script


def _read_previous_source(tx: Transaction, run: Row) -> ResolvedScript:
    """Return the source and modules that `run` had, also if they have since been changed or deleted."""
    identity, saved_source = None, None
    if run["script_name"]:
        identity = ScriptIdentity(**{field: run[f"script_{field}"] for field in ("id", "name", "scope", "version")})
        saved_source = tx.scalar(_VERSION_SOURCE, script=identity.id, number=identity.version)
    source = saved_source or get_original_input(run, "source")
    return ResolvedScript(source, run["language"], identity, get_original_input(run, "pinned_modules"))


async def _resolve_pinned_script(
    call: CallContext, args: RunArguments, call_recorder: CallRecorder
) -> tuple[ResolvedScript, Journal]:
    """Return the script and its nested journal. After an interruption, the script continues in its pinned version."""

    async def resolve_as_json() -> tuple[str, Language, dict[str, Any] | None, ModuleGraph | None]:
        source, language, identity, modules = await resolve_script(
            call, args.name, args.source, args.language, args.scope
        )
        return source, language, identity.to_body() | {"id": identity.id} if identity else None, modules

    # An entry that an earlier release stored has no `modules`.
    (source, language, identity, *modules), journal = await call_recorder.open_nested_journal(resolve_as_json)
    identity = identity and ScriptIdentity.model_validate(identity)
    return ResolvedScript(source, language, identity, modules[0] if modules else None), journal


class RunDetails(Result):
    run: ScriptRun
    journal: list[JournalEntry]
    """A durable run's steps, including those in flight. For an ordinary run with `includeCalls`, its writes."""
    journal_total: int = 0

    def get_failure_message(self) -> str | None:
        if self.run.kind == "workflow" and self.run.status == "failed":
            return f"The run failed. resume-script-run continues it.\n\n{self.run.error}"
        return None


class GetRunArguments(RunIdArguments):
    step_status: EntryStatus | None = None
    """Return only the steps with this status."""
    include_calls: bool = False
    """Also return the calls between steps and the calls of nested scripts."""
    limit: int = Field(1000, ge=0, le=10_000, description="The maximum number of steps to return.")
    offset: Offset = 0


@operation(
    "GET /api/script-runs/{id}",
    name="get_script_run",
    topic="scripts",
    access=Access.READ,
    tool="get-script-run",
    sdk={"script_getRun": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=lambda result: f"This run is {result.run.status}.",
)
def get_script_run(call: CallContext, args: GetRunArguments, tx: Transaction) -> RunDetails:
    """Get a run's source, arguments, result or error, logs and steps. Requires the run's owner or a lead."""
    row = history.get_authorized_run(tx, call.caller, args.id)
    run = ScriptRun.model_validate(row | (row["planned_writes"] or {}) | (row["pinned_modules"] or {}))
    if run.status == "running":
        run.awaits_answer = bool(tx.first(_AWAITING_RUN, id=run.id, now=clock.now_ms()))
    for link in tx.all(_RESUME_LINKS, id=run.id) if run.kind == "inline" else ():
        if link["run_id"] == run.id:
            run.resumed_by = link["resumed_by"]
        else:
            run.resumed_from = link["run_id"]
    page = {"limit": args.limit, "offset": args.offset}
    journal, total = read_journal(tx, run.id, include_calls=args.include_calls, status=args.step_status, **page)
    return RunDetails(run=run, journal=journal, journal_total=total)


class ListRunsArguments(Arguments):
    status: RunStatus | None = None
    awaits_answer: bool = False
    """Return only runs that have an open question for the operator."""
    agent_id: Id | None = None
    script_id: Id | None = None
    """Filter by one saved script. Unlike `scriptName`, this excludes deleted scripts and those of other scopes."""
    script_name: Id | None = None
    api_endpoint_id: Id | None = None
    limit: int = Field(50, ge=1, le=500)
    offset: Offset = 0


@operation(
    "GET /api/script-runs",
    name="list_script_runs",
    topic="scripts",
    access=Access.READ,
    tool="list-script-runs",
    sdk={"script_listRuns": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=lambda page: f"Runs: {len(page.runs)} of {page.total}.",
)
def list_script_runs(call: CallContext, args: ListRunsArguments, tx: Transaction) -> RunPage:
    """List your runs, newest first. A lead and the operator see every agent's."""
    filters = args.model_dump(exclude={"awaits_answer", "limit", "offset"}, exclude_none=True)
    conditions = [script_runs.c[name] == value for name, value in filters.items()]
    if args.awaits_answer:
        conditions.append(build_awaits_answer_condition(clock.now_ms()))
    if call.caller.role < Role.LEAD:
        conditions.append(script_runs.c.agent_id == call.caller.id)
    page = select_run_summaries().where(*conditions).order_by(script_runs.c.seq.desc())
    return RunPage(
        runs=[RunSummary.model_validate(row) for row in tx.all(page.limit(args.limit).offset(args.offset))],
        total=tx.count_rows(script_runs, *conditions),
    )
