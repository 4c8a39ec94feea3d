"""Launching, cancelling and resuming a durable run, and answering its questions."""

from dataclasses import replace
from typing import Any, Literal, Self
from uuid import uuid4

import orjson
from pydantic import Field, model_validator
from sqlalchemy import bindparam, func, select

from swarmlet.core import clock
from swarmlet.core.argument_secrets import check_resume_inputs
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ArgumentsError, ConflictError, ForbiddenError, NotFoundError
from swarmlet.core.idempotency import IdempotentArguments
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Arguments, Id, Offset, Result
from swarmlet.core.operations import ENVELOPE, Access, ArgumentPolicy, Shape, SideEffects, operation
from swarmlet.durable import service
from swarmlet.durable.approvals import STEP_QUESTION_ID, HumanInTheLoopConfig, get_step_label
from swarmlet.durable.dry_run import DryRunRecorder
from swarmlet.durable.executor import COMPUTE_TIMEOUT_SECONDS, execute_script_attempt
from swarmlet.durable.models import NewRun
from swarmlet.scripts.history import RunRecord, get_authorized_run
from swarmlet.scripts.journal.tables import ROOT_SCOPE, journal_entries
from swarmlet.scripts.journal.write_recorder import create_write_recorder
from swarmlet.scripts.models import (
    DescriptionText,
    Effect,
    OnUnmatched,
    ResolvedScript,
    RunIdArguments,
    Scope,
    ScriptArgs,
    ScriptName,
    Source,
    SourceLanguage,
)
from swarmlet.scripts.modules import load_modules
from swarmlet.scripts.service import execute_and_record_run, resolve_script
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.approvals.models import ApprovalRequest, StoredQuestion
from swarmlet.swarm.approvals.repository import get_request
from swarmlet.swarm.approvals.service import resolve_request
from swarmlet.swarm.approvals.tables import approval_requests, is_answerable

_request, _entry = approval_requests.c, journal_entries.c
_SELECT_OPEN_QUESTIONS = (
    select(approval_requests)
    .where(
        is_answerable(bindparam("now")),
        _entry.run_id == _request.workflow_run_id,
        _entry.key == "step:" + func.substr(_request.workflow_run_step_id, func.length(_request.workflow_run_id) + 2),
        _entry.scope == ROOT_SCOPE,
        _entry.type == HumanInTheLoopConfig.step_type,
    )
    .order_by(_request.seq)
)
_SELECT_RUN_QUESTIONS = _SELECT_OPEN_QUESTIONS.where(_request.workflow_run_id == bindparam("run"))


class LaunchArguments(IdempotentArguments):
    source: Source | None = None
    """TypeScript with `export default async function (args, ctx)`. Pass either this or `name`."""
    language: SourceLanguage = "typescript"
    name: ScriptName | None = None
    """A saved script. The run uses the version that is current at launch."""
    scope: Scope | None = None
    args: ScriptArgs = None
    script_name: ScriptName | None = None
    """With `source`, the name shown in the run history. Without `source`, the same as `name`."""
    intent: DescriptionText = ""
    requested_by_user_id: Id | None = None
    background: bool = Field(True, description="Ignored: a durable run always runs in the background.")
    dry_run: bool = False
    """Run to the end within this call, and list the steps and writes in `effects` without making them."""
    step_results: dict[str, Any] = {}
    """With `dryRun`: what each step returns, by label. Other steps return a placeholder."""

    @model_validator(mode="after")
    def _validate_dry_run(self) -> Self:
        if self.step_results and not self.dry_run:
            raise ValueError("`stepResults` requires `dryRun`")
        if self.dry_run:
            self.idempotency_key = None  # The key stays unused, for the real launch.
        return self


