"""The `ctx.step` methods. Each is an operation whose journal entry is matched by its label."""

import re
from dataclasses import replace
from typing import Any, ClassVar

import orjson
from pydantic import Field
from sqlalchemy import bindparam, select, update

from swarmlet.core import clock, json_codec
from swarmlet.core.context import CallContext
from swarmlet.core.errors import ConflictError, InvalidError, TimedOutError
from swarmlet.core.events import event_listener
from swarmlet.core.idempotency import IdempotencyKey
from swarmlet.core.models import Id
from swarmlet.core.operations import Access, ArgumentPolicy, SideEffects, operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.services import Services
from swarmlet.durable import service
from swarmlet.durable.llm.metering import request_metered_completion
from swarmlet.durable.llm.providers import (
    CompletionRequest,
    ModelError,
    Provider,
    RequestRejectedError,
    resolve_provider,
)
from swarmlet.durable.models import DurationMs
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.waits import mark_step_due
from swarmlet.sandbox.models import CallReply
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.journal.models import StepArguments, StepValue, WaitingStep, build_step_failure
from swarmlet.scripts.journal.tables import journal_entries
from swarmlet.scripts.models import (
    DEFAULT_TIMEOUT_MS,
    DescriptionText,
    FsMode,
    Scope,
    ScriptName,
    Source,
    SourceLanguage,
)
from swarmlet.scripts.operations.runs import run_script
from swarmlet.storage.database import Transaction
from swarmlet.swarm.tasks.events import FINAL_TASK_EVENTS, TaskEvent
from swarmlet.swarm.tasks.models import FINAL_STATUSES, FollowUpConfig, NewTask, TaskText
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_for_call

_entry = journal_entries.c
_is_for_task = _entry.task_id == bindparam("task")
_SELECT_WAITING_STEP = select(_entry.run_id, _entry.key, _entry.due_at).where(_is_for_task, _entry.status == "waiting")
_UPDATE_WAITING_STEP = update(journal_entries).where(_is_for_task, _entry.status == "waiting")
_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


def _compute_due_time(milliseconds: float) -> int:
    return clock.now_ms() + round(milliseconds)


class SleepConfig(StepArguments):
    step_type = "sleep"

    ms: DurationMs


@operation(
    name="sleep", topic="steps", access=Access.WRITE, argument_policy=ArgumentPolicy.UNCHECKED, runtime="ctx.step.sleep"
)
def run_sleep_step(call: CallContext, args: SleepConfig, tx: Transaction) -> WaitingStep:
    """Wait for `ms` milliseconds, at most one year."""
    return WaitingStep(value=None, due_at=_compute_due_time(args.ms))


@step_resolver(SleepConfig)
def resolve_sleep_step(tx: Transaction, state: Any, task_id: str | None) -> None:
    return None


class SwarmScriptConfig(StepArguments):
    step_type = "swarm-script"
    runs_script = True
    aliases: ClassVar = {"scriptName": "name"}

    name: ScriptName | None = None
    """A saved script. Pass either this or `source`."""
    source: Source | None = None
    language: SourceLanguage = "typescript"
    args: Any = None
    scope: Scope | None = None
    intent: DescriptionText = ""
    timeout_ms: int = Field(DEFAULT_TIMEOUT_MS, ge=1)
    """Values above the script timeout of 30 s count as 30 s."""
    fail_on_error: bool = True
    """If false, a failed script returns its envelope."""
    idempotency_key: IdempotencyKey | None = None
    fs_mode: FsMode = "none"

    def build_run_arguments(self) -> dict[str, Any]:
        arguments = self.model_dump(by_alias=True, exclude={"label", "fail_on_error"}, exclude_defaults=True)
        return arguments | {"timeoutMs": min(self.timeout_ms, DEFAULT_TIMEOUT_MS)}

    def build_reply(self, response: OperationResponse) -> CallReply:
        failed = response.error or (self.fail_on_error and not response.success)
        return build_step_failure(self.label, response.message) if failed else CallReply(orjson.dumps(response.body))


def require_recorder(call: CallContext) -> CallRecorder:
    if recorder := CallRecorder.from_call(call):
        return recorder
    raise InvalidError("`ctx.step` requires a durable run. Start one with launch-script-run.")


@operation(
    name="swarm_script",
    topic="steps",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    runtime="ctx.step.swarmScript",
)
async def run_swarm_script_step(call: CallContext, args: SwarmScriptConfig) -> StepValue:
    """Run a script. Returns its envelope, whose `result` is the script's return value."""
    # The step's journal entry is committed together with the script's `script_runs` row.
    await (
        require_recorder(call)
        .delegate_call(run_script, args.build_run_arguments(), args.build_reply)
        .execute_call(call)
    )
    return StepValue(value=None)


class AgentTaskConfig(StepArguments, NewTask):
    step_type = "agent-task"

    task: TaskText | None = None  # type: ignore[assignment]
    """The task's description. Defaults to the label."""
    template: TaskText | None = None
    """An alias of `task` that takes precedence over it."""
    agent_id: str | None = Field(None, max_length=200)
    """The assignee. By default, the task goes to the pool."""
    offer_mode: bool = False
    wait_for_completion: bool = True
    """If false, the step returns `{taskId, status}` immediately."""
    timeout_ms: DurationMs = 7_200_000
    fail_on_task_failure: bool = True
    """If false, a failed task returns `{taskId, status: "failed", error}`."""