class LaunchResult(Result):
    id: str
    status: Literal["running", "completed", "failed"]
    """Only a dry run has already ended."""
    url: str
    dry_run: bool = False
    output: Any = None
    """This and the following fields are set only for a dry run."""
    error: str | None = None
    effects: list[Effect] | None = None
    effect_counts: dict[str, dict[str, int]] | None = None

    def get_failure_message(self) -> str | None:
        return self.error

    def format_summary(self) -> str:
        if self.dry_run:
            return "The dry run completed, and nothing was written. `effects` lists the planned steps and writes."
        return f"Launched run {self.id}. get-script-run returns its status."

    @classmethod
    def from_run_id(cls, call: CallContext, run_id: str) -> LaunchResult:
        return cls(id=run_id, status="running", url=f"{call.services.own_url}/api/script-runs/{run_id}")


@operation(
    "POST /api/script-runs",
    name="launch_run",
    topic="durable",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="launch-script-run",
    sdk={"script_launchRun": Shape.TOOL},
    status=201,
    mcp_result_key=ENVELOPE,
    format_message=LaunchResult.format_summary,
)
async def launch_run(call: CallContext, args: LaunchArguments) -> LaunchResult:
    """Start a script as a durable run, which can wait for days and survives restarts without repeating a write.

    Its `ctx` also has `ctx.run` and `ctx.step`: `agentTask`, `swarmScript`, `rawLlm`, `sleep` and `humanInTheLoop`.
    Each takes a unique label and a config, as in `ctx.step.agentTask("review", {task})`.
    """
    name = args.name or (None if args.source else args.script_name)
    source, language, script, modules = await resolve_script(call, name, args.source, args.language, args.scope)
    encoded_args = None if args.args is None else orjson.dumps(args.args)
    await call.services.script_runner.validate_script(call.caller, source, encoded_args, language, modules)
    if args.dry_run:
        return await _execute_dry_run(call, args, ResolvedScript(source, language, script, modules), encoded_args)
    new_run = NewRun(
        owner=call.caller,
        driver=execute_script_attempt.name,
        source=source,
        language=language,
        modules=modules,
        args=args.args,
        script=script,
        name=args.script_name,
        intent=args.intent,
        idempotency_key=args.idempotency_key,
        requested_by_user_id=args.requested_by_user_id,
    )

    def insert_run(tx: Transaction) -> LaunchResult:
        launched = LaunchResult.from_run_id(call, service.create_run(tx, call.services, new_run))
        call.services.activity_recorder.record_call(tx, call)
        return launched

    return await call.commit(insert_run)


async def _execute_dry_run(
    call: CallContext, args: LaunchArguments, script: ResolvedScript, encoded_args: bytes | None
) -> LaunchResult:
    caller = replace(call.caller, is_dry_run=True)
    run = RunRecord(str(uuid4()), caller, script, encoded_args, args.intent, None, clock.now(), call.services.redactor)
    recorder = DryRunRecorder(create_write_recorder(call, run), args.step_results)
    # A calling run must record this function's result, not the envelope.
    unrecorded_call = replace(call, commit_callbacks=())
    envelope = await execute_and_record_run(unrecorded_call, run, COMPUTE_TIMEOUT_SECONDS * 1000, recorder)
    outcome = (
        {"status": "failed", "error": envelope.message}
        if envelope.error
        else {"status": "completed", "output": envelope.result}
    )
    effects = {"dry_run": True, "effects": envelope.effects, "effect_counts": envelope.effect_counts}
    return LaunchResult.from_run_id(call, run.id).model_copy(update=outcome | effects)


@operation(
    "DELETE /api/script-runs/{id}",
    name="cancel_run",
    topic="durable",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="cancel-script-run",
    sdk={"script_cancelRun": Shape.TOOL},
    status=204,
    format_message=lambda _: "The run has ended.",
)
def cancel_run(call: CallContext, args: RunIdArguments, tx: Transaction) -> Result:
    """Cancel a durable run and its open tasks. A run that has ended is unchanged. For its owner or a lead."""
    get_authorized_run(tx, call.caller, args.id)
    if (run := service.lock_run(tx, args.id)) and run["phase"] != "ended":
        service.end_run(tx, call.services, args.id, "cancelled", error=f"Cancelled by {call.caller.id}.")
    return Result()


class ResumeArguments(RunIdArguments):
    source: Source | None = None
    """Replacement source, in the run's language. Only the run's owner or the operator may pass it."""
    on_unmatched: OnUnmatched = "stop"
    """What to do at a new write while a recorded write of the same operation is still unmatched."""


@operation(
    "POST /api/script-runs/{id}/resume",
    name="resume_run",
    topic="durable",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    tool="resume-script-run",
    sdk={"script_resumeRun": Shape.TOOL},
    mcp_result_key=ENVELOPE,
    format_message=lambda run: f"Resumed run {run.id}.",
)
async def resume_run(call: CallContext, args: ResumeArguments) -> LaunchResult:
    """Resume a failed durable run. Completed steps are replayed. Failed steps run again, and may have a new config."""
    services, modules = call.services, None
    if args.source:
        check_resume_inputs(services.redactor, source=args.source)
        owner, encrypted_input = await services.database.lookup(
            lambda tx: _get_replaceable_input(tx, call.caller, args.id)
        )
        run_input = services.cipher.decrypt(encrypted_input)
        encoded_args = None if run_input["args"] is None else orjson.dumps(run_input["args"])
        check_caller = Caller(owner, Role.WORKER, call.caller.run_id)
        language = run_input["language"]
        modules = await load_modules(services.database, owner, args.source, language)
        await services.script_runner.validate_script(check_caller, args.source, encoded_args, language, modules)

    def reopen_failed_run(tx: Transaction) -> LaunchResult:
        run = service.lock_run(tx, args.id)
        _get_failed_run(tx, call.caller, args.id)
        assert run
        service.reopen_run(tx, services, run, args.source, args.on_unmatched, modules)
        return LaunchResult.from_run_id(call, args.id)

    return await call.commit(reopen_failed_run)


def _get_failed_run(tx: Transaction, caller: Caller, run_id: str) -> Row:
    run = get_authorized_run(tx, caller, run_id)
    if run["kind"] != "workflow":
        raise ConflictError(f"Run `{run_id}` is not a durable run, so it cannot be resumed here.", code="wrong_state")
    if run["status"] != "failed":
        raise ConflictError(f"Only a failed run can be resumed. Run `{run_id}` is {run['status']}.", code="wrong_state")
    return run


def _get_replaceable_input(tx: Transaction, caller: Caller, run_id: str) -> tuple[str, str]:
    """Return the run's owner and encrypted input. Raise unless `caller` may replace its source."""
    owner = _get_failed_run(tx, caller, run_id)["agent_id"]
    if caller.id != owner and caller.role < Role.OPERATOR:
        raise ForbiddenError("only a run's owner or the operator may replace its `source`.")
    run = tx.one(service.SELECT_INPUT, run=run_id)
    if run["driver"] != execute_script_attempt.name:
        raise ConflictError(
            f"Run `{run_id}` is not a durable script, so it does not accept `source`.", code="wrong_state"
        )
    return owner, run["input"]


class Approval(Result):
    request_id: str
    run_id: str
    label: str
    question: str
    answer_schema: dict[str, Any] | None = Field(None, alias="schema")
    asked_at: str
    expires_at: str | None = None


class Approvals(Result):
    approvals: list[Approval]


class ApprovalArguments(Arguments):
    run_id: Id | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: Offset = 0


@operation("GET /api/approvals", name="list_approvals", topic="steps", access=Access.READ, role=Role.OPERATOR)
def list_approvals(call: CallContext, args: ApprovalArguments, tx: Transaction) -> Approvals:
    """List the unanswered `humanInTheLoop` steps of durable runs, oldest first."""
    query = (
        _SELECT_OPEN_QUESTIONS.where(_request.workflow_run_id == args.run_id) if args.run_id else _SELECT_OPEN_QUESTIONS
    )
    rows = tx.all(query.limit(args.limit).offset(args.offset), now=clock.now_ms())
    return Approvals(approvals=[_build_approval(ApprovalRequest.model_validate(row)) for row in rows])