def build_step_task(config: NewTask, *, offer_mode: bool) -> NewTask:
    """Return the step's task. The run handles the result, so the lead's follow-up is disabled by default."""
    new_task = NewTask.model_construct(**{name: getattr(config, name) for name in NewTask.model_fields})
    new_task.follow_up_config = config.follow_up_config or FollowUpConfig.model_validate({"disabled": True})
    if config.agent_id:
        new_task.routing_reason = config.routing_reason or "human_pinned"
        new_task.offered_to = config.agent_id if offer_mode else config.offered_to
    return new_task


@operation(
    name="agent_task",
    topic="steps",
    access=Access.WRITE,
    side_effects=SideEffects.DATABASE,
    unchecked_arguments=["task", "title", "template"],
    quota=None,
    runtime="ctx.step.agentTask",
)
async def run_agent_task_step(call: CallContext, args: AgentTaskConfig) -> StepValue:
    """Send a task and wait for it. Returns its output as text, or the parsed value with `outputSchema`."""
    new_task = build_step_task(args, offer_mode=args.offer_mode)
    new_task.task = args.template or args.task or args.label
    new_task.task_type = args.task_type or "script-run-step"
    new_task.context_key = args.context_key or f"script-run:{call.caller.run_id}:{args.label}"
    prepared = await prepare_task_for_call(call, new_task)

    def insert_step_task(tx: Transaction) -> StepValue:
        task = insert_task(tx, prepared)
        if not args.wait_for_completion:
            return StepValue(value={"taskId": task.id, "status": task.status}, task_id=task.id)
        state = {"timeoutMs": args.timeout_ms, "failOnTaskFailure": args.fail_on_task_failure}
        return WaitingStep(value=state, task_id=task.id, due_at=_compute_due_time(args.timeout_ms))

    return await call.commit(insert_step_task)


@event_listener(*FINAL_TASK_EVENTS.values())
def wake_task_step(services: Services, tx: Transaction, event: TaskEvent) -> None:
    task = event.task
    if not (step := tx.first(_SELECT_WAITING_STEP, task=task.id)):
        return
    run = service.lock_run(tx, step["run_id"])
    # Read the step again, since it may have timed out before the lock was acquired.
    if run and (step := tx.first(_SELECT_WAITING_STEP, task=task.id)):
        if task.superseded_by:
            tx.run(_UPDATE_WAITING_STEP, task=task.id, task_id=task.superseded_by)
        else:
            mark_step_due(tx, run, step)


@step_resolver(AgentTaskConfig)
def resolve_agent_task_step(tx: Transaction, state: Any, task_id: str | None) -> Any:
    task = get_latest_task(tx, task_id or "")
    if task.status == "completed":
        return task.output if task.output_schema is None else json_codec.parse_json((task.output or "null").encode())
    if task.status not in FINAL_STATUSES:
        raise TimedOutError(f"task {task.id} is still {task.status} after {state['timeoutMs'] / 1000:g} s.")
    reason = task.failure_reason or task.output or "No reason was given."
    if state["failOnTaskFailure"]:
        raise ConflictError(f"task {task.id} {'failed' if task.status == 'failed' else f'was {task.status}'}: {reason}")
    return {"taskId": task.id, "status": "failed", "error": reason}


class RawLlmConfig(StepArguments):
    step_type = "raw-llm"

    prompt: str = Field(min_length=1, max_length=10_000_000)
    model: Id | None = None
    """`claude-…` for Anthropic, `maker/model` for OpenRouter, or an OpenAI model."""
    reply_schema: dict[str, Any] | None = Field(None, alias="schema")
    """A JSON Schema. The result is a value that matches it, or the step fails."""
    max_tokens: int | None = Field(None, ge=1, le=1_000_000)


@operation(
    name="raw_llm",
    topic="steps",
    access=Access.WRITE,
    argument_policy=ArgumentPolicy.UNCHECKED,
    runtime="ctx.step.rawLlm",
)
async def run_raw_llm_step(call: CallContext, args: RawLlmConfig) -> StepValue:
    """Send one prompt to a language model. Returns `{result, model}`."""
    services, schema = call.services, args.reply_schema
    model = args.model or services.settings.llm_model
    provider = await services.database.lookup(lambda tx: resolve_provider(tx, services, model, call.caller.agent_id))
    await require_recorder(call).record_start()
    request = CompletionRequest(model, args.prompt, None, args.max_tokens, None)
    if schema is None:
        return StepValue(value={"result": await request_metered_completion(call, provider, request), "model": model})
    await services.schema_validator.validate_schema(schema, "schema")
    result = await _request_json(call, provider, request, schema)
    await services.schema_validator.validate_value(result, schema, "The model's reply does not match `schema`")
    return StepValue(value={"result": result, "model": model})


async def _request_json(
    call: CallContext, provider: Provider, request: CompletionRequest, schema: dict[str, Any]
) -> Any:
    instructed_request = replace(
        request, system=f"Reply with JSON alone, matching this JSON Schema: {orjson.dumps(schema).decode()}"
    )
    try:
        text = await request_metered_completion(call, provider, replace(instructed_request, schema=schema))
    except RequestRejectedError:
        # An API rejects a schema that it cannot enforce. Fall back to the system prompt and local validation.
        text = await request_metered_completion(call, provider, instructed_request)
    fenced = _CODE_FENCE.fullmatch(text.strip())
    try:
        return json_codec.parse_json((fenced[1] if fenced else text).encode(errors="replace"))
    except InvalidError as error:
        raise ModelError(f"The model's reply is not valid JSON. {error.message} It starts with: {text[:200]}") from None