def _build_approval(request: ApprovalRequest) -> Approval:
    (question,) = request.questions
    fields = {"request_id": request.id, "run_id": request.workflow_run_id, "label": get_step_label(request)}
    times = {"asked_at": request.created_at, "expires_at": request.expires_at}
    return Approval.model_validate(
        {**fields, **times, "question": question.label, "answer_schema": question.answer_schema}
    )


class AnswerArguments(RunIdArguments):
    label: Id | None = None
    """The question's label. Optional for a run's only question."""
    request_id: Id | None = None
    """Identifies the question instead of `label`. Required if a resume has changed the question of that label."""
    answer: Any
    """Null or a blank string is accepted only if the question's `schema` allows it."""


class AnswerResult(Result):
    label: str


@operation(
    "POST /api/script-runs/{id}/answer",
    name="answer_run",
    topic="steps",
    access=Access.WRITE,
    role=Role.OPERATOR,
    argument_policy=ArgumentPolicy.UNCHECKED,
)
async def answer_run(call: CallContext, args: AnswerArguments) -> AnswerResult:
    """Answer a run's `humanInTheLoop` step. Only the first answer is accepted."""
    services = call.services
    request = await services.database.read(lambda tx: _get_open_question(tx, args))
    if (schema := request.questions[0].answer_schema) is not None:
        error_prefix = "The answer does not match the question's schema"
        await services.schema_validator.validate_value(args.answer, schema, error_prefix)
    elif args.answer is None or (isinstance(args.answer, str) and not args.answer.strip()):
        raise ArgumentsError("`answer` is empty. The run is still waiting.")
    await services.redactor.refresh()

    def store_answer(tx: Transaction) -> AnswerResult:
        locked_request = get_request(tx, request.id, for_update=True)
        responses = {STEP_QUESTION_ID: services.redactor.redact_value(args.answer)}
        resolve_request(tx, locked_request, "approved", resolved_by=call.caller.id, responses=responses)
        return AnswerResult(label=get_step_label(request))

    return await call.commit(store_answer)


def _get_open_question(tx: Transaction, args: AnswerArguments) -> ApprovalRequest:
    requests = list(map(ApprovalRequest.model_validate, tx.all(_SELECT_RUN_QUESTIONS, run=args.id, now=clock.now_ms())))
    matches = [
        request
        for request in requests
        if args.label in (None, get_step_label(request)) and args.request_id in (None, request.id)
    ]
    labels = ", ".join(f'"{get_step_label(request)}"' for request in requests[:20])
    if len(matches) > 1:
        raise ConflictError(f"This run has several open questions. Set `label` to one of: {labels}.")
    if not matches:
        hint = f" Its open questions are: {labels}." if labels else ""
        raise NotFoundError(f"Run `{args.id}` has no matching open question.{hint}", code="unknown_question")
    if args.request_id is None:
        _require_unambiguous(tx, matches[0], has_label=args.label is not None)
    return matches[0]


def _require_unambiguous(tx: Transaction, request: ApprovalRequest, *, has_label: bool) -> None:
    """Raise if the caller may have meant an earlier, different question of the run."""
    query = select(_request.workflow_run_step_id, _request.questions).where(
        _request.workflow_run_id == request.workflow_run_id, _request.id != request.id
    )
    if has_label:
        query = query.where(_request.workflow_run_step_id == request.workflow_run_step_id)
    for row in tx.all(query):
        if row["workflow_run_step_id"] != request.workflow_run_step_id:
            remedy = f'set `label` to "{get_step_label(request)}"'
        elif list(map(StoredQuestion.model_validate, row["questions"])) != request.questions:
            remedy = f"set `requestId` to {request.id}"
        else:
            continue
        raise ConflictError(
            f"This run asked another question before. To answer the current one, {remedy}. It is: {request.title}",
            code="ambiguous_question",
        )
